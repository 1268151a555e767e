"""Logistic regression, with scikit-learn's objective: the rows' log-loss plus ‖w‖² / (2 C)."""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from node_agent.arrays import Floats, Plain
from node_agent.custom_problem import SumOfCosts
from node_agent.errors import InputError

GENERATED_DIMENSION = 4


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
        from scipy.sparse import block_diag

        signed = block_diag([self._signed(own) for own in data], format="csr")
        transposed, ridge = signed.T.tocsr(), self._ridge(data[0])
        return lambda points: (
            ridge * points - (transposed @ _sigmoid(-(signed @ points.ravel()))).reshape(points.shape)
        )

    def _signed(self, data: Plain) -> Floats:
        """The features, negated where the label is the lower one."""
        features, labels = data["rows"][:, :-1], data["rows"][:, -1:]
        if self.intercept:
            features = np.column_stack([features, np.ones(len(features))])
        return np.where(labels > 0, features, -features)

    def _ridge(self, data: Plain) -> Floats:
        ridge = np.full(len(self.start(data)), self.penalty / data["nodes"])
        ridge[data["rows"].shape[1] - 1 :] = 0
        return ridge


def _sigmoid(margins: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-margins, 700.0)))
