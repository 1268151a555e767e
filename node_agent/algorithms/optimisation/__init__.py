"""The minimum of a sum of local costs; see `SumOfCosts`. An estimate is that point."""
