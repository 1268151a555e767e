"""Finished runs, kept in the study's folder as they arrive so that a study can be resumed."""

import sqlite3
from collections.abc import Iterable, Iterator, Set
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from node_agent.errors import InputError, RunError
from orchestrator.studies.runs import Encoded, Outcome, PlannedRun

FILE = "runs.sqlite"
FORMAT = 1


class Store:
    """A run that broke off, as for want of memory, is kept only until it closes, to be tried again."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._broken: dict[str, bytes] = {}

    def finished(self) -> set[str]:
        return {key for (key,) in self._database.execute("SELECT key FROM runs")} | self._broken.keys()

    def add(self, runs: Iterable[PlannedRun], outcomes: Iterable[Encoded]) -> None:
        with self._database:
            for run, (outcome, whole) in zip(runs, outcomes, strict=True):
                if whole:
                    self._database.execute("INSERT INTO runs VALUES (?, ?)", [run.key, outcome])
                else:
                    self._broken[run.key] = outcome

    def discard(self, keys: Iterable[str]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM runs WHERE key = ?", [(key,) for key in keys])

    def outcome(self, run: PlannedRun) -> Outcome:
        found = self._database.execute("SELECT outcome FROM runs WHERE key = ?", [run.key]).fetchone()
        return msgspec.json.decode(found[0] if found else self._broken[run.key], type=Outcome)


@contextmanager
def opened(out: Path | None, wanted: Set[str], force: bool) -> Iterator[Store]:
    """The store in `out`, or in memory. Without `force` it may hold only runs that are `wanted`."""
    path = out / FILE if out else ":memory:"
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            _prepare(database, path)
            store = Store(database)
            if (others := store.finished() - wanted) and not force:
                raise InputError(
                    f"{out}: holds {len(others):,} runs with other settings, data or code; "
                    "choose another folder, or pass --force to discard them"
                )
            store.discard(others)
            yield store
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(f"{out}: another study is running in this folder") from error
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise InputError(f"{path}: damaged: {error}; delete it to start again") from error
        raise RunError(f"{path}: {error}; the same command resumes the study") from error


def _prepare(database: sqlite3.Connection, path: Path | str) -> None:
    database.execute("PRAGMA locking_mode = EXCLUSIVE")  # held from the first write until it is closed
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found not in (0, FORMAT):
        raise InputError(f"{path}: has format {found}; this release reads {FORMAT}")
    if (
        not found
        and database.execute(
            "SELECT name FROM sqlite_master WHERE name != 'runs' AND type = 'table'"
        ).fetchone()
    ):
        raise InputError(f"{path}: is a database that no study wrote; move it, or choose another folder")
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")  # a power cut may lose the last runs, but damages none
    database.execute("CREATE TABLE IF NOT EXISTS runs (key TEXT PRIMARY KEY, outcome BLOB NOT NULL)")
    database.execute(f"PRAGMA user_version = {FORMAT}")
