"""What the incremental EM algorithms share: a token that carries the whole network's statistics.

Its holder swaps its old share of them for a new one. On the first lap the token only gathers shares,
all taken under the start. The first node of the walk ends the run when a lap changes almost nothing.
"""

from typing import ClassVar

import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.mixture import moments
from node_agent.algorithms.mixture.site import Fitting, Site, Tolerance
from node_agent.algorithms.mixture.tree_fit import Opening
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.ring import TokenAlgorithm
from node_agent.runtime.topology import View


class RingEM(TokenAlgorithm, frozen=True, kw_only=True):
    problem: ClassVar[str] = "mixture"

    tolerance: Tolerance = 1e-9

    def update(self, fitting: Fitting, others: Floats, share: Floats) -> Floats:
        """The holder's new share (J, F), given the rest of the network's statistics and its old share."""
        return fitting.shares(joined(others, share), share[None, :, 0])[0]

    def opening(self, data: Plain) -> Opening:
        return Opening()

    def default_rounds(self, nodes: int) -> int:
        return 100_000 + 20_000 * nodes

    def prepare(self, data: Plain, view: View) -> Site:
        return Site.of_nodes([data], view)

    def begin(self, local: Site, memory: Plain, opening: Report) -> None:
        memory.update(opening.details)

    def visit(self, local: Site, memory: Plain, token: Floats, lap: int, tick: Tick) -> tuple[Floats, bool]:
        if "census" not in memory:
            return token, False
        fitting, before = local.under(memory["census"]), memory["statistics"]
        total = token.reshape(before.shape) if len(token) else np.zeros(before.shape)
        if "share" not in memory:
            memory["share"] = fitting.shares(before, before[None, :, 0])[0]
            return (total + memory["share"]).ravel(), False
        others = total - memory["share"]
        if len(local.tables[0]):
            memory["share"] = self.update(fitting, others, memory["share"])
        memory["statistics"] = total = joined(others, memory["share"])
        judge = lap > 1 and local.view.node == local.view.walk[0]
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
