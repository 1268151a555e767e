"""How a user describes a problem of their own, in which every node estimates the same vector.

A node's data are a dict of numbers and arrays. With `[problem] data` it holds the node's table under "rows",
with any `target` as the last column. It always has "columns", their names, and "nodes", the network's size.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from node_agent.arrays import Floats, Plain
from node_agent.errors import InputError
from node_agent.minimising import minimum

#: A central difference is most accurate over about the cube root of the rounding error.
DIFFERENCE_STEP = 6e-6


class CustomProblem(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Write `reference`, and `generate` unless the data come from a table. Fields are keys of `[problem]`."""

    name: ClassVar[str]

    def generate(self, nodes: int, random: np.random.Generator) -> Sequence[Plain | Floats]:
        """Each node's data. An array stands for {"rows": array}."""
        raise InputError(f"problem.data: missing, and {self.name} generates no data of its own")

    def part_names(self) -> list[str]:
        """The key under which results hold the estimate, then one for each last entry that stands apart."""
        return ["solution"]

    def check(self, data: Sequence[Plain]) -> None:
        """Raise `InputError` if the nodes' data do not suit this problem."""

    def reference(self, data: Sequence[Plain]) -> ArrayLike:
        """The centralised answer on these nodes' data."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `reference`")

    def score(self, estimate: Floats, reference: Floats, data: Sequence[Plain]) -> Mapping[str, float]:
        """Metrics of one node's estimate, by name. `data` are those of all the nodes that it can reach."""
        return {}


class SumOfCosts(CustomProblem, frozen=True, kw_only=True):
    """Minimise the sum of the nodes' smooth losses. Write `loss` and `gradient`; nodes run them."""

    #: Every loaded subclass, by name. A job can only select among these.
    loaded: ClassVar[dict[str, type["SumOfCosts"]]] = {}

    dimension: int | None = None  # left out: one unknown for each of the table's columns

    def __init_subclass__(cls, **options: object) -> None:
        if "name" in vars(cls):
            SumOfCosts.loaded[cls.name] = cls

    def loss(self, x: Floats, data: Plain) -> float:
        raise NotImplementedError(f"{type(self).__name__} needs a method `loss`")

    def gradient(self, x: Floats, data: Plain) -> Floats:
        raise NotImplementedError(f"{type(self).__name__} needs a method `gradient`")

    def start(self, data: Plain) -> Floats:
        """The first guess, which must be the same at every node."""
        shape = np.shape(data.get("rows", ()))  # generated rows have no names, and a vector is one column
        return np.zeros(self.dimension or len(data["columns"]) or (shape[1] if shape[1:] else min(*shape, 1)))

    def hessian(self, x: Floats, data: Plain) -> Floats:
        """By central differences of the gradient, unless a subclass knows better."""
        steps = np.diag(DIFFERENCE_STEP * np.maximum(np.abs(x), 1.0))
        changes = [
            np.subtract(self.gradient(x + step, data), self.gradient(x - step, data)) for step in steps
        ]
        slopes = np.array(changes) / (2 * steps.diagonal()[:, None])
        return (slopes + slopes.T) / 2

    def gradients(self, data: Sequence[Plain]) -> Callable[[Floats], Floats]:
        """From these nodes' points (nodes, dimension) to their gradients. Override it for speed."""
        return lambda points: np.array([self.gradient(*own) for own in zip(points, data, strict=True)], float)

    def reference(self, data: Sequence[Plain]) -> ArrayLike:
        """SciPy's minimum of the sum."""

        def total(part: Callable[[Floats, Plain], ArrayLike]) -> Callable[[Floats], Floats]:
            return lambda x: np.array([part(x, own) for own in data], float).sum(axis=0)

        def gradient(x: Floats) -> Floats:
            return gradients(np.tile(x, (len(data), 1))).sum(axis=0)

        gradients, start = self.gradients(data), np.asarray(self.start(data[0]), float)
        return minimum(total(self.loss), gradient, total(self.hessian), start)


def named_parts(names: Sequence[str], estimate: Floats) -> Plain:
    """`names` are a problem's `part_names`."""
    values, length = estimate.tolist(), len(estimate) - len(names) + 1
    return {names[0]: values[:length], **dict(zip(names[1:], values[length:], strict=True))}
