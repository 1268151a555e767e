"""A running fleet: how it is, and changing it with no visit to its devices."""
