"""What several optimisation algorithms share."""
