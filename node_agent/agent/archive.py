"""A device's journals, one for each choice of columns, and how one is written anew."""

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from node_agent.agent.journal import FLUSH_BYTES, Entries, ReadingJournal, entry_type
from node_agent.agent.session import log
from node_agent.agent.state_folder import StateFolder
from node_agent.data.screen import Mark
from node_agent.data.window import Window


class Archive:
    """A table's journal is kept apart from a stream's: it has other times, and all of the rows."""

    def __init__(self, state: StateFolder, names: list[str], flush_s: float, is_table: bool) -> None:
        self.names, self._state, self._flush_s = names, state, flush_s
        kind = "table" if is_table else "journal"
        self._name = f"{kind}-{hashlib.sha256(repr(names).encode()).hexdigest()[:8]}"

    @property
    def exists(self) -> bool:
        return (self._state.path / self._name).exists()

    def open(self) -> tuple[ReadingJournal, Entries]:
        """The journal, and all that it holds."""
        journal = self._journal(self._name)
        return journal, np.concatenate(list(journal.read()))

    def replace(self, entries: Entries, position: str) -> bool:
        """The journal must be closed. It stays as it was if the disk fails, and the result is then false."""
        name, count = f"{self._name}.new", max(FLUSH_BYTES // entries.itemsize, 1)
        self._remove(name)
        draft = self._journal(name)
        for start in range(0, len(entries), count):
            draft.add(entries[start : start + count].tobytes(), position, 0.0)
            draft.flush(0.0)
        draft.close(0.0)
        if not draft.problem:
            self.remove()
            with suppress(OSError):
                draft.folder.replace(self._state.path / self._name)
        self._remove(name)
        return not draft.problem

    def take_over(self, old: "Archive") -> None:
        """Its readings are kept if they have all of these columns."""
        journal, entries = old.open()
        journal.close(0.0)
        if not set(self.names) <= set(old.names):
            log.warning("%d readings lack some of the new columns, and are dropped", len(entries))
        elif not self.replace(_selected(entries, [*map(old.names.index, self.names)]), journal.position):
            return
        old.remove()

    def remove(self) -> None:
        self._remove(self._name)

    def _journal(self, name: str) -> ReadingJournal:
        tail = self._state.volatile / f"{name}.pending"
        return ReadingJournal(self._state.path / name, tail, len(self.names), self._flush_s)

    def _remove(self, name: str) -> None:
        shutil.rmtree(self._state.path / name, ignore_errors=True)
        with suppress(OSError):
            (self._state.volatile / f"{name}.pending").unlink()


def entries_in(window: Window) -> Entries:
    entries = np.zeros(len(window), entry_type(window.rows.shape[1]))
    entries["time"], entries["values"] = window.times, window.rows
    return entries


def _selected(entries: Entries, places: Sequence[int]) -> Entries:
    selected = np.zeros(len(entries), entry_type(len(places)))
    selected["time"], selected["mark"] = entries["time"], entries["mark"]
    selected["values"] = entries["values"][:, places]
    if len(places) < entries["values"].shape[1]:  # a refusal may have been for another column: judge it anew
        selected["mark"][entries["mark"] != Mark.LEARNT] = Mark.INVALID
    return selected
