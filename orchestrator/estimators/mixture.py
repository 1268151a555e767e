"""A Gaussian mixture fitted inside a network, with the face of scikit-learn's."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from node_agent.arrays import Floats, Ints, Plain
from node_agent.errors import InputError
from node_agent.status import Status
from orchestrator.estimators.base import DistributedEstimator, NetworkChoice, Seed
from orchestrator.scenario.in_memory import AlgorithmChoice

# isort: split
from sklearn.base import DensityMixin
from sklearn.mixture import GaussianMixture
from sklearn.utils.validation import check_is_fitted, validate_data


class DistributedGaussianMixture(DensityMixin, DistributedEstimator):  # type: ignore[misc]
    """`n_components` may be "auto". `network` is a kind, a `[network]` table or a networkx graph, and
    `faults` a `[faults]` table. With `mixing="local"`, `weights_` pools the nodes' own."""

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        covariance_type: str = "full",
        n_init: int = 10,
        mixing: str = "shared",
        algorithm: AlgorithmChoice = "tree-em",
        network: NetworkChoice = None,
        faults: Plain | None = None,
        on: str = "sim",
        random_state: Seed = None,
    ) -> None:
        self.n_components, self.covariance_type, self.n_init, self.mixing = (
            n_components,
            covariance_type,
            n_init,
            mixing,
        )
        self.algorithm, self.network, self.faults, self.on, self.random_state = (
            algorithm,
            network,
            faults,
            on,
            random_state,
        )

    def fit(self, X: ArrayLike, y: object = None, nodes: ArrayLike | None = None) -> Self:
        """`nodes` says which node holds each row."""
        if self.covariance_type != "full":
            raise InputError(f'covariance_type: only "full" is supported, not {self.covariance_type!r}')
        rows = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        problem = {
            "kind": "mixture",
            "components": self.n_components,
            "starts": self.n_init,
            "mixing": self.mixing,
        }
        result = self._run(problem, rows, nodes)
        self._keep_costs([result])
        model = result.model
        self.weights_, self.means_, self.covariances_ = model.weights, model.means, model.covariances
        self.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(model.covariances)).swapaxes(1, 2)
        self.precisions_ = self.precisions_cholesky_ @ self.precisions_cholesky_.swapaxes(1, 2)
        self.converged_, self.n_iter_ = result.status == Status.CONVERGED, max(int(result.iterations), 1)
        self.lower_bound_ = result.metrics["log_likelihood"]
        return self

    def fit_predict(self, X: ArrayLike, y: object = None, nodes: ArrayLike | None = None) -> Ints:
        return self.fit(X, nodes=nodes).predict(X)

    def predict(self, X: ArrayLike) -> Ints:
        return self._fitted().predict(self._rows(X))

    def predict_proba(self, X: ArrayLike) -> Floats:
        return self._fitted().predict_proba(self._rows(X))

    def score_samples(self, X: ArrayLike) -> Floats:
        return self._fitted().score_samples(self._rows(X))

    def score(self, X: ArrayLike, y: object = None) -> float:
        return self._fitted().score(self._rows(X))

    def bic(self, X: ArrayLike) -> float:
        return self._fitted().bic(self._rows(X))

    def aic(self, X: ArrayLike) -> float:
        return self._fitted().aic(self._rows(X))

    def sample(self, n_samples: int = 1) -> tuple[Floats, Ints]:
        return self._fitted().sample(n_samples)

    def _rows(self, X: ArrayLike) -> Floats:
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _fitted(self) -> GaussianMixture:
        """scikit-learn's own mixture, with these parameters."""
        check_is_fitted(self)
        mixture = GaussianMixture(len(self.weights_), random_state=self.random_state)
        for name in ("weights_", "means_", "covariances_", "precisions_cholesky_"):
            setattr(mixture, name, getattr(self, name))
        return mixture
