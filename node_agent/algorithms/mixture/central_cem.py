"""Component-wise EM on the pooled rows."""

from typing import ClassVar

from node_agent.algorithms.mixture.bases.central import Central
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.arrays import Floats


class CentralCEM(Central, frozen=True, kw_only=True):
    """Thesis (2.34–2.37). An iteration updates one component at a time, with an E-step before each.

    It sends nothing. The counts add up to the rows only at convergence; the reported weights always sum to 1.
    """

    name: ClassVar[str] = "central-cem"

    def iterate(self, fitting: Fitting, statistics: Floats, counts: Floats) -> tuple[Floats, Floats]:
        statistics, counts = statistics.copy(), counts.copy()
        for component in range(len(statistics)):
            shares = fitting.e_step(statistics, counts)[:, component]
            statistics[component], counts[:, component] = shares.sum(axis=0), shares[:, 0]
        return statistics, counts
