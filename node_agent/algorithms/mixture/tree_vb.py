"""Centralised variational Bayes's answer at every node, whatever is lost."""

from typing import ClassVar

from node_agent.algorithms.mixture.bases.tree_stream import TreeStream
from node_agent.algorithms.mixture.maths.local_data import Concentration, Settings
from node_agent.arrays import Plain


class TreeVB(TreeStream, frozen=True, kw_only=True):
    """Ours. `tree-em` with the updates of `inference.Variational`, and the free energy as its safeguard.

    It sends the same messages, and likewise repeats any that is lost.
    """

    name: ClassVar[str] = "tree-vb"

    concentration: Concentration | None = None

    def prior(self, data: Plain) -> float | None:
        return Settings.of(data).concentration(self.concentration)
