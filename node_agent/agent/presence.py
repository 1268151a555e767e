"""What a device keeps true on the broker: its availability, its estimate, and its Home Assistant entry.

A connection has one will, and a dead device needs two: `offline`, and its estimate marked `stale`. So it
holds a second, idle connection for the latter, and renews that now and then with newer values.
"""

import math
from collections.abc import Callable
from contextlib import suppress

from node_agent.agent.actions import Conditions
from node_agent.agent.config import Config
from node_agent.agent.estimates import relabelled
from node_agent.agent.home_assistant import discovery
from node_agent.arrays import to_json
from node_agent.errors import InputError
from node_agent.transport.base import Publication, Transport, Will
from node_agent.transport.protocol import Currency, Estimate
from node_agent.transport.topics import Topics

#: The wills of a connection that died unnoticed come late, so a new one says it all again at these times.
REPEATS_S = (0.0, 2.0, 35.0, 100.0)
FIRST_RENEWAL_S, LAST_RENEWAL_S = 10.0, 900.0
#: MQTT allows a will 65,535 bytes. A larger estimate is withdrawn instead.
MOST_WILL_BYTES = 60_000


class Presence:
    def __init__(
        self, config: Config, node: str, transport: Transport, connect: Callable[[Will], Transport]
    ) -> None:
        self._config, self._node, self._topics = config, node, Topics(config.fleet)
        self._transport, self._connect = transport, connect
        self.estimate: Estimate | None = None
        self._discovery = b""
        self._sessions = "", ""  # of the two connections
        self._repeats: list[float] = []
        self._second: Transport | None = None
        self._willed: Estimate | None = None
        self._renew_at, self._renewal_s = -math.inf, FIRST_RENEWAL_S

    @staticmethod
    def will(topics: Topics, node: str) -> Will:
        return lambda _: Publication(topics.availability(node), b"offline", retain=True)

    def show(self, estimate: Estimate) -> None:
        """An estimate with no values is not published."""
        if not estimate.estimate:
            return
        self.estimate = estimate
        self._transport.publish(self._topics.estimate(self._node), to_json(estimate), retain=True)
        if self._config.home_assistant:
            entry = to_json(discovery(self._topics, self._config.fleet, estimate))
            if entry != self._discovery:
                self._discovery = entry
                self._transport.publish(self._topics.discovery(self._node), entry, retain=True)

    def tend(self, conditions: Conditions) -> bool:
        """True when the estimate should be shown again."""
        if conditions.connection:
            self._tend_second(conditions.now)
        sessions = conditions.connection, self._second.session if self._second else ""
        if sessions[0] != self._sessions[0] or (self._sessions[1] and sessions[1] != self._sessions[1]):
            self._repeats, self._discovery = [conditions.now + wait_s for wait_s in REPEATS_S], b""
        self._sessions = sessions
        if not (conditions.connection and self._repeats and conditions.now >= self._repeats[0]):
            return False
        del self._repeats[0]
        self._transport.publish(self._topics.availability(self._node), b"online", retain=True)
        return True

    def close(self, retired: bool) -> None:
        if retired:
            self._transport.publish(self._topics.estimate(self._node), b"", retain=True)
            if self._config.home_assistant:
                self._transport.publish(self._topics.discovery(self._node), b"", retain=True)
        self._transport.publish(self._topics.availability(self._node), b"offline", retain=True)
        if self._second:
            self._second.close()

    def _tend_second(self, now: float) -> None:
        if self.estimate and self.estimate is not self._willed and now >= self._renew_at:
            if self._second:
                self._second.close()
            self._willed, self._second = self.estimate, self._connect(self._stale)
            self._sessions, self._renew_at = (self._sessions[0], ""), now + self._renewal_s
            self._renewal_s = min(2 * self._renewal_s, LAST_RENEWAL_S)
        if self._second:
            with suppress(InputError):  # the first connection reports a refusal
                self._second.poll(0)

    def _stale(self, session: str) -> Publication:
        assert self.estimate
        payload = to_json(relabelled(self.estimate, Currency.STALE))
        topic = self._topics.estimate(self._node)
        return Publication(topic, payload if len(payload) <= MOST_WILL_BYTES else b"", retain=True)
