"""Finding missing-value codes among readings.

999 is a code among wind directions and a reading among pressures. So a number counts as a code only
if it is a known one that lies apart from the other values, or is repeated, whole and very far from them.
"""

from collections.abc import Iterator

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.data.tables.codes import CODES, HUGE

_SINGLES = np.array(CODES, np.float32)
_ENOUGH_ROWS = 8  # to judge a node, or a constant column, by its own readings
_MOST_SPELLINGS = 4  # more values than this that round to one 32-bit code are readings near it


def coded(values: Floats, ends: Ints) -> Mask:
    """Which values are codes. They are in order of node, `ends` parts the nodes, and NaN is passed over."""
    if not _may_hold_codes(values):
        return np.zeros(len(values), bool)
    distinct, counts = np.unique(values, return_counts=True)
    distinct, counts = distinct[np.isfinite(distinct)], counts[np.isfinite(distinct)]
    with np.errstate(over="ignore"):
        singles = distinct.astype(np.float32)
    is_code = _SINGLES.take(_SINGLES.searchsorted(singles), mode="clip") == singles
    _, alike, spellings = np.unique(singles[is_code], return_inverse=True, return_counts=True)
    is_code[is_code] = spellings[alike] <= _MOST_SPELLINGS
    is_code |= abs(distinct) >= HUGE
    known = distinct[is_code].tolist()
    others = distinct[~is_code] if not is_code.all() else distinct[(distinct > -90) & (distinct < 1100)]
    for at in np.flatnonzero(is_code).tolist():
        is_code[at] = _lies_apart(distinct[at], counts[at], others[others != distinct[at]])
    codes = [*distinct[is_code].tolist(), *_unlisted(distinct[~is_code], counts[~is_code])]
    found = np.isin(values, codes)
    for code in known:
        if abs(code) > 80 and code not in codes:  # another node may really read 85
            _mark_by_node(code, values, ends, found)
    return found


def _may_hold_codes(values: Floats) -> bool:
    """A quick look that spares most columns a sort."""
    low, high = float(np.fmin.reduce(values, initial=np.inf)), float(np.fmax.reduce(values, initial=-np.inf))
    if not (low % 1 > 0 and high % 1 > 0):
        return low <= high
    codes = _SINGLES[(np.float32(low) <= _SINGLES) & (np.float32(high) >= _SINGLES)]
    singles = values.astype(np.float32) if 0 < len(codes) < 20 else None
    return len(codes) > 0 and (singles is None or any((singles == code).any() for code in codes))


def _lies_apart(code: float, count: int, others: Floats) -> bool:
    """`others` are the distinct values that are no known code, in order."""
    if abs(code) >= HUGE or not len(others):
        return code > 1100 or code < -90 or (code > 90 and count >= _ENOUGH_ROWS)
    gap = abs(others - code).min()
    low, high = (others[round(share * (len(others) - 1))] for share in (0.02, 0.98))
    if others[0] < code < others[-1] and gap < 2 * np.median(np.diff(others)):
        return False  # the values are strewn so widely that such a gap is ordinary
    if code > 990 or code < -90:
        return bool(gap > abs(code) / 5 and (count > 1 or code < 0 or gap > (high - low) / 2))
    is_far = gap > abs(code) / 10 and max(low - code, code - high) > max(high - low, abs(code) / 2)
    is_flag = len(others) < 3 and not (others % 1).any()  # such as 0 and 255
    return not is_flag and bool(is_far or code < 0 <= others[0])


def _unlisted(distinct: Floats, counts: Ints) -> Iterator[float]:
    """A logger's own code: the lowest or highest value, if whole, repeated and far out."""
    for at, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
        if len(rest) < 4 or counts[at] < 2 or distinct[at] % 1:
            continue
        value = float(distinct[at])
        gap, spread = abs(rest - value).min(), np.ptp(rest)
        usual_gaps = np.median(np.diff(rest[:11])) * (3 if (rest[:11] % 1).any() else 10)
        is_lone_negative = value < 0 <= rest[0] and len(rest) > 10 and gap > usual_gaps
        if is_lone_negative or (value <= -50 and gap > 3 * spread) or (value >= 1000 and gap > 100 * spread):
            yield value


def _mark_by_node(code: float, values: Floats, ends: Ints, found: Mask) -> None:
    for node in np.unique(np.searchsorted(ends, np.flatnonzero(values == code), "right")).tolist():
        rows = slice(ends[node - 1] if node else 0, ends[node])
        own = values[rows]
        rest = own[(own != code) & ~found[rows] & np.isfinite(own)]
        if len(rest) >= _ENOUGH_ROWS and 0 < 4 * np.ptp(rest) < abs(rest - code).min() > abs(code) / 3:
            found[rows] |= own == code
