"""The AC model, and the sparse algebra on it."""
