"""Distributed EM with several steps at each node."""

from typing import Annotated, ClassVar

from msgspec import Meta

from node_agent.algorithms.mixture.bases.ring_em import RingEM
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.arrays import Floats


class DEMM(RingEM, frozen=True, kw_only=True):
    """Thesis, section 3.3. `dem`, whose holder repeats its E- and M-step before it passes the token on.

    It sends what `dem` does, and likewise repeats a lost token.
    """

    name: ClassVar[str] = "demm"

    steps: Annotated[int, Meta(ge=1, le=1000)] = 5

    def update(self, fitting: Fitting, others: Floats, share: Floats) -> Floats:
        for _ in range(self.steps):
            share = super().update(fitting, others, share)
        return share
