"""The results folder: reserving it before a run, writing it, and reading it back."""

import csv
import re
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from node_agent.arrays import Plain
from node_agent.errors import InputError, RunError
from orchestrator.core.results import FORMAT, RunResult, Table, stacked

LEAST_FREE_BYTES = 32 * 2**20
_APART = ("scenario", "network", "out")
_BULKY = ("history", "details", "journals", "node_estimates", "tables")

R = TypeVar("R", bound=RunResult)


@contextmanager
def reserved(out: Path, force: bool) -> Iterator[Callable[[RunResult], None]]:
    """Check that results can be saved in `out`, and give the function that does so.

    They are written beside any earlier ones, and take their place only when whole.
    """
    created = not out.exists()
    staging = _prepare(out, force)

    def save(result: RunResult) -> None:
        try:
            _write(result, staging)
        except OSError as error:
            rescue = Path(tempfile.mkdtemp(prefix="consensor-"))
            _write(result, rescue)
            raise RunError(f"{out}: {error.strerror}; the results are in {rescue} instead") from error
        for stale in [*out.glob("tables/*.csv"), out / "journals.json"] * (out / "summary.json").exists():
            stale.unlink(missing_ok=True)
        for file in sorted(path for path in staging.rglob("*") if path.is_file()):
            (out / file.relative_to(staging)).parent.mkdir(exist_ok=True)
            file.replace(out / file.relative_to(staging))
        result.out = out

    try:
        yield save
    finally:
        shutil.rmtree(staging)
        if created and not any(out.iterdir()):
            out.rmdir()


def _prepare(out: Path, force: bool) -> Path:
    try:
        out.mkdir(parents=True, exist_ok=True)
        if not force and any(not path.name.startswith(".") for path in out.iterdir()):
            raise InputError(
                f"{out}: is not empty; choose another folder, or pass --force to replace its results"
            )
        if (free := shutil.disk_usage(out).free) < LEAST_FREE_BYTES:
            raise InputError(
                f"{out}: its disk has only {free >> 20} MB free; results need {LEAST_FREE_BYTES >> 20}"
            )
        return Path(tempfile.mkdtemp(prefix=".writing-", dir=out))
    except OSError as error:
        raise InputError(f"{out}: cannot write results there: {error.strerror}") from error


def write_csv(path: Path, table: Table) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def cell(value: object) -> object:
        risky = isinstance(value, str) and re.match(r"\s*[=+@]|\s*-(?![\d.]+$)|[\t\r]", value)
        return f"'{value}" if risky else value

    def cells(column: Sequence[Any]) -> Sequence[Any]:
        return [cell(value) for value in column] if str in set(map(type, column)) else column

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, table))
        writer.writerows(zip(*map(cells, table.values()), strict=True))


def write_json(path: Path, value: object, indent: int = -1) -> None:
    encoded = msgspec.json.encode(value, enc_hook=lambda array: array.tolist())
    path.write_bytes((msgspec.json.format(encoded, indent=indent) if indent > 0 else encoded) + b"\n")


def history_table(result: RunResult) -> Table:
    """Every algorithm's history in one table."""
    last = ("messages", "bytes", "joules", "alive")
    columns = stacked([one.history for one in result])
    return {
        "algorithm": [one.label for one in result for _ in one.history["round"]],
        **{name: columns[name] for name in sorted(columns, key=last.__contains__)},
    }


def _write(result: RunResult, folder: Path) -> None:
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
    for number, one in enumerate(result, 1):
        nodes = {"node": result.network.ids, **one.details.nodes} if result.network and one.details else {}
        for name, table in (({"nodes": nodes} if len(nodes) > 1 else {}) | one.tables).items():
            (folder / "tables").mkdir(exist_ok=True)
            write_csv(
                folder / "tables" / f"{number}-{re.sub(r'[^A-Za-z0-9_-]+', '_', one.label)}-{name}.csv", table
            )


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
