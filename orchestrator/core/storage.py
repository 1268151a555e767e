"""The files of a run's results: writing them, and reading them back."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from node_agent.arrays import Plain, to_json
from node_agent.errors import InputError
from orchestrator.core.results import FORMAT, RunResult, Table, stacked

REPORT = "report.html"
FILES = (
    "summary.json",
    "scenario.toml",
    "history.csv",
    "estimates.json",
    "details.json",
    "journals.json",
    REPORT,
)
#: A file that changed this long after the summary was not written with it.
SAVING_S = 10
ROWS_AT_ONCE = 4096
_APART = ("scenario", "network", "out")
_BULKY = ("history", "details", "journals", "node_estimates", "tables")

R = TypeVar("R", bound=RunResult)


def patterns(labels: Sequence[str]) -> list[str]:
    """Globs for all that a run of these algorithms may write."""
    return [*FILES, *(_table_name(number, label, "*") for number, label in enumerate(labels, 1))]


def written_in_format_1(folder: Path) -> list[str]:
    """The files of a folder that has no manifest, if it holds results, unless they were edited later."""
    try:
        result = load(folder, RunResult)
    except InputError:
        return []
    saved_by = (folder / "summary.json").stat().st_mtime + SAVING_S
    names = [name for name in (*FILES, *_tables(result)) if (folder / name).exists()]
    return [name for name in names if name == REPORT or (folder / name).stat().st_mtime < saved_by]


def write_csv(path: Path, table: Table) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(",".join(map(_cell, table)) + "\r\n")
        for first in range(0, max(map(len, table.values()), default=0), ROWS_AT_ONCE):
            columns = [_cells(column[first : first + ROWS_AT_ONCE]) for column in table.values()]
            file.writelines([(",".join(row) or '""') + "\r\n" for row in zip(*columns, strict=True)])


def _cells(column: Sequence[object]) -> list[str]:
    """msgspec writes numbers ten times as fast as the `csv` module, but has no infinity."""
    kinds = set(map(type, column)) - {type(None)}
    if kinds <= {float, int} and (text := msgspec.json.encode(column).decode()).count("null") == column.count(
        None
    ):
        return text[1:-1].replace("null", "").split(",")
    if kinds in ({str}, {bool}):
        return list(map({value: _cell(value) for value in set(column)}.__getitem__, column))
    return list(map(_cell, column))


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    if isinstance(value, str) and re.match(r"\s*[=+@]|\s*-(?![\d.]+$)|[\t\r]", text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text


def write_json(path: Path, value: object, indent: int = -1) -> None:
    encoded = to_json(value)
    path.write_bytes((msgspec.json.format(encoded, indent=indent) if indent > 0 else encoded) + b"\n")


def history_table(result: RunResult) -> Table:
    """Every algorithm's history in one table."""
    last = ("messages", "bytes", "joules", "alive")
    columns = stacked([one.history for one in result])
    return {
        "algorithm": [one.label for one in result for _ in one.history.get("round", ())],
        **{name: columns[name] for name in sorted(columns, key=last.__contains__)},
    }


def write(result: RunResult, folder: Path) -> None:
    import tomli_w

    summary = {name: value for name, value in msgspec.structs.asdict(result).items() if name not in _APART}
    summary["results"] = [
        {
            name: value
            for name, value in msgspec.structs.asdict(one).items()
            if name not in _BULKY and value is not None
        }
        for one in result
    ]
    details = [{"history": one.history, "details": one.details, "tables": one.tables} for one in result]
    write_json(folder / "summary.json", summary, indent=2)
    (folder / "scenario.toml").write_text(tomli_w.dumps(result.scenario), encoding="utf-8")
    write_csv(folder / "history.csv", history_table(result))
    write_json(folder / "estimates.json", {one.label: one.node_estimates for one in result})
    write_json(folder / "details.json", {"network": result.network, "results": details})
    if any(one.journals for one in result):
        write_json(folder / "journals.json", {one.label: one.journals for one in result})
    for name, table in _tables(result).items():
        (folder / "tables").mkdir(exist_ok=True)
        write_csv(folder / name, table)


def _tables(result: RunResult) -> dict[str, Table]:
    found = {}
    for number, one in enumerate(result, 1):
        if result.network and one.details and one.details.nodes:
            found[_table_name(number, one.label, "nodes")] = {"node": result.network.ids, **one.details.nodes}
        found |= {_table_name(number, one.label, name): table for name, table in one.tables.items()}
    return found


def _table_name(number: int, label: str, table: str) -> str:
    return f"tables/{number}-{re.sub(r'[^A-Za-z0-9_-]+', '_', label)}-{table}.csv"


def load(folder: Path, kind: type[R]) -> R:
    """Read a results folder back into the objects that `run` returned."""
    summary = _read(folder / "summary.json")
    if summary.get("format") != FORMAT:
        raise InputError(
            f"{folder}: its results have format {summary.get('format')}; this release reads {FORMAT}"
        )
    details, estimates = _read(folder / "details.json"), _read(folder / "estimates.json")
    journals = _read(folder / "journals.json") if (folder / "journals.json").exists() else {}
    try:
        for one, more in zip(summary["results"], details["results"], strict=True):
            one |= more | {
                "node_estimates": estimates[one["label"]],
                "journals": journals.get(one["label"], []),
            }
        scenario = tomllib.loads((folder / "scenario.toml").read_text(encoding="utf-8"))
        result = msgspec.convert(summary | {"network": details["network"], "scenario": scenario}, kind)
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(f"{folder}: the results are damaged: {error}") from error
    result.out = folder
    return result


def _read(path: Path) -> Plain:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Plain)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; is this the --out folder of a run?") from error
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: damaged: {error}") from error
