"""From a `CustomProblem` and its `[problem]` table to each trial's data."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Ints, Plain
from node_agent.custom_problem import CustomProblem, SumOfCosts
from node_agent.errors import InputError, in_words
from node_agent.runtime import keyed, wire
from node_agent.runtime.plan import Job
from orchestrator.data.loader import load_readings
from orchestrator.data.spec import TableSpec
from orchestrator.problem import Instance, Problem, Scorer, Setting
from orchestrator.problems.custom.scoring import CustomScorer
from orchestrator.problems.vectors import scoring as vectors

#: So that a Hessian fits in one message.
MAX_UNKNOWNS = 500


class CustomSpec(TableSpec, frozen=True, kw_only=True):
    file: str | None = None  # the plug-in
    target: str | None = None  # a column to put after the others


class AdaptedProblem(Problem):
    definition: ClassVar[type[CustomProblem]]
    default_algorithm = None
    metric_names = ("reference_gap", "msd_db", "disagreement", "loss")

    def __init__(self, spec: CustomSpec, folder: Path, seed: int) -> None:
        if problems := vectors.misplaced_keys(spec, [], ["target"]):
            raise InputError(*problems)
        self._own = self.definition(**{key: getattr(spec, key) for key in self.definition.__struct_fields__})
        if spec.data is not None:
            self.readings = load_readings(spec, folder, [spec.target] if spec.target else [])

    @classmethod
    def path_keys(cls, spec: CustomSpec) -> list[str]:
        return ["data", "file"]

    def draw(self, setting: Setting) -> Instance:
        own, size = self._own, len(setting.node_ids)
        if isinstance(own, SumOfCosts):
            SumOfCosts.loaded[own.name] = type(own)  # another file may have taken the name since
        with _blaming(own):
            data = self._node_data(setting)
            shared = {
                "nodes": size,
                "problem": {
                    "name": own.name,
                    "parameters": msgspec.to_builtins(own),
                    "parts": own.part_names(),
                },
            }
            data = [
                {"columns": self.readings.columns if self.readings else [], **one, **shared} for one in data
            ]
            for node in setting.faults:
                data[node]["rows"] = setting.sensed(node, data[node]["rows"])
            own.check(data)
            wire.encode(data[0])
            if isinstance(own, SumOfCosts):
                emptiest = min(range(size), key=lambda node: np.size(data[node].get("rows", ())))
                for node in dict.fromkeys([0, emptiest]):
                    _check_cost(own, data[node], setting.node_ids[node])
        return CustomInstance(own, data)

    def _node_data(self, setting: Setting) -> list[Plain]:
        size = len(setting.node_ids)
        if self.readings:
            return [{"rows": rows} for rows in vectors.with_relays(self.readings.rows, size)]
        data = self._own.generate(size, keyed.generator(setting.seed, "data"))
        if len(data) != size:
            raise InputError(f"problem: `generate` gave data for {len(data)} nodes, not {size}")
        return [one if isinstance(one, dict) else {"rows": np.asarray(one, float)} for one in data]


def problem_of(definition: type[CustomProblem]) -> type[Problem]:
    """Its `[problem]` table has a table's keys and the definition's own."""
    fields = msgspec.structs.fields(definition)
    if taken := [field.name for field in fields if field.name in ("kind", *CustomSpec.__struct_fields__)]:
        raise InputError(f"{definition.__name__}: `{taken[0]}` is a key of every problem; rename that field")
    own = [(field.name, field.type, _default(field)) for field in fields]
    traits: dict[str, object] = {
        "definition": definition,
        "Spec": msgspec.defstruct("Spec", own, bases=(CustomSpec,), frozen=True, kw_only=True),
    }
    if issubclass(definition, SumOfCosts):
        traits |= {"family": "optimisation", "default_algorithm": "tree-newton"}
    return type(definition.__name__, (AdaptedProblem,), traits)


def _default(field: msgspec.structs.FieldInfo) -> object:
    if field.default_factory is msgspec.NODEFAULT:
        return field.default
    return msgspec.field(default_factory=field.default_factory)


class CustomInstance(Instance):
    def __init__(self, own: CustomProblem, data: list[Plain]) -> None:
        self._own, self._data = own, data
        self._references: dict[bytes, Floats] = {}

    def node_data(self, node: int) -> Plain:
        return self._data[node]

    def pooled_data(self) -> Plain:
        return {"problem": self._data[0]["problem"], "all": self._data}

    def value_counts(self, nodes: int, rounds: int) -> Ints:
        return np.array([sum(map(_numbers_in, _own_parts(one))) for one in self._data])

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        return CustomScorer(self._own, self._data, self._reference)

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        unknowns = len(self._own.start(self._data[0])) if isinstance(self._own, SumOfCosts) else 0
        return vectors.too_many(len(self._data) * unknowns**2)  # each node holds a Hessian

    def _reference(self, nodes: Ints) -> Floats:
        if (key := nodes.tobytes()) not in self._references:
            found = self._own.reference([self._data[node] for node in nodes.tolist()])
            self._references[key] = np.asarray(found, float).ravel()
        return self._references[key]


def _own_parts(data: Plain) -> Sequence[object]:
    return [value for key, value in data.items() if key not in ("nodes", "problem", "columns")]


def _numbers_in(value: object) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(_numbers_in, value.values() if isinstance(value, dict) else value))
    return int(np.size(value)) if isinstance(value, float | int | np.ndarray | np.number) else 0


def _check_cost(cost: SumOfCosts, data: Plain, node: str) -> None:
    start = np.asarray(cost.start(data), float)
    if start.ndim != 1 or not 1 <= len(start) <= MAX_UNKNOWNS:
        raise InputError(f"problem.dimension: expected 1 to {MAX_UNKNOWNS} unknowns, got {start.size}")
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        loss, gradient = cost.loss(start, data), cost.gradient(start, data)
    if np.shape(gradient) != start.shape:
        raise InputError(f"problem: `gradient` must give {len(start)} values, one for each unknown")
    if np.size(loss) != 1:
        raise InputError(f"problem: `loss` must give one number, not {np.size(loss)}; sum over the rows")
    if not np.isfinite(np.append(gradient, loss)).all():
        rows = f", which has {len(data['rows']):,} rows" if "rows" in data else ""
        raise InputError(f"problem: `loss` or `gradient` is not finite at the start, at node {node}{rows}")


@contextmanager
def _blaming(own: CustomProblem) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"problem: {own.name} failed: {in_words(error)}") from error
