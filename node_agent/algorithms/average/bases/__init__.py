"""What several averaging algorithms share."""
