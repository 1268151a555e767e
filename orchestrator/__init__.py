"""Seeds data, injects faults and scores estimates."""
