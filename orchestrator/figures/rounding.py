"""Where an error stops being a result and becomes the rounding of floating point."""

import math

import numpy as np

from orchestrator.common.formatting import figure
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import names

#: An error this small, beside the size of what is estimated, is rounding.
EXACT = 1e-13


def floor(metric: str, size: float = 1.0) -> float:
    """The value of a metric at or below which an estimate of this size is exact."""
    if metric.endswith("_db"):
        return 20 * math.log10(EXACT * size)
    if metric.startswith("mse_"):
        return EXACT**2
    return EXACT * max(size, 1.0) if names.is_logarithmic(metric) else -math.inf


def size_in(run: RunResult) -> float:
    """The largest entry of what the run estimates, where it has one scale."""
    entries = [abs(value) for one in run if one.status.sound for value in _entries(one) if value]
    return float(np.nanmax(entries)) if entries else 1.0


def _entries(one: AlgorithmResult) -> list[float]:
    """A stream's gaps are in standard deviations, whatever the estimate's size."""
    picture = one.details.picture if one.details else {}
    return [] if "stream" in picture else picture.get("highest", [])


def shown(metric: str, value: float | None, size: float = 1.0) -> str:
    """As `figure` writes it, but for an error that only measures rounding."""
    if value is None or value > floor(metric, size):
        return figure(metric, value)
    return "0" if metric in ("disagreement", "cost") else "exact"
