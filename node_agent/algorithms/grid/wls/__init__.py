"""Exact weighted least squares in waves: what `tree-wls` and `central-wls` do at an area and at the root."""
