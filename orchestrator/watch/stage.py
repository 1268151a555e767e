"""One algorithm's run, as the page draws it.

The run's thread only hands over its latest snapshot. Frames are worked out when a page asks for one, so
a run that nobody watches pays almost nothing.
"""

import math
from functools import cached_property

import numpy as np

from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.errors import InputError
from node_agent.network.topology import View
from node_agent.runtime.link_faults import LinkFaults, positions_at
from node_agent.runtime.node_faults import NodeFaults
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from node_agent.runtime.timeline import Timeline
from orchestrator.common.formatting import printable, size
from orchestrator.core.experiment import Task
from orchestrator.figures import maps
from orchestrator.figures.placement import place
from orchestrator.network.names import Names
from orchestrator.problem import Score, ScoringInput
from orchestrator.report import faults

#: A browser can redraw this many several times a second. Of a larger network it gets a sample.
MOST_NODES, MOST_LINKS = 2500, 10_000
DECADES = 6
_MOST_EVENTS = 8


class Stage:
    """Nodes are awake (w), asleep (s) or dead (d). Links are up (u), dropping (l), cut (c) or off (o)."""

    def __init__(self, task: Task, number: int) -> None:
        self.task, self.number, self._network = task, number, task.trial.network
        self.latest: tuple[Snapshot, ScoringInput | None, Score | None] | None = None
        self.added: list[Event] = []
        self._timeline, self._added_seen = Timeline(task.job.faults.events, self._network.size), 0
        self._shown: Ints = np.arange(0, self._network.size, math.ceil(self._network.size / MOST_NODES))
        self._top_power = -math.inf

    def layout(self) -> Plain:
        """What does not change from frame to frame."""
        network, links = self._network, self._edges is not None
        positions = place(network.size, network.links) if network.positions is None else network.positions
        sampled = len(self._shown) < network.size
        return {
            "ids": [printable(network.ids[node]) for node in self._shown],
            "positions": positions[self._shown].tolist(),
            "margin": self.task.job.faults.movement.radius if self.task.job.faults.movement else 0,
            "links": network.links.tolist() if links else [],
            "size": maps.marker_size(len(self._shown)),
            "scale": maps.SCALE,
            "note": f"Showing {len(self._shown):,} of {network.size:,} nodes. " * sampled
            + "The links are too many to draw." * (not links),
        }

    def frame(self) -> Plain | None:
        if self.latest is None:
            return None
        snapshot, seen, score = self.latest
        round, job, alive = snapshot.round, self.task.job, snapshot.alive
        for event in self.added[self._added_seen :]:
            self._timeline.add(event)
            self._added_seen += 1
        self._timeline.advance(round)
        awake = alive & self._node_faults.awake(round) & (self._timeline.asleep_until <= round)
        awake = awake if round else alive
        movement = job.faults.movement
        return {
            "round": round,
            "bytes": size(int(snapshot.meter.bytes.sum())),
            "counts": [int(mask.sum()) for mask in (awake, alive & ~awake, ~alive)],
            "nodes": "".join(np.where(awake, "w", np.where(alive, "s", "d"))[self._shown]),
            "links": self._link_states(round, awake),
            "positions": movement and positions_at(movement, job.seed, round)[self._shown].tolist(),
            "events": self._events(round),
            **self._errors(seen, score),
        }

    def event_for(self, kind: str, names: list[str], rounds: int) -> Event:
        """A user's command, checked against this network. The runner gives it its round."""
        if kind == "heal":
            return Event(0, "heal")
        problems: list[str] = []
        nodes = self._names.numbers(names, kind, problems)
        if len(names) != (2 if kind == "cut" else 1):
            problems.append("cut: name the link's two ends" if kind == "cut" else "sleep: name one node")
        elif kind == "cut" and not problems and (len(nodes) < 2 or self._network.edge(*nodes) is None):
            problems.append(f"cut: the network has no link between {names[0]} and {names[1]}")
        if reason := self.task.algorithm.refuses.get(kind):
            problems.append(f"{self.task.entry.label} cannot work with {kind}: {reason}")
        if problems:
            raise InputError(*problems)
        return Event(0, "cut", [nodes]) if kind == "cut" else Event(0, "sleep", [nodes], rounds)

    @cached_property
    def _names(self) -> Names:
        return Names(self._network.ids)

    @cached_property
    def _node_faults(self) -> NodeFaults:
        return NodeFaults(self.task.job.faults, self.task.job.seed, np.arange(self._network.size))

    @cached_property
    def _link_faults(self) -> LinkFaults:
        job = self.task.job
        view = View.of(job.topology, np.arange(self._network.size), job.seed, job.rounds)
        return LinkFaults(job, view, self._timeline, self._node_faults)

    @cached_property
    def _edges(self) -> Ints | None:
        """(links, 2): each link's two directed edges. None if links are not drawn."""
        network = self._network
        if network.size > MOST_NODES or len(network.links) > MOST_LINKS:
            return None
        forward = (network.receivers < network.senders).nonzero()[0]
        return np.column_stack([forward, network.reverse[forward]])

    def _link_states(self, round: int, awake: Mask) -> str:
        if self._edges is None:
            return ""
        one, two = self._network.links.T
        dropping = ~self._link_faults.passes(round)[self._edges].all(axis=1) & (round > 0)
        conditions = [~self._timeline.joined(one, two), ~(awake[one] & awake[two]), dropping]
        return "".join(np.select(conditions, ["c", "o", "l"], "u"))

    def _errors(self, seen: ScoringInput | None, score: Score | None) -> Plain:
        """The colour scale hangs from the largest error so far, so colours cool as the run goes."""
        errors: Floats = np.full(self._network.size, np.nan)
        if seen and score and score.errors is not None:
            errors[seen.rows] = score.errors
        powers = np.log10(np.maximum(errors, maps.EXACT))
        if np.isfinite(powers).any():
            self._top_power = max(self._top_power, math.ceil(powers[np.isfinite(powers)].max()))
        top = max(self._top_power, math.log10(maps.EXACT) + DECADES)
        return {"powers": powers[self._shown].round(2).tolist(), "range": [top - DECADES, top]}

    def _events(self, round: int) -> list[str]:
        """The latest first, with any that the user has asked for and that are yet to come."""
        past = [event for event in self.task.job.faults.events if event.round <= round]
        events = sorted(past + self.added, key=lambda event: event.round)[: -_MOST_EVENTS - 1 : -1]
        described = ({"kind": one.kind, "groups": one.groups, "rounds": one.rounds} for one in events)
        return [
            f"Round {event.round:,}: {printable(faults.describe(words, self._network.ids))}"
            for event, words in zip(events, described, strict=True)
        ]
