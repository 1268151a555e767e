"""The mathematics of least squares."""
