"""The fast way through a block of lines that are all full rows: NumPy's parser."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.tables.cells import Numbers
from node_agent.data.tables.header import Header, is_comment, name_key

_GAP = "+nAn"
_SWAP_MARKS = str.maketrans(".,", ",.")


class PlainParser:
    """Reads the columns at `numbers` and `texts`, or declines a block that needs a closer look."""

    def __init__(self, header: Header, numbers: Sequence[int], texts: Sequence[int], format: Numbers) -> None:
        self._delimiter, self._width = header.delimiter, len(header.names)
        self._numbers, self._texts, self._format = numbers, texts, format
        self._usable = not set(numbers) & set(texts)
        self._names = header.names

    def parse(self, lines: list[str]) -> tuple[Floats, list[Sequence[str]]] | None:
        text = "\n".join(lines)
        if not self._usable or not lines[0].strip() or lines[-1].count('"') % 2 or _needs_csv(text, lines):
            return None
        with suppress(ValueError):
            if not self._numbers:
                return self._texts_only(lines)
            if self._format.mark is None:
                sample = lines[: 1 + 200 // len(self._numbers)]
                self._format.learn(self._load(sample, "O")[0].T.tolist(), settle=False)
            swap = self._format.mark == ","
            if (swap and self._delimiter == ",") or (self._format.mark is None and "." in text):
                return None
            if swap:
                text = text.translate(_SWAP_MARKS)
            values, texts = self._with_gaps(text.split("\n") if swap else lines, text)
            if not np.isinf(values).any():
                return self._format.masked(values), list(map(_swapped, texts)) if swap else texts
        return None

    def _texts_only(self, lines: list[str]) -> tuple[Floats, list[Sequence[str]]] | None:
        """With no number to fail on, a blank row or a repeated header must be looked for."""
        texts = self._load(lines, "O")[1]
        odd = {"", name_key(self._names[self._texts[0]])}
        return (np.empty((len(lines), 0)), texts) if odd.isdisjoint(map(name_key, set(texts[0]))) else None

    def _with_gaps(self, lines: list[str], text: str) -> tuple[Floats, list[Sequence[str]]]:
        """The block as it is, or else with its empty cells and markers respelled for NumPy."""
        with suppress(ValueError):
            return self._load(lines, "f8")
        gap, delimiter = _GAP, self._delimiter
        for word in self._format.words:
            text = text.replace(word, gap) if word[0] in text else text
        if delimiter != " ":
            for _ in range(2):  # the first pass fills every other cell of a run
                text, before = text.replace(delimiter * 2, delimiter + gap + delimiter), len(text)
                if len(text) == before:
                    break
            if lines[0].count(delimiter) < self._width:
                text = (text + "\n").replace(delimiter + "\n", delimiter + gap + "\n")[:-1]
        values, texts = self._load(text.split("\n"), "f8")
        empty = (lines[row] for row in np.flatnonzero(np.isnan(values).all(axis=1)).tolist())
        if any(delimiter not in line.rstrip(delimiter + ' "') for line in empty):
            raise ValueError("a blank row or a note")
        if any(gap in "".join(cells) for cells in texts):
            raise ValueError("an id was respelled")
        return values, texts

    def _load(self, lines: list[str], kind: str) -> tuple[np.ndarray, list[Sequence[str]]]:
        """Loading the unwanted columns too, cut to one character, makes NumPy check each row's width."""
        kinds = dict.fromkeys(self._texts, "O") | dict.fromkeys(self._numbers, kind)
        trailing = self._delimiter != " " and lines[0].count(self._delimiter) == self._width
        trailing = trailing and lines[0].endswith(self._delimiter)
        table = np.loadtxt(
            lines,
            dtype=[(str(at), kinds.get(at, "U1")) for at in range(self._width + trailing)],
            delimiter=None if self._delimiter == " " else self._delimiter,
            comments=None,
            quotechar='"',
            ndmin=1,
        )
        if len(table) != len(lines) or (trailing and (table[str(self._width)] != "").any()):
            raise ValueError("a row spans lines or has an extra cell")
        numbers = np.array([table[str(at)] for at in self._numbers]).T
        return numbers, [table[str(at)].tolist() for at in self._texts]


def _swapped(cells: Sequence[str]) -> Sequence[str]:
    return "\n".join(cells).translate(_SWAP_MARKS).split("\n")


def _needs_csv(text: str, lines: list[str]) -> bool:
    """Whether a block may hold a comment, a padded quote or a null, which NumPy reads differently."""
    if "\0" in text or ('"' in text and ' "' in text):
        return True
    return ("#" in text or ("/" in text and "//" in text)) and any(map(is_comment, lines))
