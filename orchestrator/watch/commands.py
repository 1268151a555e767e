"""The faults that a user asks for from the page, and why one may be refused."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from node_agent.errors import InputError
from node_agent.runtime.plan import Event
from orchestrator.common import limits
from orchestrator.common.section import suggest
from orchestrator.network.names import Names
from orchestrator.watch.stage import Stage


class FaultRequest(msgspec.Struct, forbid_unknown_fields=True):
    stage: int  # which algorithm's run the user was looking at
    kind: Literal["cut", "sleep", "heal"]
    nodes: Annotated[list[str], Meta(max_length=2)] = []
    rounds: float | None = 50  # as typed


def event_for(command: FaultRequest, stage: Stage, waiting: Sequence[Event]) -> Event:
    """Raises `InputError` unless the command would change something once those `waiting` are carried out.

    The runner gives the event its round.
    """
    task, network = stage.task, stage.task.trial.network
    if reason := task.algorithm.refuses.get(command.kind):
        raise InputError(f"{task.entry.label} cannot take this fault: {reason}.")
    timeline = stage.timeline_after(waiting)
    if command.kind == "heal":
        if timeline.joined(network.senders, network.receivers).all():
            raise InputError("No link is cut, so there is nothing to heal.")
        return Event(0, "heal")
    nodes = _live_nodes(command, stage)
    names = [network.ids[node] for node in nodes]
    if command.kind == "sleep":
        rounds = command.rounds or 0
        if not (1 <= rounds <= limits.MAX_ROUNDS and rounds == int(rounds)):
            raise InputError(f"Say for how many rounds, as a whole number from 1 to {limits.MAX_ROUNDS:,}.")
        if (until := timeline.asleep_until[nodes[0]]) > stage.round + 1:
            raise InputError(f"Node {names[0]} is already put to sleep, until round {until:,}.")
        return Event(0, "sleep", [nodes], int(rounds))
    if network.edge(*nodes) is None:
        raise InputError(f"The network has no link between {names[0]} and {names[1]}.")
    if not timeline.joined(np.array(nodes[:1]), np.array(nodes[1:])).all():
        raise InputError(f"The link between {names[0]} and {names[1]} is already cut, or about to be.")
    return Event(0, "cut", [nodes])


def _live_nodes(command: FaultRequest, stage: Stage) -> list[int]:
    ids = stage.task.trial.network.ids
    if len(command.nodes) != (2 if command.kind == "cut" else 1) or not all(command.nodes):
        raise InputError(
            "Name the link's two ends." if command.kind == "cut" else "Name the node to put to sleep."
        )
    nodes, known = [], Names(ids)
    for name in command.nodes:
        if (node := known.find(name)) is None:
            raise InputError(f"No node is called {name!r}; {suggest(name, ids[:1000])}")
        if stage.latest and not stage.latest.snapshot.alive[node]:
            raise InputError(f"Node {name} {'has not joined yet' if stage.absent()[node] else 'is dead'}.")
        nodes.append(node)
    return nodes
