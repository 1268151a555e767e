"""The built-in kinds of problem. Each has a folder with its settings, data, scoring and figures."""
