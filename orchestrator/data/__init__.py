"""Users' files: tables of readings, positions and links."""
