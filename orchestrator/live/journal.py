"""What a live run adds to its scenario: enough to play it again in the simulator."""

from typing import Literal

import msgspec

from node_agent.runtime.plan import Event


class Journal(msgspec.Struct, kw_only=True):
    """One trial of one algorithm."""

    format: Literal[1] = 1
    trial: int
    rounds: int = 0  # the last that the observer saw
    finished: bool = False  # the observer ended it, not Ctrl-C or a failure
    events: list[Event] = []  # the unplanned ones, in the order in which they were added
    free_running: bool = False
    own_data: bool = False
