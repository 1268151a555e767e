"""What several mixture algorithms share."""
