"""Matches node ids between a scenario and its files."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from orchestrator.common.section import suggest
from orchestrator.data.ids import id_key


def listing(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Names:
    """An id matches its own spelling first, and otherwise another of the same value: `7`, `007`, `7.0`."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids

    def find(self, name: str | int) -> int | None:
        exact = self._exact.get(str(name))
        return exact if exact is not None else self._by_key.get(id_key(str(name)))

    def numbers(self, names: Iterable[str | int], where: str, problems: list[str]) -> list[int]:
        """The numbers of these nodes. An unknown one is added to `problems`."""
        found = [(name, self.find(name)) for name in names]
        problems += [
            f"{where}: no node is called {str(name)!r}; {suggest(str(name), self._ids[:1000])}"
            for name, number in found
            if number is None
        ]
        return [number for _, number in found if number is not None]

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self._ids)}

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {id_key(name): number for number, name in enumerate(self._ids)}
