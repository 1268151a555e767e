"""A run's report, section by section."""

import tomli_w

from orchestrator.common.formatting import size
from orchestrator.core.results import RunResult
from orchestrator.figures import maps, page
from orchestrator.report import energy, faults, pictures, progress, verdict


def render(run: RunResult) -> str:
    """One HTML file that needs nothing else."""
    parts = [
        verdict.banner(run),
        verdict.table(run),
        verdict.notes(run),
        progress.section(run),
        pictures.section(run),
        maps.section(run),
        energy.section(run),
        faults.section(run),
        _transport(run),
        _recipe(run),
    ]
    description = run.scenario.get("description")
    lead = page.join(
        [page.tag("span", description, "description") if description else "", verdict.setting(run)]
    )
    return page.document(run.name, lead, parts)


def _transport(run: RunResult) -> str:
    counts = list(dict.fromkeys(name for one in run for name in one.transport))
    if not counts:
        return ""
    rows = [
        [
            one.label,
            *((size if "bytes" in name else "{:,}".format)(one.transport.get(name, 0)) for name in counts),
        ]
        for one in run
        if one.transport
    ]
    table = page.table(["algorithm", *(name.replace("_", " ") for name in counts)], rows)
    return page.section("MQTT's own traffic", table)


def _recipe(run: RunResult) -> str:
    command = "consensor run scenario.toml" + f" --on {run.on}" * (run.on != "sim")
    if any(not event["planned"] for one in run if one.details for event in one.details.events):
        command += "\nconsensor replay .    # with the unplanned events too"
    facts = {"seed": str(run.seed), "trials": str(run.trials), **run.versions}
    return page.section(
        "To repeat this run",
        page.table(list(facts), [list(facts.values())], text_columns=len(facts)),
        page.code(command),
        page.folded("scenario.toml, with every default filled in", page.code(tomli_w.dumps(run.scenario))),
    )
