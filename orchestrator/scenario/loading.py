"""From a file, a bundled name or a dict to a checked scenario."""

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.plugins import load_plugin
from orchestrator import problem_registry
from orchestrator.common import limits
from orchestrator.common.section import convert, suggest
from orchestrator.data.loader import find_files
from orchestrator.data.text import read_text
from orchestrator.problem import Problem
from orchestrator.scenario import in_memory
from orchestrator.scenario.in_memory import Inputs
from orchestrator.scenario.schema import ScenarioSpec
from orchestrator.scenario.selection import Entry, Selector

BUNDLED = Path(__file__).parent / "bundled"

Source = str | Path | Mapping[str, object]


@dataclass(frozen=True)
class Scenario:
    name: str
    origin: str  # how messages name it
    folder: Path  # what its paths are relative to
    spec: ScenarioSpec
    kind: str
    problem: Any  # the problem's own spec
    entries: list[Entry]
    problem_class: type[Problem]
    plugins: list[Path]  # the files of code that agents need

    @property
    def open_metrics(self) -> bool:
        """Whether users' code may report metrics that nothing declares."""
        built_in = all(type(entry.algorithm).__module__.startswith("node_agent.") for entry in self.entries)
        return not built_in or self.kind not in problem_registry.BUILT_IN

    def resolved(self) -> Plain:
        """The scenario with every default filled in and every path absolute, ready to be saved as TOML."""
        table = self._filled_in()
        for section, key in self.paths_in(table):
            section[key] = os.path.normpath(self.folder / os.path.expanduser(section[key]))  # noqa: PTH111
        return table

    def shorten_paths(self, table: Plain, home: Path) -> None:
        """Make paths relative to `home` where both are under the working folder, and so can move together."""
        for section, key in self.paths_in(table):
            if all(path.is_relative_to(Path.cwd()) for path in (Path(section[key]), home.resolve())):
                section[key] = os.path.relpath(section[key], home.resolve())

    def _filled_in(self) -> Plain:
        table = msgspec.to_builtins(self.spec)
        table["problem"] = {"kind": self.kind, **msgspec.to_builtins(self.problem)}
        table["algorithms"] = [
            {
                **given,
                "name": entry.algorithm.name,
                "label": entry.label,
                **msgspec.to_builtins(entry.algorithm),
            }
            for given, entry in zip(table["algorithms"] or [{}], self.entries, strict=True)
        ]
        return _plain(table)

    def files(self) -> list[Path]:
        """Every file of the user's that a run reads."""
        paths = self.paths_in(self._filled_in())
        files = [file for section, key in paths for file in find_files(self.folder, section[key])]
        return list(
            dict.fromkeys(files + [file for path in self.plugins for file in load_plugin(path).sources])
        )

    def paths_in(self, table: Plain) -> list[tuple[Plain, str]]:
        """The sections and keys of a resolved table that hold paths."""
        places = [
            (table["network"], "file"),
            (table["network"], "positions"),
            (table["faults"], "link_table"),
        ]
        places += [(table["problem"], key) for key in self.problem_class.path_keys(self.problem)]
        places += [(algorithm, "file") for algorithm in table["algorithms"]]
        return [(section, key) for section, key in places if section.get(key)]


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.toml"))}


class Document(NamedTuple):
    """A scenario before it is checked."""

    table: Mapping[str, Any]
    name: str
    origin: str  # how messages name it
    folder: Path  # what its paths are relative to
    file: Path | None = None


def read(source: Source, known: Mapping[str, Path] | None = None, noun: str = "scenario") -> Document:
    """`known` are the bundled names."""
    if isinstance(source, Mapping):
        return Document(source, noun, noun, Path.cwd())
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{noun}: expected a path, a bundled name or a dict, got {type(source).__name__}")
    path = locate(source, bundled() if known is None else known)
    return Document(read_toml(path), path.stem, str(source), path.parent.resolve(), path)


def load(
    source: Source, overrides: Mapping[str, object] = {}, folder: Path | None = None, origin: str = "scenario"
) -> Scenario:
    """`overrides` are by dotted key. A dict's paths start at `folder`, and messages call it `origin`."""
    document = read(source)
    if isinstance(source, Mapping):
        document = document._replace(origin=origin, folder=(folder or Path()).resolve())
    return checked(document, overrides)


