"""One node's cost, as its data name it."""

from typing import NamedTuple

import msgspec

from node_agent.algorithms.optimisation.maths.logistic import Logistic
from node_agent.arrays import Plain
from node_agent.custom_problem import SumOfCosts
from node_agent.errors import InputError
from node_agent.network.topology import View


class LocalCost(NamedTuple):
    cost: SumOfCosts
    data: Plain
    view: View


def cost_of(data: Plain) -> SumOfCosts:
    name = data["problem"]["name"]
    if (kind := ({Logistic.name: Logistic} | SumOfCosts.loaded).get(name)) is None:
        raise InputError(f"it has no problem {name!r}; start it with --plugin FILE")
    return msgspec.convert(data["problem"]["parameters"], kind)
