"""The mathematics of AC state estimation."""
