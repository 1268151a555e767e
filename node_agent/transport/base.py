"""What an agent needs of a network: MQTT's publish and subscribe, with at-most-once delivery."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from node_agent.errors import InputError


class SubscriptionRefused(InputError):
    """The session goes on without it."""


class Publication(NamedTuple):
    """On arrival, `retain` means that the broker had stored it before the subscription was made."""

    topic: str
    payload: bytes
    retain: bool = False


#: Given a session's id, what the broker is to publish if that session dies.
Will = Callable[[str], Publication]


class Transport(Protocol):
    """It reconnects and subscribes again by itself. `session` changes only during `poll`."""

    session: str  # new with each connection, and empty while there is none
    broker: str  # the URL of the one in use, or of all while none is
    problem: str  # why there is no session
    counts: Counter[str]

    @property
    def ready(self) -> bool:
        """Connected, and the broker has confirmed every subscription."""

    @property
    def congested(self) -> bool:
        """Earlier messages have yet to leave. What can be skipped should be, to keep the queue bounded."""

    def subscribe(self, topics: Iterable[str]) -> None:
        """Subscribe to these filters, and to no others."""

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Without a session the message is lost. Raises `RunError` if it is too large for the broker."""

    def poll(self, timeout_s: float) -> list[Publication]:
        """What has arrived, waiting up to `timeout_s` for something. Raises `InputError` if refused."""

    def wake(self) -> None:
        """End the wait of the present or the next `poll`. Any thread may call this."""

    def close(self) -> None:
        """Send what is queued and disconnect, so that the will is not published."""
