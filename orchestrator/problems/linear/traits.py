"""What a linear algorithm may declare of itself. A plug-in need declare nothing."""

from node_agent.algorithm import Algorithm


def strategy(algorithm: Algorithm) -> str | None:
    """For LMS: "atc", "cta", "consensus", "local" or "incremental"."""
    return getattr(algorithm, "strategy", None)


def step_size(algorithm: Algorithm) -> float | None:
    return getattr(algorithm, "step_size", None)


def forgetting(algorithm: Algorithm) -> float | None:
    return getattr(algorithm, "forgetting", None)


def holds_factor(algorithm: Algorithm) -> bool:
    """Whether each node keeps a square matrix as wide as a row."""
    return getattr(algorithm, "holds_factor", False)