@contextmanager
def with_objects(
    document: Document, overrides: Mapping[str, object], **objects: Any
) -> Iterator[tuple[Document, Inputs]]:
    """The document with its overrides, and with files in the place of `objects` and of any that it holds."""
    later = {key: value for key, value in overrides.items() if key.startswith("algorithms.")}
    first = {key: value for key, value in overrides.items() if key not in later}
    table = overridden(in_memory.with_problem_table(document.table), first, document.folder)
    with in_memory.written(table, **objects) as inputs:
        yield document._replace(table=overridden(inputs.table, later, document.folder)), inputs


def checked(
    document: Document, overrides: Mapping[str, object] = {}, classes: Sequence[type] = ()
) -> Scenario:
    """`classes` are algorithms and problems that it may name without a file."""
    name, origin, folder = document.name, document.origin, document.folder
    table = overridden(document.table, overrides, folder)
    if table.keys() & {"sweep", "compare"}:
        raise InputError(f"{origin}: [sweep] and [compare] make it a study; use `consensor study`")
    found: list[str] = []
    spec = convert(table, ScenarioSpec, "", found)
    selector = Selector(folder, classes, found)
    problem = selector.problem(table.get("problem"))
    entries = selector.entries(table.get("algorithms"), problem)
    if found or spec is None or problem is None:
        raise InputError(*(f"{origin}: {cause}" for cause in dict.fromkeys(found)))
    plugins = dict.fromkeys(filter(None, [problem.plugin, *(entry.plugin for entry in entries)]))
    return Scenario(
        name, origin, folder, spec, problem.kind, problem.spec, entries, problem.problem_class, list(plugins)
    )


def locate(source: str | Path, known: Mapping[str, Path]) -> Path:
    """A file, or failing that a bundled name."""
    if Path(source).is_file():
        return Path(source)
    if str(source) in known:
        return known[str(source)]
    raise InputError(
        f"{source}: no such file, and nothing bundled has that name; {suggest(str(source), known)}"
    )


def read_toml(path: Path) -> Plain:
    if path.stat().st_size > limits.MAX_SCENARIO_BYTES:
        raise InputError(
            f"{path}: larger than the limit of {limits.MAX_SCENARIO_BYTES >> 20} MB for a scenario"
        )
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error


def parse_override(text: str) -> tuple[str, object]:
    """`KEY=VALUE`, where the value is TOML or a bare string."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set {text}: expected KEY=VALUE, such as faults.link_loss=0.3")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def overridden(table: Mapping[str, Any], overrides: Mapping[str, object], folder: Path = Path()) -> Plain:
    """A copy of `table`, whose paths start at `folder`, with these dotted keys set."""
    copy = _plain(table)
    for key, value in overrides.items():
        if key.startswith("algorithms.") and not copy.get("algorithms"):
            selector = Selector(folder, (), [])
            copy["algorithms"] = selector.default_algorithms(selector.problem(copy.get("problem")))
        _override(copy, key, value if _is_held(key.rpartition(".")[2], value) else _plain(value))
    return copy


def _override(table: Any, key: str, value: object) -> None:
    """An item of a list is picked by its position from 0, or by its label or name."""
    *parents, last = key.split(".")
    for part in parents:
        if isinstance(table, list):
            items = [item for item in table if isinstance(item, dict)]
            named = {str(item.get("label", item.get("name"))): item for item in items}
            known = named | {str(index): item for index, item in enumerate(items)}
            if part not in known:
                choices = [name for name in known if name != "None"]
                raise InputError(f"{key}: the list has no item {part!r}; {suggest(part, choices)}")
            table = known[part]
        elif isinstance(table, dict):
            table = table.setdefault(part, {})
    if not isinstance(table, dict):
        raise InputError(f"{key}: cannot be set, since {'.'.join(parents)} is not a table")
    if value is None:
        table.pop(last, None)
    else:
        table[last] = value


def _is_held(key: object, value: object) -> bool:
    """Whether these are a problem's data, in memory."""
    return key == "data" and not isinstance(value, str | Path)


def _plain(value: Any) -> Any:
    """A copy in TOML's types, without None, so that Python callers may pass paths, tuples and arrays."""
    if isinstance(value, Mapping):
        return {
            key: item if _is_held(key, item) else _plain(item)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value
