"""Finding missing-value codes among readings.

999 is a code among wind directions and a reading among pressures. So a number counts as a code only
if it is a known one that lies apart from the other values, or is repeated, whole and very far from them.
"""

from collections.abc import Iterator

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.data.tables.codes import CODES, HUGE

_SINGLES = np.array(CODES, np.float32)
_ENOUGH_ROWS = 8  # to judge one node by its own readings


def coded(values: Floats, ends: Ints) -> Mask:
    """Which values are codes. They are in order of node, `ends` parts the nodes, and NaN is passed over."""
    found = np.zeros(len(values), bool)
    ordered = np.sort(values)
    ordered = ordered[: np.searchsorted(ordered, np.inf)]
    distinct = ordered[np.flatnonzero(np.diff(ordered, prepend=-np.inf))]
    with np.errstate(over="ignore"):
        is_known = np.isin(distinct.astype(np.float32), _SINGLES) | (abs(distinct) >= HUGE)
    known = distinct[is_known]
    codes = [code for code in known.tolist() if _lies_apart(code, distinct[~is_known], known)]
    codes += _unlisted(ordered, distinct[~np.isin(distinct, codes)])
    if codes:
        found = np.isin(values, codes)
    starts = np.append(0, ends[:-1]).astype(np.int64)
    for code in set(known[abs(known) > 80].tolist()) - set(codes):  # another node may really read 85
        for node in np.unique(np.searchsorted(ends, np.flatnonzero(values == code), "right")).tolist():
            rows = slice(starts[node], ends[node])
            rest = values[rows][(values[rows] != code) & ~found[rows] & ~np.isnan(values[rows])]
            if len(rest) >= _ENOUGH_ROWS and abs(rest - code).min() > max(4 * np.ptp(rest), abs(code) / 3):
                found[rows] |= (values[rows] == code) & (np.ptp(rest) > 0)
    return found


def _lies_apart(code: float, others: Floats, known: Floats) -> bool:
    """`others` are the distinct values that are no known code, in order."""
    is_blatant = abs(code) > 990 or code < -90
    if not len(others):
        others = known[(known != code) & (abs(known) < 1100) & (known > -90)]
        if not len(others):
            return abs(code) > 1100 or code < -90
    gap = abs(others - code).min()
    if is_blatant:
        return bool(gap > abs(code) / 5 and (abs(code) >= HUGE or not _is_wide(code, others, gap)))
    low, high = np.quantile(others, [0.02, 0.98], method="nearest")
    if code < 0 <= others[0]:
        return len(others) >= 3
    return (
        len(others) >= 3
        and gap > abs(code) / 10
        and max(low - code, code - high) > max(high - low, abs(code) / 2)
    )


def _is_wide(code: float, others: Floats, gap: float) -> bool:
    """Whether a few values are strewn so widely around the code that such a gap is ordinary."""
    return bool(others[0] < code < others[-1] and gap < 2 * np.median(np.diff(others)))


def _unlisted(ordered: Floats, distinct: Floats) -> Iterator[float]:
    """A logger's own code: the lowest or highest value, if whole, repeated and far out."""
    if len(distinct) < 5:
        return
    for value, rest in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
        count = np.searchsorted(ordered, value, "right") - np.searchsorted(ordered, value)
        gap, spread = abs(rest - value).min(), np.ptp(rest)
        if count < 2 or value % 1:
            continue
        is_lone_negative = value < 0 <= rest[0] and len(rest) > 10 and gap > rest[10] - rest[0]
        if is_lone_negative or (value <= -50 and gap > 3 * spread) or (value >= 1000 and gap > 100 * spread):
            yield float(value)
