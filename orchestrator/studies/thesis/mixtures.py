"""The thesis's mixtures, and how far a node's fit is from them.

The thesis gives no covariances in two dimensions and no starts. Ours are round, and each trial starts
from the true means moved at random by one standard deviation, with twice the true variances.
"""

from dataclasses import dataclass

import numpy as np

from node_agent.arrays import Floats, Plain
from node_agent.runtime import keyed
from orchestrator.studies.runs import Outcome

#: An estimated mean this near the true one is "close": a third of the least standard deviation.
CLOSE = 0.02
#: A gap to the centralised answer that counts as none.
EXACT = 1e-6
RADIO_RANGE = 1.5
THESIS_NODES = 100


@dataclass(frozen=True)
class TrueMixture:
    means: list[list[float]]
    variances: list[float]
    groups: list[tuple[float, list[float]]]  # a share of the nodes, and their weights

    def problem(self, seed: int, rows: int = 100) -> Plain:
        variances = np.array(self.variances)
        moves = keyed.generator(seed, "start").standard_normal(np.shape(self.means))
        return {
            "kind": "mixture",
            "means": self.means,
            "covariances": self.variances,
            "samples_per_node": rows,
            "groups": [{"share": share, "weights": weights} for share, weights in self.groups],
            "start": {
                "means": self.means + np.sqrt(variances)[:, None] * moves,
                "covariances": 2 * variances,
            },
        }

    def matched(self, estimate: Plain) -> tuple[Floats, Floats]:
        """The means (J, d) and covariances (J, d, d), in the order of the true components."""
        from scipy.optimize import linear_sum_assignment

        means, covariances = np.array(estimate["means"]), np.array(estimate["covariances"])
        order = linear_sum_assignment(((np.array(self.means)[:, None] - means) ** 2).sum(axis=-1))[1]
        return means[order], covariances[order]

    def by_node(self, outcome: Outcome) -> tuple[Floats, Floats]:
        """As `matched`, with a leading axis of nodes."""
        means, covariances = zip(*map(self.matched, outcome.result.node_estimates.values()), strict=True)
        return np.array(means), np.array(covariances)

    def worst_mean(self, outcome: Outcome) -> float:
        """The largest error in any coordinate of any node's means."""
        return float(np.abs(self.by_node(outcome)[0] - self.means).max())


_MIDDLE, _LAST = [0.1, 0.4, 0.3, 0.1, 0.1], [0.1, 0.1, 0.1, 0.4, 0.3]
SEPARATED = TrueMixture(
    [[0.2, 0.7], [0.7, 0.2], [0.3, 0.3], [0.5, 0.5], [0.8, 0.8]],
    [0.07**2] * 5,
    [(0.4, [0.6, 0.1, 0.1, 0.1, 0.1]), (0.3, _MIDDLE), (0.3, _LAST)],
)
OVERLAPPING = TrueMixture(
    [[0.2, 0.6], [0.6, 0.2], [0.3, 0.3], [0.5, 0.5], [0.7, 0.7]],
    [0.075**2] * 5,
    [(0.3, [0.8, 0.05, 0.05, 0.05, 0.05]), (0.4, _MIDDLE), (0.3, _LAST)],
)
LINE = TrueMixture([[5.0], [10.0]], [1.0, 4.0], [(0.5, [0.6, 0.4]), (0.5, [0.3, 0.7])])
PLANE = TrueMixture(
    [[0.7, 0.7], [0.5, 0.5], [0.3, 0.3]],
    [0.06**2] * 3,
    [(0.4, [0.6, 0.2, 0.2]), (0.3, [0.15, 0.7, 0.15]), (0.3, [0.2, 0.2, 0.6])],
)


def field(nodes: int, radio_range: float = RADIO_RANGE) -> Plain:
    """The thesis's 10 m square, shrunk for fewer nodes than its own so that they stay connected."""
    side = 10 * min(nodes / THESIS_NODES, 1) ** 0.5
    return {"nodes": nodes, "side": side, "radio_range": radio_range, "allow_disconnected": not radio_range}


def asynchronous(chance: float) -> Plain:
    """The faults of the thesis's p = q = `chance`."""
    return dict.fromkeys(("link_loss", "idle"), round(1 - chance, 9))
