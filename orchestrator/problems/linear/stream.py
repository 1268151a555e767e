"""A regression's rows as a stream, and its nodes compared by their residuals."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.linear.maths.least_squares import solve
from node_agent.algorithms.linear.samples import design_of
from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from orchestrator.problem import Instance, Setting
from orchestrator.problems.linear import traits
from orchestrator.problems.linear.generated import GeneratedInstance
from orchestrator.problems.linear.problem import LinearSpec, generated, problems_in, sensed
from orchestrator.problems.linear.scoring import coefficient_names
from orchestrator.problems.linear.tables import TableInstance
from orchestrator.problems.vectors import scoring as vectors
from orchestrator.streams.model import Lag, Pooled, RowModel

#: Nodes of a generator are compared on their first samples: this many, within this many values in all.
SAMPLES, SAMPLED_VALUES = 100, 200_000
#: The fit that nodes are held to is on this share of them, those that it suits best.
TRIMMED_SHARE, TRIMMINGS = 2 / 3, 3


class LinearRows(RowModel):
    def __init__(self, spec: LinearSpec, folder: Path, columns: list[str] | None) -> None:
        if problems := problems_in(spec):
            raise InputError(*problems)
        self._spec, self.columns = spec, columns or [*vectors.numbered_columns(spec.dimension), "y"]
        if isinstance(spec.noise_variance, list) and spec.noise_variance:
            self.default_nodes = len(spec.noise_variance)

    @classmethod
    def extra_columns(cls, spec: LinearSpec) -> list[str]:
        return [spec.target] if spec.target else []

    def generate(self, setting: Setting, shifts: Floats) -> list[Floats]:
        """A shift is added to every coefficient."""
        tables = generated(self._spec, setting, faulty=False).first_rows(len(shifts))
        for rows in tables:
            rows[:, -1] += shifts * rows[:, :-1].sum(axis=1)
        return tables

    def sensed(self, setting: Setting, node: int, rows: Floats) -> Floats:
        return sensed(setting, node, rows)

    def instance(self, tables: list[Floats], setting: Setting) -> Instance:
        return TableInstance(tables, self.columns[:-1], self._spec.intercept)

    def compare(self, algorithm: Algorithm, window: Pooled, nodes: Ints, estimates: Sequence[Floats]) -> Lag:
        """A slope counts times its column's deviation, and an intercept by the prediction at the means."""
        design, scale = design_of(window.rows, self._spec.intercept), window.scale
        if forgetting := traits.forgetting(algorithm):
            design = design * (forgetting ** (_ages(window.nodes) / 2))[:, None]
        exact = solve(design)[0]
        errors = np.array(estimates) - exact
        if self._spec.intercept:
            errors[:, -1] += errors[:, :-1] @ window.rows[:, :-1].mean(axis=0)
        errors[:, : len(scale) - 1] *= scale[:-1]
        names = coefficient_names(self.columns[:-1], self._spec.intercept)
        return Lag.of(np.abs(errors).max(axis=1) / scale[-1], names, estimates[0], exact)

    def tables_of(self, instance: Instance, nodes: int) -> list[Floats]:
        if not isinstance(instance, GeneratedInstance):
            return super().tables_of(instance, nodes)
        count = min(SAMPLES, SAMPLED_VALUES // (nodes * len(self.columns)))
        return instance.first_rows(count) if count > 2 * len(self.columns) else []

    def compared(self, tables: list[Floats]) -> tuple[list[Floats], list[str]]:
        counts = np.array([len(rows) for rows in tables])
        design, starts = design_of(np.concatenate(tables), self._spec.intercept), np.cumsum(counts) - counts
        if len(design) < 10 * design.shape[1]:
            return [rows[:, :0] for rows in tables], []
        kept = np.ones(len(tables), bool)
        for _ in range(TRIMMINGS + 1):
            rows = design[np.repeat(kept, counts)]
            residuals = design[:, -1] - design[:, :-1] @ solve((rows.T @ rows)[:-1])[0]
            squares = np.add.reduceat(residuals**2, starts) / counts
            kept = squares <= np.quantile(squares, TRIMMED_SHARE)
        exact = np.abs(residuals) < 1e-6 * np.abs(design[:, -1]).mean()
        return np.split(np.where(exact, 0.0, residuals)[:, None], starts[1:]), self.columns[-1:]


def _ages(nodes: Ints) -> Floats:
    """For each row, how many later ones its node has."""
    order, ages = np.argsort(nodes, kind="stable"), np.empty(len(nodes))
    ages[order] = nodes[order].searchsorted(nodes[order], "right") - np.arange(len(nodes)) - 1
    return ages


MODEL = LinearRows
