"""Keeps a feed and its journal in step: through restarts, new columns and steps of the clock."""

import math

from node_agent.agent.actions import TimeSource
from node_agent.agent.archive import Archive, entries_in
from node_agent.agent.clock_steps import AGREE_S, ClockSteps
from node_agent.agent.journal import Entries, ReadingJournal
from node_agent.data.feed import Feed
from node_agent.data.window import HISTORY


class Recorder:
    """Readings dated ahead of the clock stay out of the window, but in the journal: the clock may be slow.

    If it reaches their time without having been set, they were wrong, and are dropped.
    """

    def __init__(self, feed: Feed, archive: Archive, clock: TimeSource) -> None:
        self.feed, self.archive, self._clock = feed, archive, clock
        self.journal: ReadingJournal | None = None
        self._ahead = math.inf  # the earliest time among those that stay out

    def load(self) -> None:
        self.journal, entries = self.archive.open()
        self._refill(entries)

    def begin(self, position: str) -> None:
        """Start a journal with what the window holds."""
        if self.archive.replace(entries_in(self.feed.window), position):
            self.journal, _ = self.archive.open()

    def flush_if_due(self) -> None:
        if self.journal and (now := self._clock.monotonic()) >= self.journal.due:
            self.journal.flush(now)
            self.journal.trim(self.feed.window.oldest, HISTORY, 2 * self.feed.plan.keep_rows + HISTORY)

    def redate(self, steps: ClockSteps, taken: int, step_s: float) -> None:
        """After a step. `taken` counts the readings since the agent started."""
        entries = self._reopen() if self.journal else entries_in(self.feed.window)
        times = steps.corrected(entries["time"], taken, step_s)
        if (times != entries["time"]).any():
            entries["time"] = times
            self._replace(entries)
        self.feed.start_again(step_s)
        self._refill(entries)

    def drop_misdated(self, taken: int) -> None:
        if self.journal and self._clock.time() >= self._ahead:
            entries = self._reopen()
            is_kept = entries["time"] < self._ahead
            is_kept[max(len(entries) - taken, 0) :] = True
            self._ahead = math.inf
            self._replace(entries[is_kept])

    def close(self) -> None:
        if self.journal:
            self.journal.close(self._clock.monotonic())

    def _refill(self, entries: Entries) -> None:
        is_ahead = entries["time"] > self._clock.time() + AGREE_S
        if self.feed.plan.window == math.inf:  # it holds them whenever they were taken
            entries["time"][is_ahead], is_ahead[:] = self._clock.time(), False
        self._ahead = float(entries["time"][is_ahead].min(initial=math.inf))
        entries = entries[~is_ahead]
        self.feed.refill(entries["time"], entries["values"], entries["mark"])

    def _reopen(self) -> Entries:
        self.close()
        self.journal, entries = self.archive.open()
        return entries

    def _replace(self, entries: Entries) -> None:
        if self.journal:
            self.close()
            self.archive.replace(entries, self.journal.position)
            self.journal, _ = self.archive.open()
