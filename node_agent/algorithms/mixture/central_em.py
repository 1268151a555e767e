"""Plain EM on the pooled rows."""

from typing import ClassVar

from node_agent.algorithms.mixture.bases.central import Central


class CentralEM(Central, frozen=True, kw_only=True):
    """Thesis, section 2.3. Responsibilities r ∝ α N(y | μ, Σ); then μ = a / w, Σ = b / w − μμᵀ, α ∝ w.

    It sends nothing. No iteration lowers the likelihood.
    """

    name: ClassVar[str] = "central-em"
