"""What the averaging algorithms share. Each node holds a mass: a weight, then one sum for each column.

A mass starts as the node's count of rows and their sums, and the estimate is sums / weight. So nodes may
hold unequal tables or none, and new readings are simply added to the mass.

A node is settled once its estimate has stayed within `tolerance` for the last tenth of the run, and no
neighbour is silent for much longer than it ever was. A tenth suits fast and slow
networks alike.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, NamedTuple, TypeVar

import numpy as np
from msgspec import Meta, Struct, structs

from node_agent.algorithm import BatchAlgorithm, BatchReport, BatchState
from node_agent.arrays import Floats, Ints, Mask, Plain, shaped_like
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View
from node_agent.runtime.keyed import Keyed

CALM_SHARE = 0.1
#: Rounds of silence that never count, and the most that a node waits for a neighbour to be heard.
SHORT_SILENCE, LONG_SILENCE = 8, 1000
#: Faults, as `FaultPlan.kinds` spells them, that take a node's mass away or pass a message one way only.
LOSING_NODES = frozenset({"crash", "battery", "partition"})
ONE_WAY = frozenset({"link_loss", "delay", "clock_skew", "noise", "bits"})
UNATTENDED = {"unattended": "a lost node or a restart would shift its mean for good; use tree-average"}


def mass_of(data: Plain) -> Floats:
    rows = data["rows"]
    return np.concatenate([[len(rows)], rows.sum(axis=0)])


def means_of(masses: Floats) -> Floats:
    """Zero where no weight has arrived yet."""
    weights = masses[:, :1]
    return masses[:, 1:] / np.where(weights > 0, weights, np.inf)


class Holdings(NamedTuple):
    view: View
    masses: Floats  # (nodes, 1 + dimension), of the nodes' own rows
    waits: Ints  # (nodes,) rounds in which each neighbour is sure to be heard, on sound links
    clocks: tuple[Keyed, Floats] | None = None  # gossip's: each link's draws, and its chance of a tick


class Masses(Struct):
    masses: Floats  # (nodes, 1 + dimension)
    own: Floats  # as much of the node's own data as `masses` has taken in
    anchors: Floats  # the estimate when it last moved
    scales: Floats  # the largest that it has been
    calm_since: Ints
    settled: Mask
    edge_heard: Ints
    edge_gap: Ints  # the longest between two arrivals


MassesT = TypeVar("MassesT", bound=Masses)


def first_masses(local: Holdings) -> Masses:
    means = means_of(local.masses)
    rounds, edges = np.zeros(len(means), np.int64), np.zeros(len(local.view.senders), np.int64)
    return Masses(local.masses, local.masses, means, np.abs(means), rounds, rounds > 0, edges, edges)


class Averaging(BatchAlgorithm[Holdings, MassesT], frozen=True, kw_only=True):
    problem: ClassVar[str] = "average"
    refuses: ClassVar[Mapping[str, str]] = UNATTENDED
    #: The faults under which the nodes may agree on a wrong mean.
    inexact_under: ClassVar[frozenset[str]] = LOSING_NODES | ONE_WAY

    tolerance: Annotated[float, Meta(ge=0, lt=1)] = 1e-11  # relative to each column's size

    def default_rounds(self, nodes: int) -> int:
        return 20_000

    def prepare(self, data: Sequence[Plain], view: View) -> Holdings:
        return Holdings(view, np.array([mass_of(own) for own in data]), np.full(len(data), SHORT_SILENCE))

    def load(self, local: Holdings, saved: BatchState, format: int) -> MassesT:
        """What an earlier format lacks begins afresh."""
        first = self.init(local)
        return shaped_like(first, structs.asdict(first) | saved)

    def report(self, local: Holdings, state: Masses) -> BatchReport:
        return BatchReport(means_of(state.masses), state.settled)

    def finish_round(
        self, local: Holdings, state: Masses, inbox: Inbox, round: int, slot: Ints | int = 1
    ) -> None:
        """Take in any new readings, and decide who is settled. A step takes `slot` rounds."""
        heard = np.where(inbox.arrived, round, state.edge_heard)
        state.edge_gap, state.edge_heard = np.maximum(state.edge_gap, heard - state.edge_heard), heard
        if not np.array_equal(state.own, local.masses):
            state.masses, state.own = state.masses + (local.masses - state.own), local.masses
        self._settle(local, state, round, local.waits * slot)

    def _settle(self, local: Holdings, state: Masses, round: int, waits: Ints) -> None:
        view, means = local.view, means_of(state.masses)
        state.scales = np.maximum(state.scales, np.abs(means))
        moved = ~(np.abs(means - state.anchors) <= self.tolerance * state.scales).all(axis=1)
        heard = state.edge_heard
        np.maximum.at(waits, view.receivers, 3 * state.edge_gap)
        # A neighbour that has never been heard is given up in the end.
        silent = np.where(heard > 0, round - heard > waits[view.receivers], round < LONG_SILENCE)
        waiting = np.bincount(view.receivers[silent], minlength=len(means)) > 0
        state.anchors = np.where(np.reshape(moved, (-1, 1)), means, state.anchors)
        state.calm_since = np.where(moved, round, state.calm_since)
        needed = np.maximum(2 * np.minimum(waits, LONG_SILENCE), CALM_SHARE * round)
        state.settled = ~waiting & (round - state.calm_since >= needed)
