"""Distributed EM round a ring."""

from typing import ClassVar

from node_agent.algorithms.mixture.bases.ring_em import RingEM


class DEM(RingEM, frozen=True, kw_only=True):
    """Thesis (3.20–3.24). The token's holder does one E-step and swaps its old statistics for the new.

    It sends the network's statistics to the next node, again and again until that node acknowledges
    them. Loss only slows it; a dead node stops it.
    """

    name: ClassVar[str] = "dem"
