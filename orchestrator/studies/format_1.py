"""Reads what the first release wrote: folders with no manifest, no ranks, and charts in plotly's terms."""

import html
from collections.abc import Collection
from pathlib import Path

import msgspec

from node_agent import registry
from node_agent.arrays import Plain
from orchestrator.core.storage import REPORT, SAVING_S
from orchestrator.figures.charts import Axis, Band, Bars, Chart, Line, Points, Series
from orchestrator.studies import ranking, store
from orchestrator.studies.definition import CompareSpec
from orchestrator.studies.result import StudyResult
from orchestrator.studies.rows import by_point


def written(folder: Path, names: Collection[str]) -> list[str]:
    """Those of these files that a study wrote, unless they were edited later."""
    if not all((folder / name).exists() for name in (store.FILE, "summary.json", "timings.csv")):
        return []
    saved_by = (folder / "summary.json").stat().st_mtime + SAVING_S
    present = [name for name in names if (folder / name).exists()]
    return [name for name in present if name == REPORT or (folder / name).stat().st_mtime < saved_by]


def rank(result: StudyResult) -> None:
    """From the trials, which are in order of point, then trial, then algorithm."""
    runs = sum(sum(row.statuses.values()) for row in result.rows)
    if result.rows[0].beaten_by is not None or len(result.trials.get("status", [])) != runs:
        return
    names = {one.get("label", one["name"]): one["name"] for one in result.study.get("algorithms", [])}
    start = 0
    for rows in by_point(result.rows):
        end, trials = start + sum(sum(row.statuses.values()) for row in rows), {}
        for at, row in enumerate(rows):
            trials[row.label] = {
                name: own[start + at : end : len(rows)] for name, own in result.trials.items()
            }
            row.central = getattr(registry.installed().get(names.get(row.label, "")), "central", False)
        ranking.rank(rows, trials, result.columns, CompareSpec(confidence=result.confidence))
        start = end


def with_charts(summary: Plain) -> Plain:
    for findings in summary.get("findings", []):
        findings["figures"] = [
            msgspec.to_builtins(_chart(one)) if "chart" in one else one for one in findings["figures"]
        ]
    return summary


def _chart(figure: Plain) -> Chart:
    traces, layout = figure["chart"]["data"], figure["chart"]["layout"]
    x, y = (
        Axis(html.unescape(own["title"]["text"]), own.get("type") == "log") if "title" in own else None
        for own in (layout["xaxis"], layout["yaxis"])
    )
    series = [
        _series(trace, at, len(traces), layout.get("showlegend", True)) for at, trace in enumerate(traces)
    ]
    return Chart(
        figure["title"], series, x, y, figure["caption"], same_scale="scaleanchor" in layout["yaxis"]
    )


def _series(trace: Plain, place: int, count: int, legend: bool) -> Series:
    name, x, y = html.unescape(trace["name"]), trace["x"], trace["y"]
    legend = legend and trace.get("showlegend", True)
    if "fill" in trace:
        half = len(x) // 2
        return Band(
            name, x[:half], y[half:][::-1], trace["fillcolor"], opacity=trace["opacity"], top=y[:half]
        )
    style = trace.get("line") or trace["marker"]
    if trace["type"] == "bar":
        shifted = [at + 0.8 * ((place + 0.5) / count - 0.5) for at in x]
        return Bars(name, shifted, y, style["color"], width=0.8 / count)
    if trace["mode"] == "markers":
        return Points(name, x, y, style["color"], legend, size=style.get("size", 6))
    bars, dash = trace.get("error_y", {}).get("array"), style.get("dash", "solid")
    return Line(
        name, x, y, style["color"], legend, y_errors=bars, dash=dash, width=style["width"], dots=bool(bars)
    )
