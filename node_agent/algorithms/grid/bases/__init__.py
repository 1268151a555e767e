"""What several grid algorithms share."""
