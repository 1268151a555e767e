"""Scenario files: their schema, and how they and their tables are read."""
