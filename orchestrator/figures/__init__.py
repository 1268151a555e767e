"""Charts, maps and the parts of a page, for reports of any kind."""
