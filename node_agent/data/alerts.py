"""What a node reports of its own sensor."""

from enum import StrEnum

import msgspec


class AlertKind(StrEnum):
    ANOMALY = "anomaly"
    INVALID = "invalid"
    STUCK = "stuck"
    SILENT = "silent"
    SUSPECT = "suspect"


class Alert(msgspec.Struct, frozen=True, gc=False):
    """`score` is in standard deviations for an anomaly or a suspect, a number of readings for a stuck
    sensor, and the time since the last reading for a silent one. An invalid reading's is 0."""

    time: float
    kind: AlertKind
    column: str
    score: float


class Log(msgspec.Struct):
    """What has happened at a node lately. Readings go by their number at that node, from 0."""

    alerts: list[Alert] = []
    first: int = 0  # how many alerts came before these, so that a reader can tell a repeat
    learnt: dict[int, bool] = {}  # readings that were kept out of the window, or let in later
    left_out: bool = False  # the node keeps its whole window out of the estimate
