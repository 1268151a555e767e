"""What a live run adds to its scenario: enough to play it again in the simulator."""

from typing import Literal

import msgspec

from node_agent.runtime.plan import Event


class JournalEntry(msgspec.Struct):
    """An unplanned event, of which the observer learnt after seeing round `known_after`."""

    known_after: int
    event: Event


class Journal(msgspec.Struct, kw_only=True):
    """One trial of one algorithm."""

    format: Literal[1] = 1
    finished: bool = True  # the observer ended it, not Ctrl-C or a failure
    entries: list[JournalEntry] = []
    free_running: bool = False
    own_data: bool = False

    @property
    def events(self) -> list[Event]:
        return [entry.event for entry in self.entries]
