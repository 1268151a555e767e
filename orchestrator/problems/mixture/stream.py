"""A mixture's rows as a stream. The window's exact answer is the fixed point that the estimate leads to."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.selection import Selection
from node_agent.algorithms.mixture.traits import MixtureTraits, traits_of
from node_agent.arrays import Floats, Ints
from node_agent.runtime.streams import Follower
from orchestrator.problem import Instance, Setting
from orchestrator.problems.mixture import matching
from orchestrator.problems.mixture.problem import MixtureInstance, MixtureProblem
from orchestrator.problems.mixture.reference import TOLERANCE, References
from orchestrator.problems.mixture.spec import MixtureSpec
from orchestrator.streams.model import Lag, Pooled, RowModel

#: The fixed point is found to this share of the estimate's distance from it.
PRECISION = 0.01


class MixtureRows(RowModel):
    records = 300
    multimodal = True

    def __init__(self, spec: MixtureSpec, folder: Path, columns: list[str] | None) -> None:
        problem = MixtureProblem(spec, folder, 0, columns)
        self._settings, self._generator = problem.settings, problem.generator
        self.columns, self.default_nodes = problem.settings.columns, problem.default_nodes

    def generate(self, setting: Setting, shifts: Floats) -> list[Floats]:
        """A shift is added to every mean. A group with no samples stays silent."""
        assert self._generator
        generator = replace(self._generator, samples=np.where(self._generator.samples, len(shifts), 0))
        tables = generator.draw(setting.seed, len(setting.node_ids))[0]
        return [rows + shifts[: len(rows), None] for rows in tables]

    def instance(self, tables: list[Floats], setting: Setting) -> Instance:
        return MixtureInstance(References(tables, self._settings), setting, None, False)

    def vet(self, algorithm: Algorithm) -> list[str]:
        if isinstance(algorithm, Follower) or not isinstance(algorithm, MixtureTraits):
            return []
        return [
            "it cannot follow a stream, since it keeps the scale and the start that it found in the first "
            "readings; use tree-em or tree-vb"
        ]

    def compare(self, algorithm: Algorithm, window: Pooled, nodes: Ints, estimates: Sequence[Floats]) -> Lag:
        """Each node's components count, with the network's weights: local ones are pooled by their rows."""
        sizes = np.bincount(window.nodes, minlength=nodes.max() + 1)
        tables = np.split(window.rows[np.argsort(window.nodes, kind="stable")], sizes.cumsum()[:-1])
        references = References([rows for rows in tables if len(rows)], self._settings)
        centre = references.centre(
            references.everyone, traits_of(algorithm).prior(self._settings.beside(tables[0]))
        )
        fitting = centre.fitting
        own = matching.stacked(estimates, fitting.local.features)
        first = np.argsort(own[:, 0, 1])[len(own) // 2]  # during a refit, the mixture that most nodes hold
        order = np.append(first, np.delete(np.arange(len(own)), first))
        pooled = matching.pooled(own[order], sizes[nodes][order], fitting.columns)
        standard = fitting.columns.standard_tables(own)
        selection, tolerance = Selection.of(fitting.statistics_behind(pooled)), 1.0
        gaps, exact = np.full(len(own), 0.1), pooled
        while tolerance > max(10 * PRECISION * gaps.max(), TOLERANCE):
            tolerance = max(PRECISION * min(gaps.max(), 0.1), TOLERANCE)
            exact = fitting.estimate(centre.refined(selection, tolerance))
            gaps = _gaps(standard, *fitting.columns.standard_tables(np.array([pooled, exact])))
        names = [f"{name} {place}" for place in range(1, len(exact) + 1) for name in self.columns]
        rising = np.argsort(exact[:, 1])
        return Lag.of(
            gaps, names, *(moments.from_table(one[rising]).means.ravel() for one in (pooled, exact))
        )


def _gaps(tables: Floats, pooled: Floats, exact: Floats) -> Floats:
    """All in standard units. The `pooled` components stand in the order of the `exact` ones."""
    own = matching.lined_up(tables[..., 1:], pooled[:, 1:])
    return np.maximum(np.abs(own - exact[:, 1:]).max(axis=(-2, -1)), np.abs(pooled - exact)[:, 0].max())


MODEL = MixtureRows
