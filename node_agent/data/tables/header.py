"""Where a table starts, what separates its cells, and which column is which.

The `csv` module splits every line. The line that holds the wanted names is the header, and shows
the separator. Without such a line, `csv.Sniffer` proposes the separator.
"""

import csv
import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING

from node_agent.data.tables.cells import is_number, shown
from node_agent.data.tables.files import MAX_PROBLEMS, refuse
from node_agent.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ("\t", ";", "|", ",", " ")
SAMPLE_ROWS = 20
_COMMENT = re.compile(r'\s*"?(//|#(?!\d|N/A|"?[,;\t]"?\w))')


@dataclass(frozen=True)
class Header:
    delimiter: str  # " " stands for any run of spaces and tabs
    names: list[str]
    start: int  # how many lines come before the first row
    in_file: bool = True  # False where the names were supplied

    @classmethod
    def of(cls, names: Iterable[str]) -> "Header":
        """Any list of names, to be searched as a header is."""
        return cls(",", list(names), 0)

    def find(self, name: str) -> list[int]:
        """The columns called `name`: exactly so, or else ignoring case, padding and underscores.

        Failing that, `name` may be a pattern, the end of a JSON path, or a name without its unit.
        """
        key = name_key(name)
        if near := self._by_key.get(key):
            return [at for at in near if self.names[at] == name.strip()] or near
        if is_pattern(key):
            pattern = key.replace("[", "[[]")
            matches = (places for have, places in self._by_key.items() if have and fnmatchcase(have, pattern))
            return sorted(chain.from_iterable(matches))
        return self._by_short_key.get(key, [])

    def locate(self, file: str, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, int]:
        """The index of each wanted column that is present."""
        found = {name: self.find(name) for name in (*required, *optional)}
        absent = [name for name in required if not found[name]]
        problems = [self._absent(file, name) for name in absent[: MAX_PROBLEMS + 1]]
        problems += [
            text for name in optional if not found[name] for text in self._misspelt(file, name, found)
        ]
        problems += [self._twice(file, name, *at[:2]) for name, at in found.items() if len(at) > 1]
        refuse(problems)
        return {name: at[0] for name, at in found.items() if at}

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            columns.setdefault(name_key(name), []).append(at)
        return columns

    @cached_property
    def _by_short_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            key = name_key(without_unit(name))
            tails = {key[dot.end() :] for dot in islice(re.finditer(r"\.(?=\D)", key), 20)}
            for short in {key, *tails} - {""}:
                columns.setdefault(short, []).append(at)
        return columns

    def _twice(self, file: str, name: str, one: int, other: int) -> str:
        if name_key(self.names[one]) == name_key(self.names[other]):
            return f"{file}: columns {one + 1} and {other + 1} are both called {name!r}; rename one"
        return f"{file}: {name!r} could be {self.names[one]!r} or {self.names[other]!r}; name one in full"

    def _misspelt(self, file: str, name: str, found: dict[str, list[int]]) -> list[str]:
        """Passing over `units` where `unit` is optional would change the meaning of every row."""
        claimed = set(map(name_key, found))
        spare = {
            key: self.names[at[0]] for key, at in islice(self._by_key.items(), 1000) if key not in claimed
        }
        near = difflib.get_close_matches(name_key(name), spare, n=1, cutoff=0.85)
        return [f"{file}: column {shown(spare[key])} looks like {name!r}; rename it" for key in near]

    def _absent(self, file: str, name: str) -> str:
        if not self.in_file:
            return f"{file}: no column {name!r}; the file has no header, and {len(self.names)} columns"
        keys = {name_key(have): have for have in self.names[:1000]}
        near = difflib.get_close_matches(name_key(name), keys, n=1)
        hint = f"did you mean {shown(keys[near[0]])}?" if near else f"its columns are {listing(self.names)}"
        return f"{file}: no column {name!r}; {hint}"


@lru_cache(1024)
def name_key(name: str) -> str:
    return re.sub(
        r"[\s_\ufeff\u200b]+|(?<=[a-z])-(?=[a-z])", "", unicodedata.normalize("NFKC", name).casefold()
    )


def listing(names: Sequence[str]) -> str:
    quoted = [shown(name) for name in names[:41] if name]
    return ", ".join(quoted[:40]) + (", …" if len(names) > 40 else "")


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def without_unit(name: str) -> str:
    """`Temp` for `Temp (°C)`, `Temp [K]` and `Temp, °C`."""
    return re.split(r"[(\[]|, ", name, maxsplit=1)[0].strip()


def split(lines: Iterable[str], delimiter: str) -> "Reader":
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def cells_of(line: str, delimiter: str) -> list[str]:
    """One line's cells, without padding or empty cells at the end."""
    if '"' not in line:
        return trimmed(re.findall("[^ \t]+", line) if delimiter == " " else line.split(delimiter))
    with suppress(csv.Error):
        return trimmed(next(split([line], delimiter), []))
    return []


def trimmed(cells: Sequence[str]) -> list[str]:
    kept = list(map(str.strip, cells))
    while kept and not kept[-1]:
        kept.pop()
    return kept


def named_header(head: Sequence[str], names: Sequence[str], must_fit: bool = False) -> Header | None:
    """The line among a file's first that holds all of `names`, if there is one."""
    longest = max((part for name in names for part in re.split(r"[*?]", name_key(name))), key=len)
    candidates = []
    for number, line in enumerate(head):
        if longest in name_key(line.replace('""', '"')):
            for header in _readings_of(line, number + 1):
                if all(map(header.find, names)):
                    candidates.append((_fits(header, head), header))
        if any(fits and len(header.names) > 1 for fits, header in candidates):
            break
    if must_fit:
        candidates = [(fits, header) for fits, header in candidates if fits]
    return max(candidates, key=lambda c: (len(c[1].names) > 1, c[0]), default=(False, None))[1]


