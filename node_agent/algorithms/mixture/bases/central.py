"""What the centralised baselines share: one node with everyone's rows, and one plain iteration a round."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Message, NodeAlgorithm, Report, Tick
from node_agent.algorithms.mixture.maths import moments, search
from node_agent.algorithms.mixture.maths.local_data import Fitting, Site, Tolerance
from node_agent.arrays import Floats, Plain
from node_agent.network.topology import View


class Central(NodeAlgorithm, frozen=True, kw_only=True):
    """With local weights, the estimate has the first node's, and `details["weights"]` every node's."""

    problem: ClassVar[str] = "mixture"
    central: ClassVar[bool] = True

    tolerance: Tolerance = 1e-9

    def iterate(self, fitting: Fitting, statistics: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """The next statistics (J, F), and each node's counts (nodes, J)."""
        shares = fitting.shares(statistics, counts)
        return shares.sum(axis=0), shares[..., 0]

    def prior(self, data: Plain) -> float | None:
        return None

    def default_rounds(self, nodes: int) -> int:
        return 20_000

    def prepare(self, data: Plain, view: View) -> Fitting:
        site = Site(np.split(data["rows"], np.cumsum(data["sizes"])[:-1]), data, self.prior(data))
        return site.alone()

    def init(self, local: Fitting) -> Plain:
        statistics = _start(local)
        counts = local.first_counts(statistics)
        return {"statistics": statistics, "counts": counts, "iterations": 0, "settled": False}

    def absorb(self, local: Fitting, state: Plain, inbox: Sequence[Message], tick: Tick) -> Plain:
        if state["settled"]:
            return state
        statistics, counts = self.iterate(local, state["statistics"], state["counts"])
        settled = bool(moments.change(statistics, state["statistics"]) < self.tolerance)
        return {
            "statistics": statistics,
            "counts": counts,
            "iterations": state["iterations"] + 1,
            "settled": settled,
        }

    def report(self, local: Fitting, state: Plain) -> Report:
        statistics, counts = state["statistics"], state["counts"]
        details = {"weights": local.weights(statistics, counts)} if local.site.local_weights else {}
        estimate = local.estimate(statistics, counts[0]).ravel()
        return Report(estimate, state["settled"], state["iterations"], details=details)


def _start(fitting: Fitting) -> Floats:
    """The start that an initialiser gives other algorithms, unless a race finds a better optimum."""
    seed = fitting.find_start(race=False)
    if fitting.site.settings["start"] is not None:
        return seed
    winner = fitting.find_start(race=True)
    ends = [fitting.appraise(fitting.polished(start, 1e-4))[0] for start in (seed, winner)]
    return seed if len(seed) == len(winner) and ends[0] > ends[1] - search.NEGLIGIBLE / 100 else winner
