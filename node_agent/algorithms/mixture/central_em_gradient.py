"""The projected gradient form of EM on the pooled rows."""

from typing import Annotated, ClassVar

from msgspec import Meta

from node_agent.algorithms.mixture.bases.central import Central
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.arrays import Floats


class CentralEMGradient(Central, frozen=True, kw_only=True):
    """Thesis (4.35–4.43). θ += a P ∇L, which for a = 1 is EM with the covariance taken about the old mean.

    It sends nothing.
    """

    name: ClassVar[str] = "central-em-gradient"

    step_size: Annotated[float, Meta(gt=0, le=1)] = 1.0

    def iterate(self, fitting: Fitting, statistics: Floats, counts: Floats) -> tuple[Floats, Floats]:
        shares = fitting.e_step(statistics, counts)
        old = fitting.inference.gaussians(statistics)
        step = self.step_size * moments.gradient_step(old, shares.sum(axis=0))
        weights, means, covariances = moments.from_table(moments.to_table(old) + step)
        counts = counts + self.step_size * (shares[..., 0] - counts)
        return moments.statistics_of(weights * fitting.columns.count, means, covariances), counts
