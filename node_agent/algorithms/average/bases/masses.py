"""What the averaging algorithms share. Each node holds a mass: a weight, then one sum for each column.

A mass starts as the node's count of rows and their sums, and the estimate is sums / weight. So nodes may
hold unequal tables or none, and new readings are simply added to the mass.

A node is settled once its estimate has stayed within `tolerance` for the last tenth of the run, and no
neighbour is silent for much longer than it ever was. A tenth suits fast and slow
networks alike.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from node_agent.algorithm import BatchAlgorithm, BatchReport, BatchState
from node_agent.arrays import Floats, Ints, Plain
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View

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
    cache: Any = None  # the algorithm's own


class Averaging(BatchAlgorithm, frozen=True, kw_only=True):
    problem: ClassVar[str] = "average"
    refuses: ClassVar[Mapping[str, str]] = UNATTENDED
    #: The faults under which the nodes may agree on a wrong mean.
    inexact_under: ClassVar[frozenset[str]] = LOSING_NODES | ONE_WAY

    tolerance: Annotated[float, Meta(ge=0, lt=1)] = 1e-11  # relative to each column's size

    def default_rounds(self, nodes: int) -> int:
        return 20_000

    def prepare(self, data: Sequence[Plain], view: View) -> Holdings:
        return Holdings(view, np.array([mass_of(own) for own in data]), np.full(len(data), SHORT_SILENCE))

    def init(self, local: Holdings) -> BatchState:
        nodes, means = len(local.masses), means_of(local.masses)
        return {
            "masses": local.masses,
            "own": local.masses,  # as much of the node's own data as `masses` has taken in
            "anchors": means,
            "scales": np.abs(means),
            "calm_since": np.zeros(nodes, np.int64),
            "settled": np.zeros(nodes, bool),
            "edge_heard": np.zeros(len(local.view.senders), np.int64),
            "edge_gap": np.zeros(len(local.view.senders), np.int64),  # the longest between two arrivals
        }

    def load(self, local: Holdings, saved: BatchState, format: int) -> BatchState:
        return self.init(local) | saved

    def report(self, local: Holdings, state: BatchState) -> BatchReport:
        return BatchReport(means_of(state["masses"]), state["settled"])

    def finish_round(
        self, local: Holdings, state: BatchState, inbox: Inbox, round: int, slot: Ints | int = 1
    ) -> BatchState:
        """Take in any new readings, and decide who is settled. A step takes `slot` rounds."""
        heard = np.where(inbox.arrived, round, state["edge_heard"])
        gaps = np.maximum(state["edge_gap"], heard - state["edge_heard"])
        state = state | {"edge_heard": heard, "edge_gap": gaps}
        if not np.array_equal(state["own"], local.masses):
            state |= {"masses": state["masses"] + (local.masses - state["own"]), "own": local.masses}
        return state | self._calm(local, state, round, local.waits * slot)

    def _calm(self, local: Holdings, state: BatchState, round: int, waits: Ints) -> BatchState:
        view, means = local.view, means_of(state["masses"])
        scales = np.maximum(state["scales"], np.abs(means))
        moved = ~(np.abs(means - state["anchors"]) <= self.tolerance * scales).all(axis=1)
        heard = state["edge_heard"]
        np.maximum.at(waits, view.receivers, 3 * state["edge_gap"])
        # A neighbour that has never been heard is given up in the end.
        silent = np.where(heard > 0, round - heard > waits[view.receivers], round < LONG_SILENCE)
        waiting = np.bincount(view.receivers[silent], minlength=len(means)) > 0
        calm_since = np.where(moved, round, state["calm_since"])
        return {
            "scales": scales,
            "anchors": np.where(moved[:, None], means, state["anchors"]),
            "calm_since": calm_since,
            "settled": ~waiting
            & (round - calm_since >= np.maximum(2 * np.minimum(waits, LONG_SILENCE), CALM_SHARE * round)),
        }
