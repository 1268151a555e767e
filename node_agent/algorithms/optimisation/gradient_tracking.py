"""Gradient tracking on running totals: the exact minimum, though messages are lost, late or repeated.

Source: the known method of tracking gradients by robust push-sum; the default step is ours.
Update: x ← mix(x − P z). The trackers z always add up, with what is in flight, to the sum of the nodes'
    gradients: a node adds each change of its gradient to z, keeps one share, and adds one for each neighbour
    to a running total. A receiver takes the growth of that total since it last heard it.
    P is the inverse of an estimate of the nodes' mean Hessian, times a step that falls as 1 / k. Tracking is
    quickest with a step near the network's spectral gap, which no node knows, and this passes through it.
Sends: the stepped point and the running total, 2 × dimension values, every round. About one round in twelve
    is a review, which adds the triangle of the Hessian's estimate.
On loss: the next message that arrives makes up for it. The share of a dead node or link waits for its
    return, and until then the answer is wrong.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from node_agent import triangles
from node_agent.algorithm import BatchReport, BatchTick, Broadcast, Report
from node_agent.algorithms.optimisation.bases.descent import (
    LONGEST_STEP,
    Costs,
    GradientMethod,
    Iterates,
    bounds_of,
    reaches_of,
)
from node_agent.arrays import Floats, Ints, Mask
from node_agent.hessians import definite
from node_agent.network.inbox import Inbox

_EXACT = "the differences of its running totals must be exact"
#: A node has settled once its point has stood still for this share of its updates, and at least this many.
CALM_SHARE, LEAST_CALM = 0.1, 20
#: Rounds between reviews. There are as many again for each `UNKNOWNS_A_REVIEW`, which bounds their bytes.
REVIEW_ROUNDS, UNKNOWNS_A_REVIEW = 12, 32
#: After k rounds the step is about this over k.
STEP_ROUNDS = 30
#: The first steps are this much shorter, in case the curvature soon grows.
WARM_UP = 10_000
#: At its k-th exchange a node's own Hessian has the weight `FORGETTING` / (k + `FIRST_EXCHANGE`).
FORGETTING, FIRST_EXCHANGE = 7, 10
#: No direction is taken to be flatter than this share of its curvature at the start.
LEAST_CURVATURE = 1e-6
#: A node works out its Hessian again when an entry of its point has changed by this share.
STALE_SHARE = 0.03
_GOLDEN = (5**0.5 - 1) / 2


class Tracking(Iterates):
    trackers: Floats
    gradients: Floats  # as much of its own gradient as a node has put in
    totals: Floats
    edge_totals: Floats
    edge_sent: Ints  # the sender's round when it was last heard
    # These change only at a review.
    bounds: Floats  # the initialiser's
    reaches: Floats
    hessians: Floats  # the node's own
    hessians_at: Floats  # the point where it was taken
    mean_hessians: Floats
    exchanges: Ints  # of those means
    anchors: Floats  # the point when it last moved
    calm_since: Ints  # the updates then
    edge_anchors: Ints  # and `edge_sent`
    settled: Mask


class GradientTracking(GradientMethod[Tracking], frozen=True, kw_only=True):
    name: ClassVar[str] = "gradient-tracking"
    refuses: ClassVar[Mapping[str, str]] = {"noise": _EXACT, "bits": _EXACT}
    needs_every_link: ClassVar[bool] = True

    #: A point stands still while no entry moves by more than this share of the largest.
    tolerance: Annotated[float, msgspec.Meta(gt=0)] = 1e-10

    def default_rounds(self, nodes: int) -> int:
        return 200_000

    def init(self, local: Costs) -> Tracking:
        first, zeros = self.first_iterates(local), np.zeros_like(local.start)
        unheard = np.full(len(local.view.senders), -1)
        return Tracking(
            **msgspec.structs.asdict(first),
            trackers=zeros,
            gradients=zeros,
            totals=zeros,
            edge_totals=zeros[local.view.receivers],
            edge_sent=unheard,
            bounds=first.preconditioners,
            reaches=reaches_of(first),
            hessians=first.preconditioners,
            hessians_at=zeros + np.inf,
            mean_hessians=first.preconditioners,
            exchanges=first.updates,
            anchors=zeros + np.inf,
            calm_since=first.updates,
            edge_anchors=unheard,
            settled=np.zeros(len(zeros), bool),
        )

    def start(self, local: Costs, state: Tracking, initialisers: Mapping[int, Report]) -> Tracking:
        """A node takes no step until its first review."""
        state.bounds, state.mean_hessians = state.bounds.copy(), state.mean_hessians.copy()
        state.bounds[list(initialisers)] = state.mean_hessians[list(initialisers)] = bounds_of(initialisers)
        return state

    def emit(self, local: Costs, state: Tracking, tick: BatchTick) -> tuple[Tracking, Broadcast]:
        working, awake = local.spread(tick.working), local.spread(tick.awake)
        changes = (local.gradients(state.points) - state.gradients) * working
        state.gradients, trackers = state.gradients + changes, state.trackers + changes
        state.points = state.points - self.steps(state, trackers, state.reaches) * working
        state.trackers = trackers / (local.degrees * awake + 1.0)
        state.totals, state.updates = state.totals + state.trackers * awake, state.updates + tick.working
        parts = [state.totals, state.points]
        if not self.step_size and _is_review(local, tick.round):
            parts.append(triangles.packed(state.mean_hessians))
        return state, Broadcast(np.concatenate(parts, axis=1))

    def absorb(self, local: Costs, state: Tracking, inbox: Inbox, tick: BatchTick) -> Tracking:
        view, dimension, heard = local.view, local.start.shape[1], inbox.values
        newer = inbox.arrived & (inbox.sent > state.edge_sent)
        state.edge_sent = np.where(newer, inbox.sent, state.edge_sent)
        taken = local.spread(newer)
        growth = (heard[:, :dimension] - state.edge_totals) * taken
        state.edge_totals = state.edge_totals + growth
        state.trackers = state.trackers + view.sum_by_receiver(growth)
        gaps = heard[:, dimension : 2 * dimension] - state.points.take(view.receivers, 0)
        state.points = state.points + view.sum_by_receiver(gaps * local.weights * taken)
        if _is_review(local, tick.round):
            self._settle(local, state, tick.awake)
            if not self.step_size:
                _adapt_steps(local, state, inbox, tick.awake)
        return state

    def report(self, local: Costs, state: Tracking) -> BatchReport:
        return BatchReport(state.points, state.settled, state.updates)

    def _settle(self, local: Costs, state: Tracking, awake: Mask) -> None:
        """A settled node has also heard from every neighbour since it last moved."""
        receivers, limits = local.view.receivers, self.tolerance * np.abs(state.points).max(axis=1)
        moved = awake & (np.abs(state.points - state.anchors).max(axis=1) > limits)
        state.anchors = np.where(moved[:, None], state.points, state.anchors)
        state.calm_since = np.where(moved, state.updates, state.calm_since)
        state.edge_anchors = np.where(moved[receivers], state.edge_sent, state.edge_anchors)
        settled = state.updates - state.calm_since >= np.maximum(CALM_SHARE * state.updates, LEAST_CALM)
        settled[receivers[state.edge_sent <= state.edge_anchors]] = False
        state.settled = np.where(awake, settled, state.settled)


def _review_rounds(local: Costs) -> int:
    return REVIEW_ROUNDS * (1 + local.start.shape[1] // UNKNOWNS_A_REVIEW)


def _is_review(local: Costs, round: int) -> bool:
    """Unevenly spaced, so that no duty cycle sleeps through them all."""
    return round * _GOLDEN % 1 * _review_rounds(local) < 1


def _adapt_steps(local: Costs, state: Tracking, inbox: Inbox, awake: Mask) -> None:
    """A node's own Hessian also limits its step, since its tracker answers to that at once."""
    sums, weights = inbox.total(local.view.weights)
    heard = triangles.symmetric(sums[:, 2 * local.start.shape[1] :])
    mixed = heard + (1 - weights)[:, None, None] * state.mean_hessians
    exchanging = awake & ((weights > 0) | (local.view.degrees == 0))
    _renew_hessians(local, state, awake)
    state.exchanges = state.exchanges + exchanging
    counts, chosen = state.exchanges[:, None, None], exchanging[:, None, None]
    state.mean_hessians = mixed + chosen * FORGETTING / (counts + FIRST_EXCHANGE) * (state.hessians - mixed)
    period = _review_rounds(local)
    warming = WARM_UP * 0.25 ** (state.updates[:, None, None] / period)
    slowness = 1 / LONGEST_STEP + counts * (period / STEP_ROUNDS) + warming
    curvatures = slowness * (state.mean_hessians + LEAST_CURVATURE * state.bounds) + 2 * state.hessians
    state.reaches = np.where(awake[:, None], reaches_of(state), state.reaches)
    state.preconditioners = state.preconditioners.copy()
    state.preconditioners[awake] = np.linalg.inv(curvatures[awake])


def _renew_hessians(local: Costs, state: Tracking, among: Mask) -> None:
    points = state.points
    is_stale = np.abs(points - state.hessians_at) > STALE_SHARE * np.abs(points)
    if rows := (among & is_stale.any(axis=1)).nonzero()[0].tolist():
        hessians = np.array([local.cost.hessian(points[row], local.data[row]) for row in rows], float)
        state.hessians, state.hessians_at = state.hessians.copy(), state.hessians_at.copy()
        state.hessians[rows], state.hessians_at[rows] = (
            definite(np.nan_to_num(hessians, posinf=0, neginf=0)),
            points[rows],
        )
