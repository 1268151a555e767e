"""Logistic regression, with scikit-learn's objective: the rows' log-loss plus ‖w‖² / (2 C)."""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from node_agent.arrays import Floats, Plain
from node_agent.custom_problem import SumOfCosts
from node_agent.errors import InputError

GENERATED_DIMENSION = 4
MOST_PADDING = 1.5


class Logistic(SumOfCosts, frozen=True, kw_only=True):
    """Rows end in their label. Each node bears an equal share of the penalty, and the intercept has none."""

    name: ClassVar[str] = "logistic"

    penalty: Annotated[float, msgspec.Meta(ge=0)] = 1.0  # 1 / C
    intercept: bool = True
    samples_per_node: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 50  # when generated

    def generate(self, nodes: int, random: np.random.Generator) -> Sequence[Floats]:
        truth = random.standard_normal(self.dimension or GENERATED_DIMENSION)
        features = random.standard_normal((nodes, self.samples_per_node, len(truth)))
        labels = random.random(features.shape[:2]) < _sigmoid(features @ truth)
        return list(np.dstack([features, labels]))

    def part_names(self) -> list[str]:
        return ["coefficients", "intercept"] if self.intercept else ["coefficients"]

    def check(self, data: Sequence[Plain]) -> None:
        if len(data[0]["columns"]) == data[0]["rows"].shape[1]:
            raise InputError("problem.target: missing; name the column of labels")
        labels = np.unique(np.concatenate([own["rows"][:, -1] for own in data])).tolist()
        if len(labels) == 1:
            raise InputError(f"problem.target: every row has the label {labels[0]:g}; it takes two classes")
        if labels not in ([0, 1], [-1, 1]):
            found = ", ".join(f"{label:g}" for label in labels[:6])
            raise InputError(f"problem.target: expected the labels 0 and 1, or -1 and 1, but found {found}")

    def start(self, data: Plain) -> Floats:
        return np.zeros(data["rows"].shape[1] - 1 + self.intercept)

    def loss(self, x: Floats, data: Plain) -> float:
        return float(np.logaddexp(0, -self._signed(data) @ x).sum() + self._ridge(data) @ x**2 / 2)

    def gradient(self, x: Floats, data: Plain) -> Floats:
        signed = self._signed(data)
        return self._ridge(data) * x - _sigmoid(-signed @ x) @ signed

    def hessian(self, x: Floats, data: Plain) -> Floats:
        signed = self._signed(data)
        chances = _sigmoid(signed @ x)
        return (signed.T * (chances * (1 - chances))) @ signed + np.diag(self._ridge(data))

    def gradients(self, data: Sequence[Plain]) -> Callable[[Floats], Floats]:
        """The nodes' rows are cut into blocks of one size, and the last of each is filled with zeros."""
        tables, ridge = [self._signed(own) for own in data], self._ridge(data[0])
        lengths = np.array([len(table) or 1 for table in tables])
        size = min(lengths.max(), int(MOST_PADDING * lengths.mean()))
        counts = -(-lengths // size)
        firsts, owners = np.cumsum(counts) - counts, np.arange(len(data)).repeat(counts)
        rows = np.zeros((len(owners) * size, len(ridge)))
        for first, table in zip(firsts * size, tables, strict=True):
            rows[first : first + len(table)] = table
        blocks, ridges = rows.reshape(len(owners), size, -1).mT.copy(), np.tile(ridge, (len(data), 1))
        is_cut = len(owners) > len(data)

        def at(points: Floats) -> Floats:
            odds = (points[owners] if is_cut else points)[:, None] @ blocks
            np.exp(odds, odds)  # may rightly overflow
            odds += 1.0
            sums = (blocks @ np.reciprocal(odds, odds).mT).reshape(len(owners), -1)
            return ridges * points - (np.add.reduceat(sums, firsts) if is_cut else sums)

        return at

    def reference(self, data: Sequence[Plain]) -> ArrayLike:
        """As one node that holds all these rows, and their shares of the penalty."""
        rows = np.concatenate([own["rows"] for own in data])
        return super().reference([{"rows": rows, "nodes": data[0]["nodes"] / len(data)}])

    def _signed(self, data: Plain) -> Floats:
        """The features, negated where the label is the lower one."""
        signs = np.where(data["rows"][:, -1:] > 0, 1.0, -1.0)
        signed = data["rows"] * signs
        signed[:, -1:] = signs
        return signed if self.intercept else signed[:, :-1]

    def _ridge(self, data: Plain) -> Floats:
        columns = data["rows"].shape[1] - 1
        return np.array([self.penalty / data["nodes"]] * columns + ([0.0] if self.intercept else []))


def _sigmoid(margins: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-margins, 700.0)))
