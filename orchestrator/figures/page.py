"""The parts of an offline page. Plain strings are escaped; only `Markup` passes as HTML."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import msgspec
from markupsafe import Markup

from node_agent.arrays import Plain
from orchestrator.common.formatting import printable

#: The page may run and style itself, and fetch nothing.
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"

_DOCUMENT = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title} · Consensor</title><link rel="icon" href="data:,">
<style>{style}</style></head>
<body><main>{header}{body}</main>
<script>{plotly}</script><script>{script}</script></body></html>
""")


@cache
def asset(name: str, package: str = "orchestrator.figures") -> Markup:
    return Markup((files(package) / "static" / name).read_text(encoding="utf-8"))


def plotly_script() -> Markup:
    """plotly.js, without the cost of importing the Python package that carries it."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return Markup((Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8"))


def document(title: str, lead: str, parts: Iterable[str], policy: str = POLICY, script: str = "") -> str:
    """A whole page. `lead` is the line under its title, and `script` is code of our own that runs last."""
    header = tag("header", [tag("p", "Consensor", "brand"), tag("h1", title), tag("p", lead, "lead")])
    page = _DOCUMENT.format(
        policy=policy,
        title=printable(title),
        header=header if title else "",
        body=join(parts),
        style=asset("page.css"),
        plotly=plotly_script(),
        script=asset("charts.js") + Markup(script),
    )
    return str(page)


def join(parts: Iterable[str]) -> Markup:
    return Markup("").join(part if isinstance(part, Markup) else printable(part) for part in parts)


def tag(name: str, content: str | Iterable[str], style: str = "") -> Markup:
    """An element. `style` is its class."""
    inside = join([content] if isinstance(content, str) else content)
    opening = Markup('<{} class="{}">' if style else "<{}>").format(name, style)
    return opening + inside + Markup("</{}>").format(name)


def section(heading: str, *parts: str) -> Markup:
    """Nothing, if all its parts are empty."""
    return tag("section", [tag("h2", heading), *parts]) if any(parts) else Markup()


def note(text: str) -> Markup:
    return tag("p", text, "note")


def bullets(items: Iterable[str], style: str = "") -> Markup:
    entries = [tag("li", item) for item in items]
    return tag("ul", entries, style) if entries else Markup()


def code(text: str) -> Markup:
    return Markup("<pre>{}</pre>").format("\n".join(map(printable, text.splitlines())))


def folded(summary: str, *parts: str) -> Markup:
    return tag("details", [tag("summary", summary), *parts])


def badge(text: str, tone: str) -> Markup:
    """`tone` is good, fair or bad."""
    return tag("span", text, f"badge {tone}")


def banner(headline: str, tone: str, *parts: str) -> Markup:
    """The verdict, with the tones of `badge`."""
    return tag("div", [tag("p", headline, "headline"), *parts], f"verdict {tone}")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> Markup:
    """Columns after the first `text_columns` hold figures, and line up on the right."""

    def row(cell: str, values: Sequence[str]) -> Markup:
        return tag("tr", [tag(cell, text, "number" * (at >= text_columns)) for at, text in enumerate(values)])

    parts = [tag("thead", row("th", headings)), tag("tbody", [row("td", values) for values in rows])]
    return tag("div", tag("table", parts), "scroll")


def figure(title: str, chart: Plain, caption: str = "", wide: bool = False) -> Markup:
    """A chart from `charts.chart`, with a button that saves it as SVG."""
    encoded = msgspec.json.encode(chart, enc_hook=lambda array: array.tolist()).decode()
    return Markup(
        '<figure class="{}"><div class="top"><h3>{}</h3><button class="save" type="button">SVG</button></div>'
        '<div class="chart" style="height:{}px"></div><script type="application/json">{}</script>{}</figure>'
    ).format(
        "wide" * wide,
        printable(title),
        chart["layout"]["height"],
        Markup(encoded.replace("<", "\\u003c")),
        tag("figcaption", caption) if caption else "",
    )


def album(figures: Sequence[str], most: int) -> Markup:
    """A gallery of figures of one kind, with any beyond the first `most` folded away."""
    shown, rest = figures[:most], figures[most:]
    columns = 3 if len(shown) in (3, 5, 6) else 2
    return join(
        [gallery(shown, columns), folded(f"{len(rest)} more", gallery(rest, columns)) if rest else ""]
    )


def gallery(figures: Iterable[str], columns: int = 2) -> Markup:
    """Figures two or three abreast; a wide one takes a row."""
    shown = [one for one in figures if one]
    return tag("div", shown, f"gallery of-{columns}") if shown else Markup()
