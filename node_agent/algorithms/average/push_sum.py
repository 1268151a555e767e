"""Push-sum on running totals: the true mean, whatever is lost, late or repeated.

Source: the known method of ratio consensus on running sums; it is not in the thesis.
Update: a node keeps one share of its mass and adds one, for each neighbour alike, to a running total.
    A receiver adds to its mass the growth of that total since it last heard it. Only steady links take
    part, since a link that never works would swallow the mass.
Sends: the running total and its rounding error, 2 (1 + dimension) values, every round. Totals grow without
    end, and alone they would lose a digit for each tenfold growth.
On loss: the next message that arrives makes up for it. What was pushed to a dead node waits for its return.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import BatchState, BatchTick, Broadcast
from node_agent.algorithms.average.bases.masses import LOSING_NODES, UNATTENDED, Averaging, Holdings
from node_agent.arrays import Floats, Plain
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View

_GROWING = "its totals grow without end, and their differences must be exact"
#: A smaller share of the running total would be mostly rounding error, so the node waits for more weight.
LEAST_SHARE = 1e-15


class PushSum(Averaging, frozen=True, kw_only=True):
    name: ClassVar[str] = "push-sum"
    refuses: ClassVar[Mapping[str, str]] = UNATTENDED | {"noise": _GROWING, "bits": _GROWING}
    inexact_under: ClassVar[frozenset[str]] = LOSING_NODES | {"cut"}
    masses_per_edge: ClassVar[int] = 2

    def prepare(self, data: Sequence[Plain], view: View) -> Holdings:
        steady_degrees = np.bincount(view.receivers[view.steady], minlength=len(data))
        return super().prepare(data, view)._replace(cache=steady_degrees)

    def init(self, local: Holdings) -> BatchState:
        (nodes, width), edges = local.masses.shape, len(local.view.senders)
        return super().init(local) | {
            "totals": np.zeros((nodes, 2 * width)),
            "edge_totals": np.zeros((edges, 2 * width)),
            "edge_sent": np.full(edges, -1),
        }

    def emit(self, local: Holdings, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        masses, totals = state["masses"], state["totals"]
        shares = masses / (1 + local.cache[:, None])
        pushing = shares[:, :1] > LEAST_SHARE * totals[:, :1]
        totals = _added(totals, shares * pushing)
        return state | {"masses": np.where(pushing, shares, masses), "totals": totals}, Broadcast(totals)

    def absorb(self, local: Holdings, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        newer = inbox.arrived & local.view.steady & (inbox.sent > state["edge_sent"])
        totals = np.where(newer[:, None], inbox.values, state["edge_totals"])
        growth, width = _by_receiver(local.view, totals - state["edge_totals"]), local.masses.shape[1]
        received = {
            "masses": state["masses"] + (growth[:, :width] + growth[:, width:]),
            "edge_totals": totals,
            "edge_sent": np.where(newer, inbox.sent, state["edge_sent"]),
        }
        return self.finish_round(local, state | received, inbox, tick.round)


def _added(totals: Floats, shares: Floats) -> Floats:
    """Knuth's two-sum: the left half takes the rounded sums, and the right half what rounding lost."""
    before, errors = totals[:, : shares.shape[1]], totals[:, shares.shape[1] :]
    sums = before + shares
    taken = sums - before
    return np.concatenate([sums, errors + ((before - (sums - taken)) + (shares - taken))], axis=1)


def _by_receiver(view: View, values: Floats) -> Floats:
    """Each node's sum of `values` (edges, width) over its in-edges."""
    sums = np.zeros((len(view.nodes), values.shape[1]))
    linked = view.degrees > 0
    sums[linked] = np.add.reduceat(values, view.offsets[:-1][linked])
    return sums
