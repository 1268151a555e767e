"""What every mixture algorithm keeps beside its state: some nodes' rows, ready for an E-step."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Meta

from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.inference import Likelihood, Variational
from node_agent.algorithms.mixture.maths.local_weights import profiled_e_step
from node_agent.algorithms.mixture.maths.moments import Components
from node_agent.algorithms.mixture.maths.rows import Rows
from node_agent.arrays import Floats, Plain, convert
from node_agent.network.topology import View

Tolerance = Annotated[float, Meta(gt=0, lt=1)]
Concentration = Annotated[float, Meta(ge=1e-6, le=1e6)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What all nodes' data have in common, beside their own `rows`."""

    columns: list[str]
    components: int | Literal["auto"]
    mixing: Literal["local", "shared"]
    n_init: int = msgspec.field(name="starts")
    start: Floats | None  # a table in the data's units

    @classmethod
    def of(cls, data: Plain) -> "Settings":
        return convert(data, cls)

    def beside(self, rows: Floats) -> Plain:
        """A node's data."""
        return {
            "rows": rows,
            **dict(zip(self.__struct_encode_fields__, msgspec.structs.astuple(self), strict=True)),
        }

    @property
    def size(self) -> int | None:
        """The number of components, unless it is to be chosen."""
        return None if self.components == "auto" else self.components

    def concentration(self, given: float | None) -> float:
        """1 / J as in scikit-learn; but 1 for local weights, which below ½ can have several optima."""
        return given or (1 / self.size if self.size and self.mixing == "shared" else 1.0)


class LocalData:
    """`prior` is the Dirichlet concentration under variational Bayes, and None under EM."""

    view: View

    def __init__(self, tables: Sequence[Floats], settings: Settings, prior: float | None = None) -> None:
        self.tables, self.settings, self.prior = tables, settings, prior
        self.dimension: int = tables[0].shape[1]
        self.features = moments.feature_count(self.dimension)
        self.local_weights = settings.mixing == "local"
        self._fitting: Fitting | None = None

    @classmethod
    def of_nodes(cls, data: Sequence[Plain], view: View, prior: float | None = None) -> Self:
        local = cls([one["rows"] for one in data], Settings.of(data[0]), prior)
        local.view = view
        return local

    @cached_property
    def columns(self) -> ColumnSummary:
        return ColumnSummary.merged(map(ColumnSummary.of, self.tables))

    def alone(self) -> "Fitting":
        """The rows in the standard units of their own column summary."""
        return self.under(self.columns.values)

    def under(self, columns: Floats) -> "Fitting":
        """The rows in the standard units of this column summary, or of one for each node."""
        held = self._fitting
        if held is None or not (
            columns is held.columns.values or np.array_equal(columns, held.columns.values)
        ):
            held = self._fitting = Fitting(self, ColumnSummary(columns))
        return held


class Expectation(NamedTuple):
    """What an E-step gives at each node."""

    statistics: Floats  # (nodes, J, F)
    objectives: Floats  # without the `shared_cost`
    counts: Floats  # (nodes, J)


class Fitting:
    """Statistics are in the column summary's standard units."""

    def __init__(self, local: LocalData, columns: ColumnSummary) -> None:
        self.local, self.columns, prior = local, columns, local.prior
        choosing = local.settings.size is None
        self.inference = (
            Likelihood(columns, choosing) if prior is None else Variational(columns, prior, choosing)
        )

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.local.tables, self.columns.centre, self.columns.scale)

    def statistics_behind(self, estimate: Floats) -> Floats:
        """The statistics whose mixture is this table in the data's units."""
        return self.inference.statistics(self.columns.to_standard(moments.from_table(estimate)))

    def weights(self, statistics: Floats, counts: Floats) -> Floats:
        """Each node's weights: from its own `counts` if weights are local and it has rows."""
        own = counts.any(axis=-1, keepdims=True) & self.local.local_weights
        return self.inference.weights(np.where(own, counts, statistics[..., 0]))

    def estimate(self, statistics: Floats, counts: Floats | None = None) -> Floats:
        """The M-step, as a table in the data's units."""
        gaussians = self.inference.gaussians(statistics)
        if counts is not None:
            gaussians = gaussians._replace(weights=self.weights(statistics, counts))
        return moments.to_table(self.columns.to_data_units(gaussians))

    def table(self, point: Components) -> Floats:
        """A mixture as a table in the data's units."""
        scaled = point.whitening.back[:, 1:] * self.columns.scale[:, None]
        means, roots = self.columns.centre + scaled[..., 0], scaled[..., 1:]
        return moments.to_table(
            moments.Gaussians(self.inference.weights(point.counts), means, roots @ roots.mT)
        )

    def e_step(self, statistics: Floats, counts: Floats) -> Floats:
        """Each node's sufficient statistics (nodes, J, F), where `counts` (nodes, J) set local weights."""
        if not self.local.local_weights:
            counts = np.broadcast_to(statistics[..., 0], counts.shape)
        log_weights = self.inference.log_weights(counts)
        coefficients = self.inference.coefficients(self.inference.point(statistics))
        return self.rows.expect(moments.weighted(coefficients, log_weights))[0]

    def evaluate(self, point: Components, guess: Floats | None = None, error: float = 1e-12) -> Expectation:
        """An E-step in which each node first solves for any local weights, from a `guess` at its counts."""
        inference = self.inference
        coefficients = inference.coefficients(point)
        if not self.local.local_weights:
            coefficients[:, 0] += inference.log_weights(point.counts)
            statistics, objectives = self.rows.expect_together(coefficients)
            return Expectation(statistics, objectives, statistics[..., 0])
        counts = self.first_counts(point.counts) if guess is None else guess
        return Expectation(*profiled_e_step(self.rows, inference, coefficients, counts, error))

    def shared_cost(self, statistics: Floats) -> float:
        return float(self.inference.shared_cost(statistics, self.local.local_weights))

    def score(self, statistics: Floats) -> tuple[float, Floats]:
        """A mixture's objective for each row, and each node's counts under it."""
        _, objectives, counts = self.evaluate(self.inference.point(statistics))
        return float((objectives.sum() - self.shared_cost(statistics)) / self.columns.count), counts

    def first_counts(self, counts: Floats) -> Floats:
        """Each node's counts if all had the weights of the whole network's `counts`."""
        return self.rows.counts[:, None] * counts / self.columns.count
