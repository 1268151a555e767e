"""The files that a case can come in."""
