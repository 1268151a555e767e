"""Flow control for a free-running agent, whose clock would otherwise outrun a slow broker.

MQTT's QoS 0 pushes nothing back, and a broker queues what it cannot deliver. Late answers make nodes call
again, so that queue would grow without end. A talkative agent therefore sends itself a marker through the
broker now and then, and its rounds wait while the marker is a whole window behind.
"""

import math
import secrets

from node_agent.agent.actions import Action, Conditions
from node_agent.transport.base import Publication

#: The rounds with something to say that may follow a marker before it must be back.
WINDOW = 4
#: One such round in this time is always allowed, and needs no marker.
FREE_S = 1.0
#: A marker that has been away for this long is late; after the second it counts as lost.
LATE_S, LOST_S = 2.0, 5.0


class Pacing:
    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._unproven, self._spoke_at = 0.0, -math.inf  # rounds since the last marker, less the free ones
        self._marker, self._connection = b"", ""  # the one that is away, if any
        self._marked_at = self._waiting_since = math.inf

    @property
    def held_until(self) -> float:
        return self._spoke_at + FREE_S if self._marker and self._unproven >= WINDOW else -math.inf

    def is_late(self, now: float) -> bool:
        return now >= self._waiting_since + LATE_S

    def hear(self, payload: bytes) -> None:
        if payload == self._marker:
            self._marker, self._waiting_since = b"", math.inf

    def after_round(self, spoke: bool, conditions: Conditions) -> list[Action]:
        now = conditions.now
        if conditions.connection != self._connection:
            self._connection = conditions.connection
            self.hear(self._marker)
        if spoke:
            self._unproven = max(self._unproven - (now - self._spoke_at) / FREE_S, 0.0) + 1
            self._unproven, self._spoke_at = min(self._unproven, WINDOW), now
        due = now >= self._marked_at + LOST_S if self._marker else self._unproven >= WINDOW
        if not (due and conditions.ready):
            return []
        if not self._marker:
            self._unproven, self._waiting_since = 0.0, now
        self._marker, self._marked_at = secrets.token_bytes(4), now
        return [Publication(self._topic, self._marker)]