def sniffed_header(file: str, head: Sequence[str], least: int = 1) -> Header:
    """The table's first row, taken as its header; `without_header` makes it data again.

    `least` is the fewest cells that a row can have.
    """
    content = [(n, line) for n, line in enumerate(head) if line.strip(' \t,;|"\0') and not is_comment(line)]
    if not content:
        raise InputError(f"{file}: the file is empty")
    delimiter = _sniff([line for _, line in content], least)
    rows = [(number, cells_of(line, delimiter)) for number, line in content]
    usual = _usual_width([cells for _, cells in rows])
    for index, (number, cells) in enumerate(rows):
        widest_below = max((len(cells) for _, cells in rows[index + 1 :]), default=len(cells))
        is_full = delimiter != " " and head[number].count(delimiter) + 1 >= usual
        too_wide = delimiter == " " and len(cells) > widest_below
        if cells and not _is_title(cells, usual, least, is_full, too_wide):
            return Header(delimiter, cells, number + 1)
    return Header(delimiter, rows[0][1] or [""], rows[0][0] + 1)


def without_header(first_row: Header, names: Sequence[str]) -> Header:
    return replace(first_row, names=list(names), start=first_row.start - 1, in_file=False)


def rows_under(header: Header, head: Sequence[str]) -> list[list[str]]:
    """A sample of the rows that follow the header."""
    rows = (cells_of(line, header.delimiter) for line in head[header.start :] if not is_comment(line))
    return list(islice(filter(None, rows), SAMPLE_ROWS))


def holds_names(first_row: Header, head: Sequence[str]) -> bool:
    """Whether the first row has words where the rows under it have digits, and no numbers itself."""
    if any(map(is_number, first_row.names)):
        return False
    rows = rows_under(first_row, head)
    return 2 * sum(any(map(is_number, cells)) for cells in rows) > len(rows)


def choose_header(
    file: str, head: Sequence[str], required: Sequence[str], optional: Sequence[str] = (), *, positional: bool
) -> Header:
    """The header that names `required`; failing that, the columns in order or the nearest miss."""
    if header := named_header(head, required, must_fit=positional):
        return header
    first_row = sniffed_header(file, head, len(required) if positional else 1)
    if holds_names(first_row, head) or (positional and any(first_row.find(name) for name in required)):
        return first_row
    width = max(map(len, [first_row.names, *rows_under(first_row, head)]))
    if positional and width > len(required) + len(optional):
        names = ", ".join([*required, *optional])
        raise InputError(f"{file}: has {width} columns and no header to say which are {names}; add one")
    if positional and width >= len(required):
        return without_header(first_row, [*required, *optional])
    partial = (named_header(head, [name]) for name in required)
    return next(filter(None, partial), without_header(first_row, [""] * width))


def is_comment(line: str) -> bool:
    """Whether a line starts with `#` or `//`, other than an id #7, #N/A, or a first column called `#`."""
    return bool(_COMMENT.match(line))


def _readings_of(line: str, start: int) -> Iterator[Header]:
    uncommented = re.sub(r"^\s*[#%]+ *(?=[^\W\d])", "", line)  # as numpy.savetxt writes headers
    for delimiter in DELIMITERS:
        yield Header(delimiter, cells_of(uncommented, delimiter), start)


def _fits(header: Header, head: Sequence[str]) -> bool:
    """Whether the rows under a line have its shape, which tells a header from a title."""
    rows = rows_under(header, head)
    if not rows:
        return True
    widest, usual = max(map(len, rows)), _usual_width(rows)
    if header.delimiter == " ":
        return usual <= len(header.names) <= widest
    return min(2, len(header.names)) <= widest and usual <= len(header.names)


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _is_title(cells: list[str], usual: int, least: int, is_full: bool, too_wide: bool) -> bool:
    """Whether a line above the table is prose rather than its header or first row."""
    filled = [cell for cell in cells if cell]
    numbers = sum(map(is_number, filled))
    if numbers == len(filled):
        return False
    if len(filled) == 1 < usual or filled[0].endswith(":") or filled[0] == "TOA5":  # Campbell's loggers
        return True
    if too_wide:  # `a b 0.9` above `b c` is a link with its probability
        return len(cells) > least + 1 or not is_number(cells[-1])
    if is_full and numbers:
        return False
    return len(cells) < (least if least > 1 else usual)


def _sniff(lines: Sequence[str], least: int) -> str:
    """The sniffer's separator, unless another one leaves more of the digits in whole numbers."""
    sample = [line[:500] for line in lines[-SAMPLE_ROWS:]]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    candidates = list(DELIMITERS)
    with suppress(csv.Error):
        candidates.insert(0, sniffer.sniff("\n".join(sample), "".join(DELIMITERS[:-1])).delimiter)

    def merit(delimiter: str) -> tuple[bool, int, bool]:
        rows = [cells_of(line, delimiter) for line in sample]
        numbers = "".join(cell for cells in rows for cell in cells if is_number(cell))
        width = _usual_width(rows)
        return width >= least, sum(map(str.isdigit, numbers)), width > 1

    return max(candidates, key=merit)
