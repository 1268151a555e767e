"""A node's side of a forecast: the sketch that the root holds of its window, and the course sent back."""

import math

import msgspec
import numpy as np

from node_agent.arrays import NO_VALUES, Floats
from node_agent.data.plan import StreamPlan
from node_agent.data.sketch import MOST_PIECES, Sketch, Update
from node_agent.data.summary import Summary
from node_agent.data.window import VALUES, Window

#: A sketch is rounded to about this share of the tolerance.
PRECISION = 0.25
#: The root asks for a new course after this share of the old one, and any other node after the second.
ROOT_ASKS, OTHERS_ASK = 0.93, 1.5


class Sketched(msgspec.Struct, frozen=True):
    """A sketch, and where it stood in the window. Places count all entries ever."""

    sketch: Sketch = msgspec.field(default_factory=Sketch)
    first: int = 0
    edits: int = -1


class Course(msgspec.Struct):
    """How the estimate is to move on from the last refresh."""

    span: float  # in time
    shares: Floats  # (K,) of the span, rising from 0 to 1
    offsets: Floats  # (K, size of an estimate)

    def at(self, elapsed: float) -> Floats:
        share = min(max(elapsed / self.span, 0.0), 1.0)
        after = min(int(self.shares.searchsorted(share, "right")), len(self.shares) - 1)
        start, end = self.shares[after - 1 : after + 1]
        step = (share - start) / (end - start)
        offset: Floats = (1 - step) * self.offsets[after - 1] + step * self.offsets[after]
        return offset


class Forecast(msgspec.Struct):
    horizon: float  # the time that the next course is to span
    held: Sketched = msgspec.field(default_factory=Sketched)  # by the root
    offered: Sketched = msgspec.field(default_factory=Sketched)  # in the node's last answer
    course: Course | None = None
    expected: Floats = NO_VALUES  # the rows that the course counts on, after those in the sketch's pieces
    room: Floats = NO_VALUES  # how far the sum of the real ones may differ, in each column
    spare: float = 0.0  # and their number
    is_root: bool = False

    def offer(
        self, window: Window, left_out: bool, until: float, gap: float, plan: StreamPlan, network: Summary
    ) -> Update:
        """The update from the sketch that the root holds. `gap` is 0 if no more readings are expected."""
        base, rows = self.held.sketch, window.rows[:0] if left_out else window.rows
        first = window.passed + window.start
        gone = first - self.held.first
        if self.held.edits != window.edits or left_out or len(base.pieces) > MOST_PIECES:
            gone = base.covered
        kept, units = base.covered - min(gone, base.covered), units_of(network, plan.tolerance)
        pieces = base.pieces_for(rows[kept:], network.mean, units)
        coming = min(round(self.horizon / gap), plan.keep_rows) if gap else 0
        expired = int(window.times.searchsorted(until - plan.window, "right"))
        leaving = min(max(expired, len(rows) + coming - plan.keep_rows), len(rows))
        update = Update(base.covered - kept, pieces, 0 if pieces else len(rows) - kept, coming, leaving)
        self.offered = Sketched(base.updated(update, network.mean, units), first, window.edits)
        return update

    def has_strayed(self, window: Window, elapsed: float) -> bool:
        """Whether the course has run out, or the node's readings have left their forecast."""
        held, course = self.held, self.course
        if course is None or elapsed >= course.span * (ROOT_ASKS if self.is_root else OTHERS_ASK):
            return True
        fresh = window.entries[max(held.first + held.sketch.covered - window.passed, 0) : window.end, VALUES]
        due = held.sketch.span_after(min(elapsed / course.span, 1.0))[1] - held.sketch.covered
        if abs(len(fresh) - due) > self.spare or held.edits != window.edits:
            return True
        count = min(len(fresh), len(self.expected))
        return (
            bool((np.abs((fresh[:count] - self.expected[:count]).sum(axis=0)) > self.room).any())
            if count
            else False
        )


def units_of(network: Summary, tolerance: float) -> Floats:
    """Powers of two, which any machine gets alike."""
    steps = PRECISION * tolerance * np.maximum(network.spread, 1e-9 * np.abs(network.mean) + 1e-30)
    return np.array([math.ldexp(1.0, math.frexp(step)[1] - 1) for step in steps.tolist()])
