"""What the linear and average problems share: every node estimates the same short vector."""
