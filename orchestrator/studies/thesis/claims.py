"""Claims and figures, and how a claim's verdict follows from the trials."""

from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.arrays import Floats, Mask
from orchestrator.figures.charts import Chart
from orchestrator.figures.tables import TextTable
from orchestrator.studies.intervals import Interval, difference, interval, plus_minus

HOLDS, IN_PART, FAILS, UNDECIDED = "holds", "holds in part", "does not hold", "undecided"

#: 1 if a condition holds, −1 if it fails, and 0 if the 95% interval spans its threshold.
Check = int


class Claim(msgspec.Struct, kw_only=True):
    where: str
    claim: str
    source: str  # the source's figure
    test: str  # the conditions, in words
    ours: str
    verdict: str
    why: str  # empty where it holds


class Findings(msgspec.Struct, kw_only=True):
    title: str
    setting: str
    claims: list[Claim]
    figures: list[Chart]
    tables: dict[str, TextTable] = {}  # by file name


def claim(
    where: str, claim: str, *, source: str, test: str, ours: str, checks: Sequence[Check], why: str
) -> Claim:
    """`why` is shown only if a check fails."""
    verdict = verdict_of(checks)
    spanned = "The confidence interval spans the threshold; more trials may settle it."
    why = {HOLDS: "", UNDECIDED: spanned}.get(verdict, why)
    return Claim(where=where, claim=claim, source=source, test=test, ours=ours, verdict=verdict, why=why)


def verdict_of(checks: Sequence[Check]) -> str:
    if min(checks) < 0:
        return IN_PART if max(checks) > 0 else FAILS
    return HOLDS if min(checks) > 0 else UNDECIDED


def below(values: Floats, limit: Floats | float, metric: str = "") -> Check:
    """Whether the mean is under the limit's, pairing them by trial."""
    gap = excess(values, limit, metric)
    return -gap.sign if gap.margin is not None else -int(np.sign(gap.mean))


def always(condition: Mask) -> Check:
    """Whether it is true in every trial."""
    return 1 if np.all(condition) else -1


def excess(values: Floats, other: Floats | float, metric: str = "") -> Interval:
    """Paired by trial; but cases with different numbers of trials are independent, and their errors add."""
    if not isinstance(other, np.ndarray) or len(other) == len(values):
        found = difference(metric, values.tolist(), np.resize(other, len(values)).tolist())
        assert found is not None
        return found
    own, second = interval(metric, values.tolist()), interval(metric, other.tolist())
    assert own and second
    return Interval(own.mean - second.mean, float(np.hypot(own.margin or 0, second.margin or 0)), own.trials)


def mean(values: Floats, metric: str = "") -> str:
    """With its margin, as a table shows it."""
    found = interval(metric, values.tolist())
    assert found is not None
    if metric:
        return plus_minus(metric, found) + (" dB" if metric.endswith("_db") else "")
    digits = ",.0f" if abs(found.mean) >= 1000 else ".3g"
    margin = ",.0f" if (found.margin or 0) >= 100 else ".2g"
    return f"{found.mean:{digits}}" + (f" ± {found.margin:{margin}}" if found.margin else "")


def means(values: dict[str, Floats], metric: str = "") -> str:
    return "; ".join(f"{label} {mean(own, metric)}" for label, own in values.items())


def lead(values: Floats, other: Floats) -> str:
    """A paired difference in MSD."""
    return plus_minus("msd_db", excess(values, other, "msd_db"), signed=True) + " dB"
