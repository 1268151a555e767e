"""An average's rows as a stream."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from node_agent.runtime import keyed
from orchestrator.problem import Instance, Setting
from orchestrator.problems.average.problem import AverageInstance, AverageSpec
from orchestrator.problems.vectors import scoring as vectors
from orchestrator.streams.model import Lag, Pooled, RowModel


class AverageRows(RowModel):
    def __init__(self, spec: AverageSpec, folder: Path, columns: list[str] | None) -> None:
        if problems := vectors.misplaced_keys(spec, ["dimension"]):
            raise InputError(*problems)
        self.columns = columns or vectors.numbered_columns(spec.dimension)

    def generate(self, setting: Setting, shifts: Floats) -> list[Floats]:
        shape = len(setting.node_ids), len(shifts), len(self.columns)
        return list(keyed.generator(setting.seed, "values").standard_normal(shape) + shifts[:, None])

    def instance(self, tables: list[Floats], setting: Setting) -> Instance:
        return AverageInstance(tables, self.columns, setting)

    def compare(self, algorithm: Algorithm, window: Pooled, nodes: Ints, estimates: Sequence[Floats]) -> Lag:
        exact = window.rows.mean(axis=0)
        gaps = (np.abs(np.array(estimates) - exact) / window.scale).max(axis=1)
        return Lag.of(gaps, self.columns, estimates[0], exact)


MODEL = AverageRows
