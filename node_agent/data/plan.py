"""The settings of a stream, which travel in a job."""

import math

import msgspec


class Replay(msgspec.Struct, frozen=True):
    """The clock of a recorded stream. It shows `start` in round 1, and stops at `end`."""

    start: float
    end: float
    step: float  # the data time that a round stands for

    @property
    def rounds(self) -> int:
        """The round in which the clock stops."""
        return math.ceil((self.end - self.start) / self.step - 1e-6) + 1

    def time_at(self, round: int) -> float:
        return self.end if round >= self.rounds else self.start + (round - 1) * self.step


class StreamPlan(msgspec.Struct, frozen=True, kw_only=True):
    """Without `replay`, readings are pushed as they are taken, and times are Unix seconds."""

    window: float = math.inf  # holds now − window < time ≤ now
    tolerance: float = 0.05  # in standard deviations
    screen: bool = True  # false learns every valid reading, alerted or not
    keep_rows: int = 100_000  # the most that a node's window holds
    valid: dict[str, tuple[float, float]] = {}  # by column
    leave_out: bool = False  # a node that finds itself suspect keeps its window to itself
    replay: Replay | None = None
