"""The `[problem]` keys of a mixture, and the Gaussians that they spell."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from node_agent.algorithms.mixture.maths.moments import Gaussians, diagonal, outer
from node_agent.arrays import Floats
from orchestrator.common.section import Count, Positive, Section
from orchestrator.data.spec import TableSpec

MOST_COMPONENTS = 100
MOST_COLUMNS = 128
#: Larger readings would have variances that count as divergence.
LARGEST_VALUE = 1e14

Means = list[float | list[float]]
#: For each component one variance, a variance for each column, or a matrix.
Covariances = list[float | list[float | list[float]]]
Rows = Annotated[int, Meta(ge=0, le=10**9)]


class StartSpec(Section, frozen=True):
    means: Means
    covariances: Covariances
    weights: list[Positive] | None = None


class GroupSpec(Section, frozen=True):
    weights: list[Annotated[float, Meta(ge=0)]]
    nodes: Count | None = None
    share: Annotated[float, Meta(gt=0, le=1)] | None = None  # of the network, in the place of `nodes`
    samples_per_node: Rows | None = None


class MixtureSpec(TableSpec, frozen=True, kw_only=True):
    components: Annotated[int, Meta(ge=1, le=MOST_COMPONENTS)] | Literal["auto"] | None = None
    mixing: Literal["local", "shared"] = "local"
    start: StartSpec | None = None
    starts: Annotated[int, Meta(ge=1, le=200)] = 10
    rates: bool = False  # work out each algorithm's rate of convergence
    # A generated problem's:
    means: Means | None = None
    covariances: Covariances | None = None
    samples_per_node: Rows | None = None
    groups: list[GroupSpec] | None = None


def gaussians_from(
    means: Means,
    covariances: Covariances | None,
    weights: list[float] | None,
    where: str,
    problems: list[str],
) -> Gaussians | None:
    """Equal weights and unit variances unless given; or None, with what is wrong added to `problems`."""
    centres, known = [np.atleast_1d(mean) for mean in means], len(problems)
    sizes = {len(centre) for centre in centres}
    if not (len(sizes) == 1 and len(centres) <= MOST_COMPONENTS and 1 <= min(sizes) <= MOST_COLUMNS):
        limits = f"1 to {MOST_COMPONENTS} means, all with the same number of columns, at most {MOST_COLUMNS}"
        problems.append(f"{where}.means: expected {limits}")
        return None
    if np.abs(centres).max() > LARGEST_VALUE:
        problems.append(f"{where}.means: values beyond ±{LARGEST_VALUE:g} are not supported")
    given = [1.0] * len(centres) if covariances is None else covariances
    if len(given) != len(centres):
        problems.append(f"{where}.covariances: {len(given)} given for {len(centres)} means")
    matrices = [
        _matrix(one, len(centres[0]), f"{where}.covariances[{place}]", problems)
        for place, one in enumerate(given, 1)
    ]
    shares = weights_from([1.0] * len(centres) if weights is None else weights, len(centres), where, problems)
    return Gaussians(shares, np.array(centres, float), np.array(matrices)) if len(problems) == known else None


def weights_from(weights: list[float], components: int, where: str, problems: list[str]) -> Floats:
    """Scaled to sum to one."""
    if len(weights) != components:
        problems.append(f"{where}.weights: {len(weights)} given for {components} components")
    elif not 0 < sum(weights) < np.inf:
        problems.append(f"{where}.weights: their sum must be positive and finite")
    return np.array(weights) / (sum(weights) or 1)


def _matrix(given: float | list[float | list[float]], side: int, where: str, problems: list[str]) -> Floats:
    rows = given if isinstance(given, list) else [given] * side
    if len(rows) != side or {np.shape(row) for row in rows} not in ({()}, {(side,)}):
        problems.append(f"{where}: expected a variance, {side} variances, or a {side} by {side} matrix")
        return np.eye(side)
    matrix = np.array(rows, float) if np.ndim(rows[0]) else np.diag(np.array(rows, float))
    variances = diagonal(matrix)
    if not ((variances > 0) & (variances < LARGEST_VALUE**2)).all():
        problems.append(f"{where}: variances must be above 0 and below {LARGEST_VALUE**2:g}")
    elif not np.allclose(correlation := matrix / outer(np.sqrt(variances)), correlation.T, atol=1e-6):
        problems.append(f"{where}: the matrix is not symmetric")
    elif not np.linalg.eigvalsh(correlation)[0] > 1e-12:
        problems.append(f"{where}: the matrix is not positive definite")
    return matrix
