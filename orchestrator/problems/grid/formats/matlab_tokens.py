"""A MATLAB file as a stream of tokens, without its comments and with its lines still countable."""

import re

import numpy as np

from node_agent.arrays import Floats

_JOINED = "\f"  # stands for the line break after `...`: a space to the grammar, a line to the count
_STRING = r"""(?<![\w\])}.])'[^'\n]*'|"[^"\n]*\""""
_REMARK = re.compile(rf"""(?=['"%#.])(?:({_STRING})|[%#].*|(\.\.\.).*\n?)""")
_BLOCK_EDGE = re.compile(r"^[ \t]*%([{}])[ \t]*$", re.MULTILINE)
_TOKEN = re.compile(
    rf"""[ \t\f\xa0]*+(?:
        (?P<number>(?:\d++(?:\.(?![*/^])\d*+)?|\.\d++)(?:[eE][-+]?\d++)?)
      | (?P<name>[A-Za-z]\w*+(?:\.[A-Za-z]\w*+)*+)
      | (?P<text>(?:{_STRING})++|\{{(?:{_STRING}|[^{{}}'"])*+\}})
      | (?P<symbol>\.[*/^]|[\s\S]|\Z))""",
    re.VERBOSE | re.ASCII,
)
_PLAIN_MATRIX = re.compile(r"((?:[-+0-9.eE \t\n\f;]++|,(?![ \t]*+,)|Inf)*+)\]")


class Refusal(ValueError):
    """A statement that cannot be honoured. The message begins with its line."""


class Tokens:
    """`next` is the coming token, or "" at the end. It is of `kind`, and `spaced` if a space precedes it."""

    def __init__(self, text: str) -> None:
        uncommented = _without_block_comments(text.replace(_JOINED, " "))
        self._text = _REMARK.sub(lambda found: found[1] or (_JOINED if found[2] else ""), uncommented)
        self._start = self._end = 0
        self.next, self.kind, self.spaced = "", "symbol", False
        self.take()

    def take(self) -> str:
        taken, found = self.next, _TOKEN.match(self._text, self._end)
        assert found and found.lastgroup  # any character is a symbol
        self.kind = found.lastgroup
        self.next, self.spaced = found[self.kind], found.start(self.kind) > self._end
        self._start, self._end = found.span(self.kind)
        return taken

    def accept(self, token: str) -> bool:
        if self.next != token:
            return False
        self.take()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected()

    def name(self) -> str:
        if self.kind != "name":
            raise self.unexpected()
        return self.take()

    def skip_separators(self) -> None:
        while self.next in (";", ",", "\n"):
            self.take()

    def starts_element(self) -> bool:
        """Whether the coming sign has a space before it and none after."""
        return self.spaced and not self._text[self._end : self._end + 1].isspace()

    def plain_matrix(self) -> Floats | None:
        """Take the matrix that opens here in one piece, if it is a rectangle of plain numbers."""
        found = _PLAIN_MATRIX.match(self._text, self._end)
        if not found or not re.search(r"\d", found[1]):
            return None
        rows = found[1].translate({ord(";"): "\n", ord(","): " ", ord(_JOINED): " "}).split("\n")
        try:
            matrix = np.loadtxt(rows, ndmin=2)
        except ValueError:
            return None
        self._end = found.end()
        self.take()
        return matrix

    def refuse(self, cause: str) -> Refusal:
        line = 1 + self._text.count("\n", 0, self._start) + self._text.count(_JOINED, 0, self._start)
        return Refusal(f"line {line}: {cause}")

    def unexpected(self) -> Refusal:
        what = {"": "the end of the file", "\n": "the end of the line"}.get(self.next, repr(self.next[:40]))
        return self.refuse(f"cannot honour this statement: {what} was not expected")


def _without_block_comments(text: str) -> str:
    kept, position, depth = [], 0, 0
    for edge in _BLOCK_EDGE.finditer(text):
        passed = text[position : edge.start()]
        kept.append("\n" * passed.count("\n") if depth else passed)
        position, depth = edge.end(), max(0, depth + (1 if edge[1] == "{" else -1))
    return "".join(kept) + ("" if depth else text[position:])
