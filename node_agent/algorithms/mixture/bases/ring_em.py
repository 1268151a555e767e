"""What the incremental EM algorithms share: a token that carries the whole network's statistics.

Its holder swaps its old share of them for a new one. On the first lap the token only gathers shares,
all taken under the start. For two laps it also carries that start and its census, since a network
that was split during the initialiser has several. The first node of the walk
ends the run when a lap changes almost nothing.
"""

from typing import ClassVar

import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.mixture.bases.tree_fit import Initialiser
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import Census
from node_agent.algorithms.mixture.maths.local_data import Fitting, Site, Tolerance
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.ring import TokenAlgorithm
from node_agent.network.topology import View


class RingEM(TokenAlgorithm, frozen=True, kw_only=True):
    problem: ClassVar[str] = "mixture"

    tolerance: Tolerance = 1e-9

    def update(self, fitting: Fitting, others: Floats, share: Floats) -> Floats:
        """The holder's new share (J, F), given the rest of the network's statistics and its old share."""
        return fitting.shares(joined(others, share), share[None, :, 0])[0]

    def initialiser(self, data: Plain) -> Initialiser:
        return Initialiser()

    def default_rounds(self, nodes: int) -> int:
        return 20_000 * nodes

    def prepare(self, data: Plain, view: View) -> Site:
        return Site.of_nodes([data], view)

    def begin(self, local: Site, memory: Plain, initialiser: Report) -> None:
        memory.update(initialiser.details)

    def visit(self, local: Site, memory: Plain, token: Floats, lap: int, tick: Tick) -> tuple[Floats, bool]:
        if lap >= 2:
            return self._swap(local, memory, token, lap)
        if not len(token) and "census" in memory:
            start = memory["statistics"].ravel()
            token = np.concatenate([memory["census"], start, np.zeros(len(start))])
        if not len(token):
            return token, False
        origin = token[: (len(token) + Census.length(local.dimension)) // 2]
        total = (
            self._swap(local, memory, token, lap)[0] if "share" in memory else _gather(local, memory, token)
        )
        return np.concatenate([origin, total]), False

    def _swap(self, local: Site, memory: Plain, token: Floats, lap: int) -> tuple[Floats, bool]:
        before = memory["statistics"]
        others = token[-before.size :].reshape(before.shape) - memory["share"]
        if len(local.tables[0]):
            memory["share"] = self.update(local.under(memory["census"]), others, memory["share"])
        memory["statistics"] = total = joined(others, memory["share"])
        judge = lap >= 2 and local.view.node == local.view.walk[0]
        return total.ravel(), bool(judge and moments.change(total, before) < self.tolerance)

    def finish(self, local: Site, memory: Plain, token: Floats) -> None:
        memory["statistics"] = token.reshape(-1, local.features)

    def estimate(self, local: Site, memory: Plain) -> Report:
        if "census" not in memory:
            return Report(NO_VALUES)
        counts = memory["share"][:, 0] if "share" in memory else None
        return Report(local.under(memory["census"]).estimate(memory["statistics"], counts).ravel())


def joined(others: Floats, share: Floats) -> Floats:
    """Their sum, with a component that rounding has left below nothing set to nothing."""
    total = others + share
    return total * (total[:, :1] > 0)


def _gather(site: Site, memory: Plain, token: Floats) -> Floats:
    """Take up the token's census and start, and add this node's share under them to its sums."""
    memory["census"], rest = np.split(token, [Census.length(site.dimension)])
    start, sums = rest.reshape(2, -1, site.features)
    memory["statistics"] = start
    memory["share"] = site.under(memory["census"]).shares(start, start[None, :, 0])[0]
    return (sums + memory["share"]).ravel()
