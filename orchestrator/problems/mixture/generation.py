"""Readings drawn from a known mixture."""

from dataclasses import dataclass

import numpy as np

from node_agent.algorithms.mixture.maths.moments import Gaussians
from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from node_agent.runtime import keyed
from orchestrator.problems.mixture.spec import GroupSpec, MixtureSpec, gaussians_from, weights_from

MOST_NUMBERS = 100_000_000
DEFAULT_SAMPLES = 100


@dataclass(frozen=True)
class Generator:
    components: Gaussians
    groups: list[GroupSpec]
    weights: Floats  # (groups, J)
    samples: Ints  # (groups,) at each node

    @classmethod
    def of(cls, spec: MixtureSpec, problems: list[str]) -> "Generator | None":
        """Without `means`, the thesis's 1-D mixture: means 5, 10, … with variances 1, 4, 1, …."""
        means, covariances = spec.means, spec.covariances
        if means is None:
            size = spec.components if isinstance(spec.components, int) else 2
            means = [5.0 * (place + 1) for place in range(size)]
            covariances = covariances or [4.0 if place % 2 else 1.0 for place in range(size)]
        components = gaussians_from(means, covariances, None, "problem", problems)
        groups, weights = spec.groups or [GroupSpec(weights=[1.0] * max(len(means), 1), share=1.0)], []
        for place, group in enumerate(groups, 1):
            weights.append(weights_from(group.weights, len(means) or 1, f"problem.groups[{place}]", problems))
        if not (
            all(one.nodes and not one.share for one in groups)
            or all(one.share and not one.nodes for one in groups)
        ):
            problems.append("problem.groups: give every group `nodes`, or give every group `share`")
        elif groups[0].share and abs((total := sum(one.share or 0 for one in groups)) - 1) > 0.011:
            problems.append(f"problem.groups: the shares add up to {total:g}, not 1")
        usual = DEFAULT_SAMPLES if spec.samples_per_node is None else spec.samples_per_node
        samples = [usual if group.samples_per_node is None else group.samples_per_node for group in groups]
        if components is None or problems:
            return None
        return cls(components, groups, np.array(weights), np.array(samples))

    def draw(self, seed: int, nodes: int) -> tuple[list[Floats], Gaussians]:
        """Each node's rows, and the truth, with each node's weights (nodes, J)."""
        group_of = self._group_of(nodes)
        weights, samples = self.weights[group_of], self.samples[group_of]
        _, means, covariances = self.components
        if (numbers := int(samples.sum()) * means.shape[1]) > MOST_NUMBERS:
            raise InputError(
                f"problem.samples_per_node: {numbers:,} numbers in all; the limit is {MOST_NUMBERS:,}"
            )
        random = keyed.generator(seed, "mixture")
        rows = random.standard_normal((samples.sum(), means.shape[1]))
        draws, labels = random.random(len(rows)), np.zeros(len(rows), np.int64)
        for bounds in weights.cumsum(axis=1).T[:-1]:
            labels += draws >= np.repeat(bounds, samples)
        for label, (mean, factor) in enumerate(zip(means, np.linalg.cholesky(covariances), strict=True)):
            rows[labels == label] = mean + rows[labels == label] @ factor.T
        return np.split(rows, samples.cumsum()[:-1]), Gaussians(weights, means, covariances)

    def _group_of(self, nodes: int) -> Ints:
        ends = np.cumsum([group.nodes or group.share or 0 for group in self.groups])
        if self.groups[0].nodes and ends[-1] != nodes:
            advice = "use `share` for groups that follow the network's size"
            raise InputError(
                f"problem.groups: they hold {ends[-1]} nodes but the network has {nodes}; {advice}"
            )
        return np.searchsorted(ends * (nodes / ends[-1]), np.arange(nodes) + 0.5)
