"""A node's readings: where they come from, and which of them it holds."""
