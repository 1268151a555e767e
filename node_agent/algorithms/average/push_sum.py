"""Push-sum on running totals: the true mean, whatever is lost, late or repeated.

Source: the known method of ratio consensus on running sums; it is not in the thesis.
Update: a node keeps one share of its mass and adds one, for each neighbour alike, to a running total.
    A receiver adds to its mass the growth of that total since it last heard it. A link that never works
    would swallow mass, so while either end has never heard the other, both undo all that went over it.
Sends: the running total and its rounding error, 2 (1 + dimension) values, every round. Totals grow without
    end, and alone they would lose a digit for each tenfold growth. A node that once missed a neighbour
    uses one round in `ROLL_CALL` to say whether it hears that neighbour now.
On loss: the next message that arrives makes up for it. What was pushed to a dead node waits for its return.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from msgspec import structs

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.average.bases.masses import (
    LOSING_NODES,
    UNATTENDED,
    Averaging,
    Holdings,
    Masses,
    first_masses,
)
from node_agent.arrays import Floats, Ints, Mask
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View

_GROWING = "its totals grow without end, and their differences must be exact"
#: A smaller share of the running total would be mostly rounding error, so the node waits for more weight.
LEAST_SHARE = 1e-15
#: The round from which a neighbour that has never been heard is missed, and the rounds between roll calls.
MISSED_FROM, ROLL_CALL = 64, 7


class PushSumState(Masses):
    totals: Floats  # (nodes, 2 (1 + dimension)): the running total, then its rounding error
    edge_totals: Floats  # as last heard
    edge_sent: Ints  # the sender's round then, or −1
    edge_missed: Mask  # by this node, at some time
    edge_deaf: Mask  # the neighbour says that it has never heard this node
    edge_off: Mask  # all that went over it is undone


class PushSum(Averaging[PushSumState], frozen=True, kw_only=True):
    name: ClassVar[str] = "push-sum"
    refuses: ClassVar[Mapping[str, str]] = UNATTENDED | {"noise": _GROWING, "bits": _GROWING}
    inexact_under: ClassVar[frozenset[str]] = LOSING_NODES | {"cut"}
    masses_per_edge: ClassVar[int] = 2

    def init(self, local: Holdings) -> PushSumState:
        (nodes, width), edges = local.masses.shape, len(local.view.senders)
        return PushSumState(
            **structs.asdict(first_masses(local)),
            totals=np.zeros((nodes, 2 * width)),
            edge_totals=np.zeros((edges, 2 * width)),
            edge_sent=np.full(edges, -1),
            edge_missed=np.zeros(edges, bool),
            edge_deaf=np.zeros(edges, bool),
            edge_off=np.zeros(edges, bool),
        )

    def emit(self, local: Holdings, state: PushSumState, tick: BatchTick) -> tuple[PushSumState, Broadcast]:
        view, masses, totals = local.view, state.masses, state.totals
        shares = masses / (1 + view.degrees[:, None])
        pushing = shares[:, :1] > LEAST_SHARE * totals[:, :1]
        totals = _added(totals, shares * pushing)
        kept = 1 + np.bincount(view.receivers[state.edge_off], minlength=len(masses))
        state.masses, state.totals = np.where(pushing, shares * kept[:, None], masses), totals
        if tick.round % ROLL_CALL == 0 and state.edge_missed.any():
            return state, Broadcast(_with_roll_calls(view, state, tick.round // ROLL_CALL))
        return state, Broadcast(totals)

    def absorb(self, local: Holdings, state: PushSumState, inbox: Inbox, tick: BatchTick) -> PushSumState:
        view, heard = local.view, inbox.values
        newer, roll_call = inbox.arrived & (inbox.sent > state.edge_sent), heard[:, 0] < 0
        totals = np.where((newer & ~roll_call)[:, None], heard, state.edge_totals)
        sent = np.where(newer, inbox.sent, state.edge_sent)
        deaf = _deaf(view, state.edge_deaf, heard, newer & roll_call)
        missed = (sent < 0) & (tick.round >= MISSED_FROM)
        off, was_off = missed | deaf, state.edge_off
        flows = totals - state.edge_totals
        flows[was_off] = 0.0
        for edge in (off != was_off).nonzero()[0].tolist():
            net = totals[edge] - state.totals[view.receivers[edge]]  # all that came, less all that went
            flows[edge] += net if was_off[edge] else -net
        growth, width = view.sum_by_receiver(flows), local.masses.shape[1]
        state.masses = state.masses + (growth[:, :width] + growth[:, width:])
        state.edge_totals, state.edge_sent = totals, sent
        state.edge_missed, state.edge_deaf, state.edge_off = state.edge_missed | missed, deaf, off
        self.finish_round(local, state, inbox, tick.round)
        return state


def _with_roll_calls(view: View, state: PushSumState, turn: int) -> Floats:
    """A roll call is −1, and then for some of the missed neighbours ±(1 + number), plus if heard by now."""
    sent = state.totals.copy()
    edges = state.edge_missed.nonzero()[0]
    names = (1 + view.senders[edges]) * np.where(state.edge_sent[edges] < 0, -1, 1)
    for row in np.unique(view.receivers[edges]).tolist():
        sent[row, 0] = -1
        sent[row, 1:] = np.resize(np.roll(names[view.receivers[edges] == row], turn), sent.shape[1] - 1)
    return sent


def _deaf(view: View, before: Mask, heard: Floats, roll_calls: Mask) -> Mask:
    if not roll_calls.any():
        return before
    name = 1 + view.nodes[view.receivers, None]
    named = roll_calls & (np.abs(heard[:, 1:]) == name).any(axis=1)
    return np.where(named, (heard[:, 1:] == -name).any(axis=1), before)


def _added(totals: Floats, shares: Floats) -> Floats:
    """Knuth's two-sum: the left half takes the rounded sums, and the right half what rounding lost."""
    before, errors = totals[:, : shares.shape[1]], totals[:, shares.shape[1] :]
    sums = before + shares
    taken = sums - before
    return np.concatenate([sums, errors + ((before - (sums - taken)) + (shares - taken))], axis=1)
