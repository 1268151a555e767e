"""Distributed component-wise EM round a ring."""

from typing import ClassVar

from node_agent.algorithms.mixture.bases.ring_em import RingEM
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.arrays import Floats


class DCEM(RingEM, frozen=True, kw_only=True):
    """Thesis (3.28–3.38). `dem`, whose holder swaps one component's share at a time, with an E-step
    before each. A component's parameters come from the token: the thesis's local ratios (3.32–3.33)
    would forget the network.

    It sends what `dem` does, and likewise repeats a lost token.
    """

    name: ClassVar[str] = "dcem"

    def update(self, fitting: Fitting, others: Floats, share: Floats) -> Floats:
        share = share.copy()
        for component in range(len(share)):
            share[component] = super().update(fitting, others, share)[component]
        return share
