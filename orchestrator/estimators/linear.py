"""Least squares solved inside a network, with the face of scikit-learn's."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from node_agent.arrays import Floats, Plain
from node_agent.errors import InputError
from orchestrator.core.results import AlgorithmResult
from orchestrator.estimators.base import DistributedEstimator, NetworkChoice, Seed
from orchestrator.scenario.in_memory import AlgorithmChoice

# isort: split
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data


class DistributedLinearRegression(MultiOutputMixin, RegressorMixin, DistributedEstimator):  # type: ignore[misc]
    """`network` is a kind, a `[network]` table or a networkx graph, and `faults` a `[faults]` table.
    `random_state` decides those, and never the exact answer. Each column of `y` takes a run of its own."""

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        algorithm: AlgorithmChoice = "tree-ls",
        network: NetworkChoice = None,
        faults: Plain | None = None,
        on: str = "sim",
        random_state: Seed = 0,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.algorithm, self.network, self.faults, self.on, self.random_state = (
            algorithm,
            network,
            faults,
            on,
            random_state,
        )

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        nodes: ArrayLike | None = None,
    ) -> Self:
        """`nodes` says which node holds each row."""
        features, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True, multi_output=True)
        scales = None if sample_weight is None else np.sqrt(_weights(sample_weight, len(features)))[:, None]
        results = [
            self._solve(features, target, scales, nodes) for target in targets.reshape(len(targets), -1).T
        ]
        self._keep_costs(results)
        fits = np.array(
            [np.append(one.estimate["coefficients"], one.estimate.get("intercept", [])) for one in results]
        )
        fits = fits[0] if targets.ndim == 1 else fits
        self.coef_ = fits[..., : features.shape[1]]
        self.intercept_ = fits.T[-1] if self.fit_intercept else 0.0
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_.T + self.intercept_

    def _solve(
        self, features: Floats, target: Floats, scales: Floats | None, nodes: ArrayLike | None
    ) -> AlgorithmResult:
        """A weight scales a whole row, so with weights the intercept is an ordinary column."""
        as_column = scales is not None and self.fit_intercept
        rows = np.column_stack([features, np.ones(len(target)), target] if as_column else [features, target])
        *columns, last = (f"x{index + 1}" for index in range(rows.shape[1]))
        problem = {
            "kind": "linear",
            "columns": columns,
            "target": last,
            "intercept": bool(self.fit_intercept) and not as_column,
        }
        return self._run(problem, rows if scales is None else rows * scales, nodes)


def _weights(given: ArrayLike, rows: int) -> Floats:
    weights = (
        np.full(rows, given, float)
        if np.isscalar(given)
        else check_array(given, ensure_2d=False, dtype=np.float64)
    )
    if weights.shape != (rows,):
        raise InputError(f"sample_weight: expected one for each of {rows:,} rows, got shape {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight: weights cannot be negative, and cannot all be zero")
    return weights
