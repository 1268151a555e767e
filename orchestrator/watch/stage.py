"""One algorithm's run, as the page draws it.

The run's thread only hands over its latest snapshot. Frames are worked out when a page asks for one, so
a run that nobody watches pays almost nothing.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.network.topology import View
from node_agent.runtime.link_faults import LinkFaults, positions_at
from node_agent.runtime.node_faults import NodeFaults
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from node_agent.runtime.timeline import Timeline
from orchestrator.common.formatting import printable, size
from orchestrator.core.experiment import Task
from orchestrator.figures import charts, maps, names
from orchestrator.problem import Score, ScoringInput
from orchestrator.report.faults import Happening, with_joins

#: A browser can redraw this many several times a second. Of a larger network it gets a sample.
MOST_NODES, MOST_WIRED, MOST_LINKS = 5000, 2500, 10_000
DECADES, STREAM_DECADES = 6, 3
#: The colour scale reaches at least this power of ten, so that a negligible error looks it.
_LOWEST_TOP = -2
_MOST_EVENTS = 8


class Latest(NamedTuple):
    snapshot: Snapshot
    seen: ScoringInput | None
    score: Score | None


class Layout(msgspec.Struct):
    """What does not change from frame to frame. Lists follow the nodes that are shown."""

    ids: list[str]
    labels: list[str]
    positions: Floats
    margin: float  # how far nodes may move
    links: Ints
    size: float
    note: str
    scale: Sequence[tuple[float, str]] = charts.SCALE


class StageFrame(msgspec.Struct):
    label: str
    round: int
    bytes: str
    counts: dict[str, int]  # of all nodes, shown or not
    parts: int
    nodes: str  # a letter each: awake (w), asleep (s), dead (d) or yet to join (n)
    links: str  # up (u), dropping (l), cut (c) or off (o)
    troubled: list[tuple[str, str, Floats]]  # dead or cut off, shown or not: which, id and position
    positions: Floats | None  # if they move
    powers: Floats  # of ten, of each node's error
    range: tuple[float, float]  # of the colour scale
    events: list[str]


class Stage:
    def __init__(self, task: Task, number: int) -> None:
        self.task, self.number, self._network = task, number, task.trial.network
        self.latest: Latest | None = None
        self.added: list[Event] = []
        self._timeline, self._added_seen = Timeline(task.job.faults.events, self._network.size), 0
        self._top_power = _LOWEST_TOP

    @property
    def round(self) -> int:
        return self.latest.snapshot.round if self.latest else 0

    def layout(self) -> Layout:
        network, wired = self._network, self._edges is not None
        ids, notes = [printable(network.ids[node]) for node in self._shown], []
        if len(ids) < network.size:
            notes.append(
                f"Showing {len(ids):,} of {network.size:,} nodes, and those that are dead or cut off."
            )
        if not wired:
            notes.append("The links are too many to draw.")
        movement = self.task.job.faults.movement
        return Layout(
            ids=ids,
            labels=names.shortened(ids),
            positions=self._positions[self._shown],
            margin=movement.radius if movement else 0,
            links=network.links if wired else network.links[:0],
            size=maps.marker_size(len(ids)),
            note=" ".join(notes),
        )

    def frame(self) -> StageFrame | None:
        if self.latest is None:
            return None
        snapshot, seen, score = self.latest
        round, job, alive = snapshot.round, self.task.job, snapshot.alive
        for event in self.added[self._added_seen :]:
            self._timeline.add(event)
            self._added_seen += 1
        self._timeline.advance(round)
        awake = alive & (self._timeline.asleep_until <= round) & (not round or self._node_faults.awake(round))
        absent = ~alive & self.absent()
        parts, cut_off = self._split(alive, seen)
        masks = {
            "awake": awake,
            "asleep": alive & ~awake,
            "dead": ~alive & ~absent,
            "absent": absent,
            "cut-off": cut_off,
        }
        moved = positions_at(job.faults.movement, job.seed, round) if job.faults.movement else None
        positions, powers = self._positions if moved is None else moved, self._powers(seen, score)
        return StageFrame(
            label=printable(self.task.entry.label),
            round=round,
            bytes=size(int(snapshot.meter.bytes.sum())),
            counts={name: int(mask.sum()) for name, mask in masks.items()},
            parts=parts,
            nodes="".join(np.select([awake, alive, absent], ["w", "s", "n"], "d")[self._shown]),
            links=self._link_states(round, awake),
            troubled=[
                (kind, printable(self._network.ids[node]), positions[node])
                for kind in ("cut-off", "dead")
                for node in maps.spread(masks[kind], MOST_NODES)
            ],
            positions=None if moved is None else moved[self._shown],
            powers=powers[self._shown].round(2),
            range=self._colour_range(),
            events=[
                f"Round {one.round:,}: {self.words(one)}" for one in self._past()[: -_MOST_EVENTS - 1 : -1]
            ],
        )

    def words(self, event: Event | Happening) -> str:
        return printable(Happening(0, event.kind, event.groups, event.rounds).words(self._network.ids))

    def absent(self) -> Mask:
        """The nodes that are yet to join."""
        absent = np.zeros(self._network.size, bool)
        for event in self._past():
            if event.kind in ("absent", "join", "restart"):
                absent[event.groups[0]] = event.kind == "absent"
        return absent

    def timeline_after(self, waiting: Sequence[Event]) -> Timeline:
        """As things will stand once every command so far has been carried out."""
        now = self.round + 1
        asked = [
            msgspec.structs.replace(one, round=min(one.round or now, now)) for one in (*self.added, *waiting)
        ]
        timeline = Timeline([*self.task.job.faults.events, *asked], self._network.size)
        timeline.advance(now)
        return timeline

    def _past(self) -> list[Happening]:
        events = sorted([*self.task.job.faults.events, *self.added], key=lambda event: event.round)
        return with_joins(
            Happening(e.round, e.kind, e.groups, e.rounds) for e in events if e.round <= self.round
        )

    @cached_property
    def _shown(self) -> Ints:
        return maps.spread(np.ones(self._network.size, bool), MOST_NODES)

    @cached_property
    def _positions(self) -> Floats:
        return maps.drawn_at(self._network.positions, self._network.size, self._network.links)

    @cached_property
    def _node_faults(self) -> NodeFaults:
        return NodeFaults(self.task.job.faults, self.task.job.seed, np.arange(self._network.size))

    @cached_property
    def _link_faults(self) -> LinkFaults:
        job = self.task.job
        view = View.of(job.topology, np.arange(self._network.size), job.seed)
        return LinkFaults(job, view, self._timeline, self._node_faults)

    @cached_property
    def _edges(self) -> Ints | None:
        """(links, 2): each link's two directed edges. None if links are not drawn."""
        network = self._network
        if network.size > MOST_WIRED or len(network.links) > MOST_LINKS:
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

    def _split(self, alive: Mask, seen: ScoringInput | None) -> tuple[int, Mask]:
        """How many parts the live nodes are in, and which are outside the largest."""
        if seen and (seen.group_of[alive] >= 0).all():
            part_of = seen.group_of
        else:
            links = self._network.links
            part_of = maps.parts_among(links[self._timeline.joined(*links.T)], alive)
        return len(np.unique(part_of[alive])), maps.cut_off(part_of, alive)

    def _colour_range(self) -> tuple[int, int]:
        """It hangs from the largest error so far, so colours cool. On a stream, a tolerable lag is cool."""
        if stream := self.task.job.stream:
            bottom = math.floor(math.log10(max(stream.tolerance, maps.LEAST)))
            return bottom, bottom + STREAM_DECADES
        return self._top_power - DECADES, self._top_power

    def _powers(self, seen: ScoringInput | None, score: Score | None) -> Floats:
        errors: Floats = np.full(self._network.size, np.nan)
        if seen and score and score.errors is not None:
            errors[seen.rows] = score.errors
        powers = np.log10(np.maximum(errors, maps.LEAST))
        if np.isfinite(powers).any():
            self._top_power = max(self._top_power, math.ceil(powers[np.isfinite(powers)].max()))
        return powers
