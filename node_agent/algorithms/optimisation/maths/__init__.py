"""Local costs, and their curvature."""
