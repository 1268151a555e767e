"""Tables for people: as Markdown, LaTeX, HTML and terminal text. Users' text stays text in each."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from orchestrator.common.formatting import figure, printable
from orchestrator.figures import page
from orchestrator.studies.intervals import Interval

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


class Grid(msgspec.Struct):
    """Columns after the first `text_columns` hold figures."""

    headings: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    caption: str = ""

    def head(self, most: int) -> "Grid":
        if len(self.rows) <= most:
            return self
        caption = f"{self.caption} These are the first {most:,} of {len(self.rows):,} rows."
        return Grid(self.headings, self.rows[:most], self.text_columns, caption)

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return "| " + " | ".join(cells) + " |\n"

        rows = [line([_markdown(cell) for cell in row]) for row in (self.headings, *self.rows)]
        rows.insert(1, line(self._aligned("---", "---:")))
        return "".join(rows) + f"\n{_markdown(self.caption)}\n" * bool(self.caption)

    def latex(self) -> str:
        """A `tabular` to `\\input`. It needs no package."""
        heading, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.headings, *self.rows))
        lines = [f"% {printable(self.caption)}"] * bool(self.caption)
        lines += [r"\begin{tabular}{" + "".join(self._latex_columns()) + "}", r"\hline", heading, r"\hline"]
        return "\n".join([*lines, *rows, r"\hline", r"\end{tabular}", ""])

    def html(self) -> str:
        table = page.table(self.headings, self.rows, self.text_columns)
        return page.join([table, page.note(self.caption) if self.caption else ""])

    def save(self, stem: Path) -> None:
        stem.with_name(f"{stem.name}.md").write_text(self.markdown(), encoding="utf-8")
        stem.with_name(f"{stem.name}.tex").write_text(self.latex(), encoding="utf-8")

    def show(self) -> None:
        """Print it, with no figure broken to fit the terminal."""
        from rich import box
        from rich.console import Console
        from rich.table import Column, Table

        sides = self._aligned("left", "right")
        columns = [
            Column(printable(heading), justify="left" if side == "left" else "right", overflow="fold")
            for heading, side in zip(self.headings, sides, strict=True)
        ]
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for row in self.rows:
            table.add_row(*map(printable, row))
        Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
        print(printable(self.caption))

    def _latex_columns(self) -> list[str]:
        """Columns of prose wrap, and share most of the line."""
        prose = [max(map(len, column)) > 40 for column in zip(self.headings, *self.rows, strict=True)]
        wrapped = f"p{{{0.7 / max(sum(prose), 3):.2f}\\linewidth}}"
        return [wrapped if long else side for long, side in zip(prose, self._aligned("l", "r"), strict=True)]

    def _aligned(self, text: str, number: str) -> list[str]:
        return [text if at < self.text_columns else number for at in range(len(self.headings))]


def plus_minus(name: str, value: Interval | None, signed: bool = False) -> str:
    if value is None:
        return "–"
    mean = ("-" if value.mean < 0 else "+" * signed) + figure(name, abs(value.mean))
    return mean + (f" ± {figure(name, value.margin)}" if value.margin else "")


def endings(statuses: dict[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in statuses.items())


def _markdown(text: str) -> str:
    """An underscore inside a word is no emphasis, so it stays readable."""
    return re.sub(
        r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text)
    )


def _latex(text: str) -> str:
    return re.sub(r"(?<![^\s(])-(?=\d)", "−", printable(text)).translate(_LATEX)
