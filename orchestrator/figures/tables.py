"""Tables for people: in a page, as Markdown, as LaTeX and in a terminal. Users' text stays text in each."""

import re
from collections.abc import Callable, Mapping, Sequence

import msgspec

from orchestrator.common.formatting import number, printable
from orchestrator.core.results import Table

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
#: What pdfLaTeX has only in mathematics.
_SYMBOLS = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True))
_SYMBOLS |= {"±": "pm", "×": "times", "≤": "leq", "≥": "geq", "≈": "approx", "∞": "infty"}
_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "#$%&_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*"}  # which `\\` would take as its options
    | {letter: f"$\\{name}$" for letter, name in _SYMBOLS.items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "−": "$-$"}
)


class Cell(msgspec.Struct):
    """Text that a page decorates."""

    text: str = ""
    tone: str = ""  # makes it a badge
    swatch: str = ""  # a colour
    lines: Sequence[str] = ()
    note: str = ""

    def __str__(self) -> str:
        return self.text


class TextTable(msgspec.Struct):
    """Columns after the first `text_columns` hold figures."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    text_columns: int = 1
    caption: str = ""

    def head(self, most: int) -> "TextTable":
        if len(self.rows) <= most:
            return self
        caption = f"{self.caption} These are the first {most:,} of {len(self.rows):,} rows."
        return TextTable(self.headings, self.rows[:most], self.text_columns, caption.strip())

    def markdown(self) -> str:
        return f"{self._laid_out('pipe', _markdown)}\n\n{_markdown(self.caption)}".rstrip() + "\n"

    def latex(self) -> str:
        """A `tabular` to `\\input`, which needs no package. Columns of prose wrap."""
        prose = [
            max(len(str(cell)) for cell in own) > 40 for own in zip(self.headings, *self.rows, strict=True)
        ]
        wrapped = f"p{{{0.7 / max(sum(prose), 3):.2f}\\linewidth}}"
        columns = "".join(wrapped if long else side[0] for long, side in zip(prose, self._sides, strict=True))
        body = self._laid_out("latex_raw", _latex).partition("\n")[2]
        return f"% {printable(self.caption)}\n\\begin{{tabular}}{{{columns}}}\n{body}\n"

    def __str__(self) -> str:
        return f"{self._laid_out('simple', printable)}\n\n{printable(self.caption)}".rstrip()

    @property
    def _sides(self) -> list[str]:
        return ["left" if at < self.text_columns else "right" for at in range(len(self.headings))]

    def _laid_out(self, style: str, escape: Callable[[str], str]) -> str:
        from tabulate import tabulate

        headings, *rows = ([escape(str(cell)) for cell in row] for row in (self.headings, *self.rows))
        return tabulate(rows, headings, style, disable_numparse=True, colalign=self._sides if rows else None)


def _markdown(text: str) -> str:
    """An underscore inside a word is no emphasis, so it stays readable."""
    return re.sub(
        r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text)
    )


def _latex(text: str) -> str:
    return re.sub(r"(?<![^\s(])-(?=\d)", "−", printable(text)).translate(_LATEX)


def listing(
    table: Table, headings: Mapping[str, str] | None = None, text_columns: int = 1, most: int = 100
) -> TextTable:
    """The first rows of a result's table. `headings` picks columns, and gives what to call them."""

    def cell(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "–" if value is None else number(value, 5) if isinstance(value, float) else str(value)

    chosen = {
        name: heading
        for name, heading in (headings or {name: name for name in table}).items()
        if name in table
    }
    rows = [list(map(cell, row)) for row in zip(*(table[name][:most] for name in chosen), strict=True)]
    count = max((len(table[name]) for name in chosen), default=0)
    caption = f"These are the first {most} of {count:,} rows; the folder tables/ has them all."
    return TextTable(list(chosen.values()), rows, text_columns, caption if count > most else "")
