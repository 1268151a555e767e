"""The problem and the algorithms that a scenario names: built in, installed, in a plug-in or in memory."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from node_agent import registry
from node_agent.algorithm import Algorithm
from node_agent.arrays import Plain
from node_agent.plugins import load_plugin
from orchestrator import problem_registry
from orchestrator.common.section import convert, suggest
from orchestrator.problem import Problem
from orchestrator.scenario.schema import EntrySpec, Expectations


@dataclass(frozen=True)
class Entry:
    """One of a scenario's algorithms."""

    label: str
    algorithm: Algorithm
    rounds: int | None
    expect: Expectations
    plugin: Path | None


@dataclass(frozen=True)
class ChosenProblem:
    kind: str
    problem_class: type[Problem]
    spec: msgspec.Struct | None  # None if its table is wrong
    plugin: Path | None

    @property
    def family(self) -> str:
        return self.problem_class.family or self.kind


class Selector:
    """`classes` were given in memory, and come first. What is wrong is added to `found`."""

    def __init__(self, folder: Path, classes: Sequence[type], found: list[str]) -> None:
        self._folder, self._classes, self._found = folder, classes, found

    def problem(self, table: object) -> ChosenProblem | None:
        if not isinstance(table, dict):
            return None
        keys, file = dict(table), table.get("file")
        kind = str(keys.pop("kind", ""))
        plugin = self._folder / file if isinstance(file, str) and file.endswith(".py") else None
        candidates = [*self._classes, *(vars(load_plugin(plugin).module).values() if plugin else ())]
        if (problem_class := problem_registry.select(kind, candidates)) is None:
            problem_class = problem_registry.select(kind := kind.lower())
        if problem_class is None:
            cause = f"unknown value {table['kind']!r}" if kind else "missing"
            advice = (
                f"{file} defines no problem of that name"
                if plugin
                else suggest(kind, problem_registry.kinds())
            )
            self._found.append(f"problem.kind: {cause}; {advice}")
            return None
        spec = convert(keys, problem_class.Spec, "problem", self._found)
        return ChosenProblem(
            kind, problem_class, spec, plugin or _installed_file(problem_class, kind, candidates)
        )

    def default_algorithms(self, problem: ChosenProblem | None) -> list[Plain]:
        if problem is None:
            return []
        if problem.problem_class.default_algorithm:
            return [{"name": problem.problem_class.default_algorithm}]
        names = [name for name, one in self._known(problem.plugin).items() if one.problem == problem.family]
        if not names:
            self._found.append(f"algorithms: missing, and no algorithm has `problem = {problem.family!r}`")
        return [{"name": name} for name in names[:1]]

    def entries(self, tables: object, problem: ChosenProblem | None) -> list[Entry]:
        tables = tables or self.default_algorithms(problem)
        entries: list[Entry] = []
        for index, table in enumerate(tables if isinstance(tables, list) else [], 1):
            where = f"algorithms[{index}]"
            if isinstance(table, dict) and (entry := self._entry(table, problem, where)):
                if any(entry.label == other.label for other in entries):
                    self._found.append(
                        f"{where}: {entry.label!r} appears twice; give each a different `label`"
                    )
                entries.append(entry)
        return entries

    def _entry(self, table: Plain, problem: ChosenProblem | None, where: str) -> Entry | None:
        parameters = {key: value for key, value in table.items() if key not in EntrySpec.__struct_fields__}
        spec = convert(
            {key: table[key] for key in table if key not in parameters}, EntrySpec, where, self._found
        )
        if spec is None:
            return None
        plugin = self._folder / spec.file if spec.file else problem.plugin if problem else None
        own = self._in_memory().get(spec.name) or (plugin and self._in_file(plugin).get(spec.name))
        kind = own or registry.find(spec.name) or registry.find(spec.name.lower())
        if kind is None:
            known = [
                name
                for name, one in self._known(plugin).items()
                if not problem or one.problem == problem.family
            ]
            cause = (
                f"{spec.file} defines no algorithm of that name" if spec.file else suggest(spec.name, known)
            )
            self._found.append(f"{where}.name: unknown algorithm {spec.name!r}; {cause}")
            return None
        if problem and kind.problem != problem.family:
            self._found.append(
                f"{where}.name: {spec.name} solves {kind.problem} problems, not {problem.kind} ones"
            )
        if (algorithm := convert(parameters, kind, where, self._found)) is None:
            return None
        return Entry(spec.label or spec.name, algorithm, spec.rounds, spec.expect, plugin if own else None)

    def _known(self, plugin: Path | None) -> dict[str, type[Algorithm]]:
        return self._in_memory() | (self._in_file(plugin) if plugin else {}) | registry.installed()

    def _in_memory(self) -> dict[str, type[Algorithm]]:
        return {one.name: one for one in self._classes if issubclass(one, Algorithm)}

    def _in_file(self, plugin: Path) -> dict[str, type[Algorithm]]:
        return registry.algorithms_in([load_plugin(plugin).module])


def _installed_file(problem_class: type[Problem], kind: str, candidates: Sequence[object]) -> Path | None:
    """Agents need the code of an installed problem too."""
    definition = getattr(problem_class, "definition", None)
    if (
        definition is None
        or kind in problem_registry.BUILT_IN
        or any(one is definition for one in candidates)
    ):
        return None
    return Path(inspect.getfile(definition))
