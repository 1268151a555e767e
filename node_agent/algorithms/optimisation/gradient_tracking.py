"""Gradient tracking on running totals: the exact minimum, whatever is lost, late or repeated.

Source: the known method of tracking gradients by robust push-sum; it is not in the thesis.
Update: x ← mix(x − step z). The trackers z always add up, with what is in flight, to the sum of the nodes'
    gradients: a node adds each change of its gradient to z, keeps one share, and adds one for each neighbour
    to a running total. A receiver takes the growth of that total since it last heard it.
Sends: the stepped point and the running total, 2 × dimension values, every round.
On loss: the next message that arrives makes up for it. A dead node's share waits for its return, and until
    then its neighbours do not settle.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import BatchReport, BatchState, BatchTick, Broadcast
from node_agent.algorithms.optimisation.bases.descent import Costs, GradientMethod
from node_agent.arrays import Floats, Mask
from node_agent.network.inbox import Inbox

_EXACT = "the differences of its running totals must be exact"
#: A node has settled once its point has stood still for this share of its rounds, and at least this many.
CALM_SHARE, LEAST_CALM = 0.1, 20


class GradientTracking(GradientMethod, frozen=True, kw_only=True):
    name: ClassVar[str] = "gradient-tracking"
    refuses: ClassVar[Mapping[str, str]] = {"noise": _EXACT, "bits": _EXACT}
    relative_step: ClassVar[float] = 0.25

    #: A point stands still while no entry moves by more than this share of the largest.
    tolerance: Annotated[float, msgspec.Meta(gt=0)] = 1e-10

    def default_rounds(self, nodes: int) -> int:
        return 200_000

    def init(self, local: Costs) -> BatchState:
        zeros, edges = np.zeros_like(local.start), len(local.view.senders)
        return super().init(local) | {
            "trackers": zeros,
            "gradients": zeros,  # as much of its own gradient as a node has put in
            "totals": zeros,
            "edge_totals": np.zeros((edges, zeros.shape[1])),
            "edge_sent": np.full(edges, -1),
            "edge_heard": np.zeros(edges, np.int64),
            "anchors": local.start,
            "calm_since": np.zeros(len(zeros), np.int64),
            "rounds": np.zeros(len(zeros), np.int64),  # those in which it worked, which the two above count
        }

    def emit(self, local: Costs, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        working = tick.working[:, None]
        gradients = np.where(working, local.gradients(state["points"]), state["gradients"])
        trackers = state["trackers"] + (gradients - state["gradients"])
        points = state["points"] - working * self.steps(state, trackers)
        shares = trackers / (1 + local.view.degrees[:, None])
        totals = state["totals"] + shares
        changed = {"points": points, "gradients": gradients, "trackers": shares, "totals": totals}
        return state | changed, Broadcast(np.concatenate([points, totals], axis=1))

    def absorb(self, local: Costs, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        view, dimension, rounds = local.view, local.start.shape[1], state["rounds"] + tick.working
        newer = inbox.arrived & (inbox.sent > state["edge_sent"])
        totals = np.where(newer[:, None], inbox.values[:, dimension:], state["edge_totals"])
        sums, weights = inbox.total(view.weights)
        points = sums[:, :dimension] + (1 - weights)[:, None] * state["points"]
        moved = self._moved(points, state["anchors"])
        return state | {
            "points": points,
            "trackers": state["trackers"] + view.sum_by_receiver(totals - state["edge_totals"]),
            "edge_totals": totals,
            "edge_sent": np.where(newer, inbox.sent, state["edge_sent"]),
            "edge_heard": np.where(newer, rounds[view.receivers], state["edge_heard"]),
            "anchors": np.where(moved[:, None], points, state["anchors"]),
            "calm_since": np.where(moved, rounds, state["calm_since"]),
            "rounds": rounds,
        }

    def report(self, local: Costs, state: BatchState) -> BatchReport:
        receivers, rounds = local.view.receivers, state["rounds"]
        settled = rounds - state["calm_since"] >= np.maximum(CALM_SHARE * rounds, LEAST_CALM)
        settled[receivers[state["edge_heard"] <= state["calm_since"][receivers]]] = False
        return BatchReport(state["points"], settled, rounds)

    def _moved(self, points: Floats, anchors: Floats) -> Mask:
        return np.abs(points - anchors).max(axis=1) > self.tolerance * np.abs(points).max(axis=1)
