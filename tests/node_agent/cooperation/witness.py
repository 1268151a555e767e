"""A tree algorithm of several waves that asserts what the tree promises its algorithms."""

import numpy as np

from node_agent.algorithm import Report
from node_agent.cooperation.tree import Payload, TreeAlgorithm


class Witness(TreeAlgorithm):
    """The mean. An answer also counts how often each node is in it; a broadcast is for one child alone."""

    name, problem = "witness", "average"

    waves: int = 4
    padding: int = 200  # bytes

    def remember(self, local):
        return {"mean": np.empty(0), "step": 0, "children": [], "members": np.empty(0), "first_waves": 0}

    def convergecast(self, local, memory, broadcast, answers, tick):
        if broadcast is None:
            memory.update(step=0, children=list(answers), first_waves=memory["first_waves"] + 1)
        assert list(answers) == memory["children"]
        assert all(answer.tags == (memory["step"],) for answer in answers.values())
        rows = local.data["rows"]
        own = np.concatenate([np.arange(local.view.size) == local.view.node, [len(rows)], rows.sum(axis=0)])
        total = sum((answer.values for answer in answers.values()), own)
        return Payload(total, (memory["step"],), packed=bytes(self.padding))

    def decide(self, local, memory, broadcast, total):
        members, (count, *sums) = np.split(total.values, [local.view.size])
        if broadcast is None:
            memory["members"] = members
        assert members.max() == 1
        assert (members == memory["members"]).all()
        assert (total.coverage.members, total.coverage.rows) == (members.sum(), count)
        step = memory["step"] + 1
        return Payload(np.array(sums) / count, (step, local.view.node), final=step == self.waves)

    def descend(self, local, memory, broadcast, children):
        assert broadcast.tags == (memory["step"] + 1, local.view.node)
        assert list(children) == memory["children"]
        memory.update(step=broadcast.tags[0], mean=broadcast.values)
        padding = bytes(self.padding)
        return {child: Payload(memory["mean"], (memory["step"], child), packed=padding) for child in children}

    def estimate(self, local, memory):
        return Report(memory["mean"], details={"first_waves": memory["first_waves"]})

    def row_count(self, local, memory):
        return len(local.data["rows"])
