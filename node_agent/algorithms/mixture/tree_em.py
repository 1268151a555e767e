"""Centralised EM's answer at every node, whatever is lost."""

from typing import ClassVar

from node_agent.algorithms.mixture.bases.tree_fit import TreeFit


class TreeEM(TreeFit, frozen=True, kw_only=True):
    """Ours. One wave an iteration: a mixture goes down the tree, and the sum of all nodes' statistics
    under it comes up. Each node solves for its own weights, and the root accelerates EM (see `climb`).

    A lost message is sent again, and a lost node regrows the tree, so faults cost time but no accuracy.
    """

    name: ClassVar[str] = "tree-em"
