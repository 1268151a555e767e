"""What the centralised baselines share: one node with everyone's rows, and one plain iteration a round."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import Message, NodeAlgorithm, Report, Tick
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData, Settings, Tolerance
from node_agent.algorithms.mixture.maths.solver import Centre
from node_agent.algorithms.mixture.traits import MixtureTraits, Theory
from node_agent.arrays import Floats, Plain
from node_agent.network.topology import View


class Iterate(msgspec.Struct):
    statistics: Floats
    counts: Floats  # (nodes, J)
    iterations: int = 0
    settled: bool = False


class Central(NodeAlgorithm[Fitting, Iterate], MixtureTraits, frozen=True, kw_only=True):
    """With local weights, the estimate has the pooled ones, and `details["weights"]` every node's."""

    problem: ClassVar[str] = "mixture"
    central: ClassVar[bool] = True
    theory: ClassVar[Theory] = Theory.CENTRAL

    tolerance: Tolerance = 1e-9

    def iterate(self, fitting: Fitting, statistics: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """The next statistics (J, F), and each node's counts (nodes, J)."""
        shares = fitting.e_step(statistics, counts)
        return shares.sum(axis=0), shares[..., 0]

    def default_rounds(self, nodes: int) -> int:
        return 20_000

    def prepare(self, data: Plain, view: View) -> Fitting:
        local = LocalData(
            np.split(data["rows"], np.cumsum(data["sizes"])[:-1]), Settings.of(data), self.prior(data)
        )
        return local.alone()

    def init(self, local: Fitting) -> Iterate:
        given = local.local.settings.start
        statistics = Centre(local).start() if given is None else local.statistics_behind(given)
        return Iterate(statistics, local.first_counts(statistics[:, 0]))

    def absorb(self, local: Fitting, state: Iterate, inbox: Sequence[Message], tick: Tick) -> Iterate:
        if state.settled:
            return state
        statistics, counts = self.iterate(local, state.statistics, state.counts)
        settled = bool(moments.change(statistics, state.statistics) < self.tolerance)
        return Iterate(statistics, counts, state.iterations + 1, settled)

    def report(self, local: Fitting, state: Iterate) -> Report:
        details = (
            {"weights": local.weights(state.statistics, state.counts)} if local.local.local_weights else {}
        )
        estimate = local.estimate(state.statistics).ravel()
        return Report(estimate, state.settled, state.iterations, details=details)
