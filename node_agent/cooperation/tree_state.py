"""What a node of the self-healing tree remembers."""

from typing import Any

import msgspec

from node_agent.cooperation.payload import NOTHING, Coverage, Payload

NOBODY = -1


class TreeState(msgspec.Struct):
    memory: Any
    waves: int = 0  # questions seen, over all trees
    wake_at: int = 0
    new_data: bool = False  # since this node's last census answer
    retired: bool = False  # an initialiser that has its result
    wary_until: int = 0  # after a restart, see `TreeNode.speak`

    # The tree. Its name is (epoch, root); a later epoch wins, then the root of lower rank.
    epoch: int = -1
    root: int = 0  # a rank
    depth: int = 0
    parent: int = NOBODY
    children: list[int] = []
    unheard: set[int] = set()  # neighbours that have not yet said who their parent is
    sealed: bool = False  # the children are known
    began_at: int = 0  # the round in which this wave reached the node
    heard_at: dict[int, int] = {}  # for the parent and the children

    # The wave.
    wave: int = 0
    question: Payload | None = None
    settled: bool = False  # the question is final
    stale: bool = False  # settled, but this subtree has new data
    held: Coverage = NOTHING  # of the estimate
    forward: dict[int, Payload] = {}  # by child, or under NOBODY for all
    unasked: set[int] = set()  # children that have not confirmed the question
    answers: dict[int, Payload] = {}
    answered: bool = False
    unconfirmed: Payload | None = None  # the answer, until the parent confirms it

    # What is owed, and when to repeat.
    owes_hello: bool = False
    owes_thanks: set[int] = set()
    owes_receipt: bool = False  # any message that shows the parent this wave will do
    hello_sent: int = 0
    question_at: int = 0
    answer_at: int = 0
