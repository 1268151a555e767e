"""A row of a study's comparison: one algorithm at one point of the sweep."""

from collections.abc import Sequence
from itertools import groupby

import msgspec

from node_agent.arrays import Plain
from node_agent.status import Status
from orchestrator.core.results import Table
from orchestrator.studies.definition import caption
from orchestrator.studies.intervals import Interval


class Row(msgspec.Struct, kw_only=True):
    point: Plain  # the swept values
    label: str
    statuses: dict[Status, int]  # trials, by how they ended
    figures: dict[str, Interval]  # by metric or cost
    differences: dict[str, Interval]  # from the baseline, paired by trial
    central: bool = False
    split: bool = False  # the network ended in parts, in some trial
    beaten_by: dict[str, list[str]] | None = None  # by column: the algorithms that are clearly better here
    leads: bool = False  # in the first column, over every other algorithm that is ranked at this point
    failures: list[str]  # expectations that the means did not meet, and runs that failed
    notes: list[str]
    curve: Table  # the first metric by round: round, mean, and the trials' percentiles p5 and p95

    @property
    def status(self) -> Status:
        return Status.worst(self.statuses)

    @property
    def ranked(self) -> bool:
        """A centralised algorithm is the yardstick, and one that broke in any trial is no contender."""
        return self.status.sound and not self.central


def by_point(rows: Sequence[Row]) -> list[list[Row]]:
    return [list(own) for _, own in groupby(rows, lambda row: caption(row.point))]
