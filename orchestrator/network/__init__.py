"""The network of a trial: its graph, its fault plan, and what nodes are told about both."""
