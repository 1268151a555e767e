"""Where messages go. No topic depends on the run, so a broker's access rules can be written beforehand."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

#: The last level of each of a node's topics that are for others to read.
PUBLIC = ("estimate", "alert", "availability", "snapshot")
#: Where Home Assistant looks for devices.
DISCOVERY = "homeassistant/device"


def level(text: str) -> str:
    """Any id as one topic level, which is also safe as a file or user name. Different ids stay different."""
    return re.sub(rb"[^A-Za-z0-9_-]", lambda byte: b"~%02X" % byte[0][0], text.encode()).decode()


class Rights(NamedTuple):
    """Topic filters."""

    write: list[str]
    read: list[str]


class Topics:
    """Nodes go by id. Agents go by name, which is already a level."""

    def __init__(self, fleet: str) -> None:
        self.prefix = f"consensor/{level(fleet)}"

    def node(self, id: str) -> str:
        return f"{self.prefix}/node/{level(id)}"

    def frame(self, id: str) -> str:
        return f"{self.node(id)}/frame"

    def estimate(self, id: str) -> str:
        return f"{self.node(id)}/estimate"

    def alert(self, id: str) -> str:
        return f"{self.node(id)}/alert"

    def availability(self, id: str) -> str:
        return f"{self.node(id)}/availability"

    def snapshot(self, id: str) -> str:
        return f"{self.node(id)}/snapshot"

    def device_id(self, id: str) -> str:
        """A node's name in Home Assistant, which allows fewer characters than `level` does."""
        return f"consensor_{hashlib.sha256(self.node(id).encode()).hexdigest()[:16]}"

    def discovery(self, id: str) -> str:
        return f"{DISCOVERY}/{self.device_id(id)}/config"

    def agent(self, name: str) -> str:
        return f"{self.prefix}/agent/{name}"

    def status(self, name: str) -> str:
        return f"{self.agent(name)}/status"

    def report(self, name: str) -> str:
        return f"{self.agent(name)}/report"

    def order(self, name: str) -> str:
        return f"{self.prefix}/order/{name}"

    def echo(self, name: str) -> str:
        return f"{self.agent(name)}/echo"

    def echoes(self, name: str, nodes: Iterable[str]) -> list[str]:
        return [self.echo(name), *(f"{self.node(id)}/echo" for id in nodes)]

    def agent_rights(self, name: str, nodes: list[str], neighbours: Iterable[str]) -> Rights:
        """All that an agent needs."""
        return Rights(
            write=[f"{own}/#" for own in (self.agent(name), *map(self.node, nodes))],
            read=[self.order(name), *self.echoes(name, nodes), *map(self.frame, neighbours)],
        )

    def orchestrator_rights(self) -> Rights:
        return Rights(write=[self.order("+")], read=[self.status("+"), self.report("+")])
