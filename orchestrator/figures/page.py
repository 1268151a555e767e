"""The blocks that a page is made of. The templates turn them into HTML, and escape all text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, TypeAlias

import jinja2
from markupsafe import Markup, escape

from node_agent.arrays import to_json
from orchestrator.common.formatting import printable
from orchestrator.figures import browser
from orchestrator.figures.charts import Chart
from orchestrator.figures.tables import TextTable

Tone = Literal["good", "fair", "bad"]
#: None stands for a block that has nothing to show.
Block: TypeAlias = "Note | Heading | Code | Bullets | Banner | TextTable | Gallery | Folded | Chapter | None"


@dataclass
class Note:
    text: str


@dataclass
class Heading:
    text: str


@dataclass
class Code:
    text: str


@dataclass
class Bullets:
    items: Sequence[str]


@dataclass
class Finding:
    """A sentence of a verdict."""

    text: str
    tone: Tone = "good"


@dataclass
class Banner:
    headline: str
    tone: Tone
    items: Sequence[str] = ()

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> "Banner":
        """The first of the gravest findings leads, and gives the banner its colour."""
        first, *rest = sorted(findings, key=lambda one: ("bad", "fair", "good").index(one.tone))
        return cls(first.text, first.tone, [one.text for one in rest])


@dataclass
class Gallery:
    charts: Sequence[Chart]
    columns: int = 2


@dataclass
class Folded:
    summary: str
    blocks: Sequence[Block]


@dataclass
class Chapter:
    heading: str
    blocks: Sequence[Block]


@dataclass
class Page:
    title: str
    description: str
    lead: str
    blocks: Sequence[Block]

    def html(self) -> str:
        """One file that needs nothing else."""
        return render("page.html", page=self)


def section(heading: str, *blocks: Block) -> Chapter | None:
    return Chapter(heading, blocks) if any(blocks) else None


def gallery(charts: Iterable[Chart | None]) -> Gallery | None:
    return Gallery(drawn) if (drawn := [chart for chart in charts if chart]) else None


def album(charts: Sequence[Chart], most: int, roomy: bool = True) -> list[Block]:
    """Charts of one kind, with any beyond the first `most` folded away."""
    shown, rest = charts[:most], charts[most:]
    columns = 3 if len(shown) in (3, 5, 6) and not roomy else 2
    return [Gallery(shown, columns), Folded(f"{len(rest)} more", [Gallery(rest, columns)]) if rest else None]


def charts_of(blocks: Iterable[Block]) -> Iterator[Chart]:
    for block in blocks:
        if isinstance(block, Gallery):
            yield from block.charts
        elif isinstance(block, Chapter | Folded):
            yield from charts_of(block.blocks)


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def _prose(text: str) -> Markup:
    """A scenario's `key` is set as code."""
    return Markup(re.sub(r"`([a-z][a-z_.]+)`", r"<code>\1</code>", str(escape(printable(text)))))


@cache
def _environment() -> jinja2.Environment:
    package, plotly = Path(__file__).parents[1], find_spec("plotly")  # importing plotly would take 0.1 s
    assert plotly and plotly.origin
    folders = [package / name / kind for name in ("figures", "watch") for kind in ("templates", "static")]
    loader = jinja2.FileSystemLoader([*folders, Path(plotly.origin).with_name("package_data")])
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    environment.globals["asset"] = lambda name: Markup(loader.get_source(environment, name)[0])
    environment.filters["prose"] = _prose
    environment.filters["plotly"] = lambda chart: Markup(
        to_json(browser.plotly(chart)).decode().replace("<", "\\u003c")
    )
    return environment
