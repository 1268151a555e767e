"""From an operator's records to an area's measurements, and from its results back to the operator's units."""
