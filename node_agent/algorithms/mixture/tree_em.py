"""Centralised EM's answer at every node, whatever is lost."""

from typing import ClassVar

from node_agent.algorithms.mixture.bases.tree_stream import TreeStream


class TreeEM(TreeStream, frozen=True, kw_only=True):
    """Ours. The root searches on a summary of the rows. Then each wave is one E-step: a mixture goes down the
    tree, and all nodes' sufficient statistics under it come up. Each node solves for any local weights, and
    the root takes a Newton step towards EM's fixed point (see `refinement`).

    It sends the summary once, and then changes of the mixture and of the statistics. A lost message is sent
    again, and the tree mends itself round a lost node, so faults cost time but no accuracy.
    """

    name: ClassVar[str] = "tree-em"
