"""A run's report, section by section."""

import tomli_w

from orchestrator.common.formatting import size
from orchestrator.core.results import RunResult
from orchestrator.figures import maps, page
from orchestrator.figures.export import Figures
from orchestrator.figures.tables import TextTable
from orchestrator.report import energy, faults, pictures, progress, stream, summary, verdict


def render(run: RunResult) -> str:
    """One HTML file that needs nothing else."""
    top = [verdict.banner(run), summary.table(run), *summary.notes(run)]
    blocks = [*top, *_drawings(run), _transport(run), _recipe(run)]
    return page.Page(run.name, run.scenario.get("description", ""), summary.setting(run), blocks).html()


def figures(run: RunResult) -> Figures:
    return Figures(_drawings(run))


def _drawings(run: RunResult) -> list[page.Block]:
    parts = (stream.section, progress.section, pictures.section, maps.section, energy.section, faults.section)
    return [part(run) for part in parts]


def _transport(run: RunResult) -> page.Block:
    counts = list(dict.fromkeys(name for one in run for name in one.transport))
    rows = [
        [
            one.label,
            *((size if "bytes" in name else "{:,}".format)(one.transport.get(name, 0)) for name in counts),
        ]
        for one in run
        if one.transport
    ]
    headings = ["algorithm", *(name.replace("_", " ") for name in counts)]
    return page.section("MQTT's own traffic", TextTable(headings, rows) if rows else None)


def _recipe(run: RunResult) -> page.Block:
    commands = [
        "consensor run scenario.toml" if run.on == "sim" else f"consensor run scenario.toml --on {run.on}"
    ]
    if any(not event["planned"] for one in run if one.details for event in one.details.events):
        commands.append("consensor replay .    # with the unplanned events too")
    facts = {"seed": str(run.seed), "trials": str(run.trials), **run.versions}
    return page.section(
        "To repeat this run",
        TextTable(list(facts), [list(facts.values())], len(facts)),
        page.Code("\n".join(commands)),
        page.Folded("scenario.toml, with every default filled in", [page.Code(tomli_w.dumps(run.scenario))]),
    )
