"""Means over trials, with Student's t confidence intervals.

Decibels are averaged as powers. Their interval is the delta method's: the relative error of the mean
power, in decibels.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.arrays import Floats
from orchestrator.common.formatting import figure
from orchestrator.core.aggregation import mean_of
from orchestrator.figures import rounding


class Interval(msgspec.Struct, frozen=True):
    mean: float
    margin: float | None  # half the interval's width; one trial gives none
    trials: int

    @property
    def low(self) -> float | None:
        return None if self.margin is None else self.mean - self.margin

    @property
    def high(self) -> float | None:
        return None if self.margin is None else self.mean + self.margin

    @property
    def sign(self) -> int:
        """1 or −1 where the whole interval is on that side of zero, else 0."""
        return int(np.sign(self.mean)) if self.margin is not None and abs(self.mean) > self.margin else 0


def interval(metric: str, values: Sequence[float | None], confidence: float = 0.95) -> Interval | None:
    """Over the trials that measured it; None if none did."""
    if not (measured := [value for value in values if value is not None]):
        return None
    return _interval(*_linearised(metric, np.array(measured, float)), confidence)


def difference(
    metric: str, values: Sequence[float | None], baseline: Sequence[float | None], confidence: float = 0.95
) -> Interval | None:
    """`values` less `baseline`, paired by trial, so that the luck they share cancels."""
    if not (pairs := [pair for pair in zip(values, baseline, strict=True) if None not in pair]):
        return None
    (mean, own), (other_mean, other) = (_linearised(metric, side) for side in np.array(pairs, float).T)
    return _interval(mean - other_mean, own - other, confidence)


def plus_minus(name: str, value: Interval | None, signed: bool = False) -> str:
    """As a table shows it."""
    if value is None:
        return "–"
    if not signed and value.mean <= rounding.floor(name):
        return rounding.shown(name, value.mean)
    sign = "-" if value.mean < 0 else "+" if signed else ""
    return sign + figure(name, abs(value.mean)) + (f" ± {figure(name, value.margin)}" if value.margin else "")


def _linearised(metric: str, values: Floats) -> tuple[float, Floats]:
    """The mean, and each trial's influence on it."""
    if not metric.endswith("_db"):
        mean = values[0] + (values - values[0]).mean()  # exact where all trials agree
        return float(mean), values - mean
    mean = mean_of(metric, values.tolist())
    return mean, 10 / math.log(10) * (10 ** ((values - mean) / 10) - 1)


def _interval(mean: float, deviations: Floats, confidence: float) -> Interval:
    from scipy.special import stdtrit

    trials = len(deviations)
    if trials == 1:
        return Interval(mean, None, 1)
    quantile = stdtrit(trials - 1, (1 + confidence) / 2)
    return Interval(mean, float(quantile * deviations.std(ddof=1)) / math.sqrt(trials), trials)
