"""What several regression algorithms share."""
