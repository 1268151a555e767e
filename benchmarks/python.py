"""The estimators beside scikit-learn's, and gradient tracking beside tvopt's.

Times are CPU seconds, the best of three turns. Consensor's are of the whole call, with its network, scoring
and accounts of bytes. tvopt runs Aug-DGM, its gradient tracking, on the same links and loss, with a
vectorised logistic cost, since its own fails under NumPy 2.4. It has no sleep, and under
loss it makes no claim to reach the minimum.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.datasets import make_blobs, make_regression
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture
from tvopt import costs, distributed_solvers, networks, sets

import consensor

ROWS_PER_NODE, DIMENSION, LOSS = 50, 4, 0.2


def seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        began = time.process_time()
        action()
        times.append(time.process_time() - began)
    return min(times)


def estimators() -> None:
    print("| Estimator | Rows × columns | `fit`, seconds | Speed beside scikit-learn |\n|---|---|---|---|")
    for rows, columns, components in [(2500, 2, 3), (25_000, 2, 3), (25_000, 8, 5), (250_000, 3, 4)]:
        points = make_blobs(rows, columns, centers=components, cluster_std=2.0, random_state=rows + columns)[
            0
        ]
        ours = consensor.DistributedGaussianMixture(components, random_state=0)
        own = seconds(partial(ours.fit, points, nodes=np.arange(rows) % 20))
        peer = seconds(partial(GaussianMixture(components, n_init=10, random_state=0).fit, points))
        print(
            f"| Mixture of {components} | {rows:,} × {columns} | {own:.2f} | {peer / own:.1f}× |", flush=True
        )
    for rows in (2500, 250_000):
        table = make_regression(rows, 10, noise=1.0, random_state=0)
        own = seconds(
            partial(consensor.DistributedLinearRegression().fit, *table, nodes=np.arange(rows) % 20)
        )
        peer = seconds(partial(LinearRegression().fit, *table))
        print(f"| Regression | {rows:,} × 10 | {own:.2f} | {peer / own:.2f}× |")


class VectorisedLogistic(costs.Cost):
    def __init__(self, features: np.ndarray, labels: np.ndarray, weight: float) -> None:
        super().__init__(sets.R(features.shape[1] + 1, 1))
        self.smooth, self._weight = 1, weight
        self._signed = np.column_stack([np.ones(len(labels)), features]) * (2 * labels - 1)[:, None]

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self._weight * x - self._signed.T @ (1 / (1 + np.exp(self._signed @ x)))


def tracking() -> None:
    print("\n| Nodes | `gradient-tracking`, node-rounds a second | Beside tvopt |")
    print("|---|---|---|")
    for nodes in (20, 50, 100, 1000):
        random = np.random.default_rng(nodes)
        features = random.standard_normal((nodes, ROWS_PER_NODE, DIMENSION))
        labels = (random.logistic(size=features.shape[:2]) < features.sum(axis=2)) * 1.0
        scenario = {
            "rounds": 2000,
            "problem": {"kind": "logistic", "target": "y"},
            "faults": {"link_loss": LOSS, "sleep": 0.2},
        }
        data = dict(enumerate(np.dstack([features, labels])))
        run = partial(consensor.run, scenario, data=data, algorithms=["gradient-tracking"])
        result = run()
        speed = nodes * result[0].rounds / seconds(run)
        adjacency = np.zeros((nodes, nodes))
        adjacency[tuple(np.transpose(result.network.links))] = 1
        cost = costs.SeparableCost(
            [VectorisedLogistic(*own, 1 / nodes) for own in zip(features, labels, strict=True)]
        )
        problem, rounds = (
            {"f": cost, "network": networks.LossyNetwork(adjacency + adjacency.T, LOSS)},
            max(2000 // nodes, 5),
        )
        peer = nodes * rounds / seconds(partial(distributed_solvers.aug_dgm, problem, 0.01, num_iter=rounds))
        print(f"| {nodes:,} | {speed:,.0f} | {speed / peer:.1f}× |", flush=True)


if __name__ == "__main__":
    estimators()
    tracking()
