"""What a live page is sent each time it asks."""

from collections.abc import Iterable

import msgspec

from node_agent.arrays import Plain
from orchestrator.common.formatting import printable
from orchestrator.figures import browser
from orchestrator.figures.charts import Chart


class Panel(msgspec.Struct):
    title: str
    figure: Plain  # for plotly.js


class State(msgspec.Struct, kw_only=True):
    title: str
    lead: str
    finished: bool = False
    html: dict[str, str] = {}  # by the id of the element that it fills; from the templates, so escaped
    panels: list[Panel] = []


def panels(charts: Iterable[Chart | None]) -> list[Panel]:
    return [Panel(printable(chart.title), browser.plotly(chart)) for chart in charts if chart]
