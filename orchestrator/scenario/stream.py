"""The `[stream]` and `[suspects]` tables of a scenario."""

import re
from typing import Annotated

from msgspec import Meta

from orchestrator.common.section import Count, Positive, Section

Shift = Annotated[float, Meta(ge=-1e12, le=1e12)]

_UNITS = {
    seconds: names.split()
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names}
_TERM = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*")


def seconds_in(duration: str) -> float:
    """Of "90s", "24 hours" or "1h 30min". Raises `ValueError`."""
    terms = _TERM.findall(duration.lower())
    if _TERM.sub("", duration.lower()) or not terms or any(unit not in _SECONDS for _, unit in terms):
        raise ValueError(f'{duration!r} is no length of time; write it like "90s", "15min", "24h" or "7d"')
    if not (seconds := sum(float(number) * _SECONDS[unit] for number, unit in terms)):
        raise ValueError(f"{duration!r} must be longer than 0")
    return float(seconds)


class JumpSpec(Section, frozen=True):
    at: Count  # the first reading that shows it
    by: Shift


class StreamSpec(Section, frozen=True):
    window: Positive | str | None = None  # left out: every reading so far
    round: Positive | str | None = None
    tolerance: Annotated[float, Meta(ge=0, le=10)] = 0.05
    screen: bool = True
    # A generated stream's, which has a reading a second from each node:
    readings: Count | None = None
    drift: Shift = 0.0  # a reading
    jumps: list[JumpSpec] = []


class SuspectSpec(Section, frozen=True):
    leave_out: bool | list[str | int] = False  # whichever nodes are suspect, or these
