"""A short cut through a burst of lines that differ only in their numbers, as a sensor's do."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NUMBER = r"-?(?:0|[1-9]\d{0,19})(?:\.\d+)?"
#: One that stands alone, and is no key in JSON.
_TOKEN = re.compile(rf'(?<![\w.+-])({_NUMBER})(?![\w.]|"\s*:)', re.ASCII)


class LinePattern(NamedTuple):
    regex: re.Pattern[bytes]
    groups: list[int]  # of the wanted cells, counted from 0

    @classmethod
    def of(cls, line: str, cells: Sequence[object]) -> "LinePattern | None":
        """From a line, and the cells that the full reader found in it. None unless each has one place."""
        pieces = _TOKEN.split(line)
        found = [[at for at, token in enumerate(pieces[1::2]) if _spells(token, cell)] for cell in cells]
        if any(len(places) != 1 for places in found):
            return None
        regex = f"({_NUMBER})".join(map(re.escape, pieces[::2]))
        return cls(re.compile(regex.encode()), [at for (at,) in found])

    def numbers(self, line: bytes) -> list[float] | None:
        if not (match := self.regex.fullmatch(line)):
            return None
        tokens = match.groups()
        return [float(tokens[at]) for at in self.groups]


def _spells(token: str, cell: object) -> bool:
    return token == cell or (type(cell) in (float, int) and float(token) == cell)
