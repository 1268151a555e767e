"""From `[stream]` and the readings' times to the plan that nodes are given."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.plan import Replay, StreamPlan
from node_agent.errors import InputError
from orchestrator.scenario.stream import StreamSpec, seconds_in

ROUNDS_PER_GAP = 20
#: Readings come in bursts if their mean gap is this many times the median.
BURSTY = 4
#: A longer replay is almost surely a stray time, such as 1970 from a clock that was not yet set.
MOST_ROUNDS = 50_000_000


def plan_for(
    spec: StreamSpec,
    times: Sequence[Floats],
    dated: bool | None,
    valid: Mapping[str, tuple[float, float]],
    leave_out: bool,
) -> StreamPlan:
    """`dated` says whether times are seconds or a counter. A generated stream's, None, are either."""
    start, end = min(own[0] for own in times if len(own)), max(own[-1] for own in times if len(own))
    window = _length(spec.window, "window", dated) if spec.window else math.inf
    step = _length(spec.round, "round", dated) if spec.round else _default_round(times, window)
    if (end - start) / step > MOST_ROUNDS:
        raise InputError(
            f"stream.round: the readings span {(end - start) / step:,.0f} rounds, and the limit is "
            f"{MOST_ROUNDS:,}; give a longer `round`, or remove any stray time from the data"
        )
    return StreamPlan(
        window=window,
        tolerance=spec.tolerance,
        screen=spec.screen,
        keep_rows=max(StreamPlan().keep_rows, *map(len, times)),
        valid=dict(valid),
        leave_out=leave_out,
        replay=Replay(float(start), float(end), step),
    )


def usual_gap(times: Sequence[Floats]) -> float:
    """The median time from one of a node's readings to its next; failing that, to anybody's next."""
    gaps = np.concatenate([np.diff(own) for own in times])
    if not gaps.any():
        gaps = np.diff(np.sort(np.concatenate(times)))
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


def _default_round(times: Sequence[Floats], window: float) -> float:
    """Readings in bursts go by their mean gap, without the longest few, which stray times may cause."""
    gaps = np.sort(np.concatenate([np.diff(own) for own in times]))[: -2 * len(times)]
    in_bursts = min(float(gaps.mean()) / BURSTY, window / BURSTY) if len(gaps) else 0.0
    return max(usual_gap(times), in_bursts) / ROUNDS_PER_GAP


def _length(given: float | str, key: str, dated: bool | None) -> float:
    if isinstance(given, str) and dated is False:
        raise InputError(
            f"stream.{key}: {given!r} is a length of time, but the readings have only a counter; "
            "give a plain number of its steps, or name the dates in problem.time_column"
        )
    if dated and not isinstance(given, str):
        raise InputError(f'stream.{key}: the readings have dates, so give a unit, such as "{given:g}h"')
    try:
        return seconds_in(given) if isinstance(given, str) else given
    except ValueError as error:
        raise InputError(f"stream.{key}: {error}") from error
