"""What ran, the table of every algorithm's figures, and the notes under it."""

from node_agent.status import Status
from orchestrator.common.formatting import figure, rows_sentence
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import charts, names, page, rounding
from orchestrator.figures.choosing import is_central
from orchestrator.figures.tables import Cell, TextTable
from orchestrator.report import faults

_PLACES = {"sim": "in the simulator", "mqtt": "over MQTT", "docker": "in containers", "fleet": "on a fleet"}
_COSTS = ("rounds", "messages", "bytes", "collect_bytes", "joules", "airtime_s", "lifetime_s", "seconds")


def setting(run: RunResult) -> str:
    """Such as "55 nodes over MQTT, with 20% link loss."."""
    trouble = faults.lasting(run.scenario)
    if events := run.scenario.get("faults", {}).get("events"):
        trouble.append(names.counted(len(events), "scheduled event"))
    place = f"{names.counted(run.nodes, 'node')} {_PLACES[run.on]}"
    sentences = [f"{place}, with {names.listed(trouble, 20)}." if trouble else f"{place}."]
    if run.trials > 1 and run.results:
        sentences.append(f"Means over {finished_trials(run)}.")
    if run.rows_used is not None:
        sentences.append(rows_sentence(run.rows_used, run.rows_skipped))
    return " ".join([*sentences, names.dated(run.date)]).strip()


def finished_trials(run: RunResult) -> str:
    """Such as "200 trials", or "20 finished trials of 200"."""
    counts = sorted({run.trials if one.trials is None else one.trials for one in run} - {0}) or [0]
    if counts == [run.trials]:
        return (
            "the trials that had run"
            if run.interrupted and run[0].trials is None
            else f"{run.trials:,} trials"
        )
    fewest = f"{counts[0]:,} to " if counts[1:] else ""
    return f"{fewest}{names.counted(counts[-1], 'finished trial')} of {run.trials:,}"


def was_cut_short(run: RunResult, one: AlgorithmResult) -> bool:
    """Whether Ctrl-C came in this algorithm's first trial, which is no failure of its own."""
    first_trial = all((other.trials or 0) <= 1 for other in run)
    return run.interrupted and first_trial and one is run[-1] and one.trials == 0


def table(run: RunResult) -> TextTable | None:
    if not run.results:
        return None
    metrics, size = _metrics(run), rounding.size_in(run)
    costs = [name for name in _COSTS if any(getattr(one, name) is not None for one in run)]
    if run.trials > 1 and len({one.trials for one in run}) > 1:
        costs.append("trials")
    rows: list[list[str | Cell]] = [
        [
            Cell(one.label, swatch=charts.colour(at)),
            _badge(run, one),
            *(rounding.shown(name, one.metrics.get(name), size) for name in metrics),
            *(figure(name, getattr(one, name)) for name in costs),
        ]
        for at, one in enumerate(run)
    ]
    return TextTable(["algorithm", "status", *map(names.title, metrics + costs)], rows, text_columns=2)


def notes(run: RunResult) -> list[page.Block]:
    used = {name for one in run for name in ("bytes", *one.metrics)}
    used |= {"collect_bytes" for one in run if one.collect_bytes is not None}
    meanings = [words for name, words in names.MEANINGS.items() if name in used]
    if any(one.status == Status.BUDGET for one in run):
        meanings.append("“budget” means that it ran for all the rounds it was given.")
    if run.trials > 1:
        meanings.append(
            "Curves and this table cover every finished trial; the other pictures show the first."
        )
    remarks = names.merged(((one.label, note) for one in run for note in one.notes), alike=run.trials > 1)
    return [page.Note(" ".join(meanings)), page.Bullets([*dict.fromkeys(run.notes), *remarks])]


def _metrics(run: RunResult) -> list[str]:
    """The centralised MSD is left out where it has a row of its own."""
    return [name for name in run.metric_names if name != "msd_central_db" or not any(map(is_central, run))]


def _badge(run: RunResult, one: AlgorithmResult) -> Cell:
    if was_cut_short(run, one):
        return Cell("interrupted", "fair")
    if not one.status.sound or one.unscored or one.uncovered:
        return Cell(one.status, "bad")
    return Cell(one.status, "good" if one.status == Status.CONVERGED else "fair")
