"""What every layer may use: limits, checked TOML tables, and figures as text."""
