"""How a run, or one node's part in it, has ended."""

from collections.abc import Iterable
from enum import StrEnum


class Status(StrEnum):
    """From best to worst."""

    CONVERGED = "converged"
    BUDGET = "budget"  # the rounds ran out
    UNOBSERVABLE = "unobservable"  # the data do not determine the answer
    STALLED = "stalled"
    DIVERGED = "diverged"
    FAILED = "failed"

    @property
    def sound(self) -> bool:
        """Whether nothing went wrong."""
        return self in (Status.CONVERGED, Status.BUDGET)

    @staticmethod
    def worst(statuses: Iterable["Status"]) -> "Status":
        return max(statuses, key=list(Status).index, default=Status.CONVERGED)
