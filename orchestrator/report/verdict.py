"""The top of a report: what the run showed, in a sentence and a table."""

from markupsafe import Markup

from node_agent.status import Status
from orchestrator import problem_registry
from orchestrator.common.formatting import figure, rows_sentence, size
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import charts, names, page
from orchestrator.figures.choosing import SAME_ANSWER, is_central
from orchestrator.report import faults

_PLACES = {"sim": "in the simulator", "mqtt": "over MQTT", "docker": "in containers", "fleet": "on a fleet"}
_TONES = {Status.CONVERGED: "good", Status.BUDGET: "fair"}
_RANKING = ("msd_steady_db", "msd_db", "reference_gap")
_COSTS = ("rounds", "messages", "bytes", "joules", "airtime_s", "lifetime_s", "seconds")


def setting(run: RunResult) -> str:
    """Such as "55 nodes over MQTT, with 20% link loss."."""
    trouble = faults.lasting(run.scenario)
    if events := run.scenario.get("faults", {}).get("events"):
        trouble.append(names.counted(len(events), "scheduled event"))
    sentences = [
        f"{names.counted(run.nodes, 'node')} {_PLACES[run.on]}"
        + (f", with {names.listed(trouble, 20)}" if trouble else ""),
        f"Means over {run.trials} trials" * (run.trials > 1 and not run.interrupted),
        rows_sentence(run.rows_used, run.rows_skipped).rstrip(".") if run.rows_used is not None else "",
    ]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def banner(run: RunResult) -> str:
    failures = [f"{one.label}: {failure}." for one in run for failure in one.failures]
    findings = _findings(run)
    if run.interrupted:
        return page.banner("The run was interrupted, so these results are partial.", "fair")
    if failures:
        failed = [one for one in run if one.failures]
        status, *others = {one.status for one in failed}
        what = "did not do what was expected" if others or status in _TONES else f"ended as {status}"
        headline = f"{names.listed([one.label for one in failed])} {what}."
        return page.banner(headline, "bad", page.bullets(failures + findings))
    entries = [run.scenario, *run.scenario.get("algorithms", [])]
    held = ["Every expectation held."] * any(entry.get("expect") for entry in entries)
    return page.banner(
        findings[0], "good" if held or _exact(run) else "fair", page.bullets(findings[1:] + held)
    )


def table(run: RunResult) -> str:
    if not run.results:
        return ""
    measured = dict.fromkeys(name for one in run for name in one.metrics)
    if any(map(is_central, run)):
        measured.pop("msd_central_db", None)  # it has a row of its own
    metrics = [name for name in problem_registry.find(run[0].problem).metric_names if name in measured]
    costs = [name for name in _COSTS if any(getattr(one, name) is not None for one in run)]
    rows = [
        [
            page.join([_swatch(at), one.label]),
            page.badge(one.status, _TONES.get(one.status, "bad")),
            *(figure(name, one.metrics.get(name)) for name in metrics),
            *(figure(name, getattr(one, name)) for name in costs),
        ]
        for at, one in enumerate(run)
    ]
    return page.table(["algorithm", "status", *map(names.title, metrics + costs)], rows, text_columns=2)


def notes(run: RunResult) -> str:
    used = {"bytes", *(name for one in run for name in one.metrics)}
    meanings = [words for name, words in names.MEANINGS.items() if name in used and run.results]
    if any(one.status == Status.BUDGET for one in run):
        meanings.append("“budget” means that it ran for all the rounds it was given.")
    if run.trials > 1:
        meanings.append("Curves and this table cover every trial; the other pictures show the first.")
    owners: dict[str, list[str]] = {}
    for one in run:
        for note in one.notes:
            owners.setdefault(note, []).append(one.label)
    remarks = [*run.notes, *(f"{', '.join(labels)}: {note}" for note, labels in owners.items())]
    return page.join([page.note(" ".join(meanings)), page.bullets(remarks)])


def _swatch(at: int) -> str:
    return Markup('<span class="swatch" style="background:{}"></span>').format(charts.colour(at))


def _exact(run: RunResult) -> list[AlgorithmResult]:
    """The networked algorithms that found the centralised answer, cheapest first."""
    settled = [one for one in run if one.status == Status.CONVERGED and not is_central(one)]
    same = [one for one in settled if one.metrics.get("reference_gap", 1.0) <= SAME_ANSWER]
    return sorted(same, key=lambda one: one.bytes)


def _findings(run: RunResult) -> list[str]:
    """The main finding first."""
    exact, findings = _exact(run), []
    if exact:
        findings.append(f"{exact[0].label} reaches the centralised answer in {_cost(exact[0])}.")
    if exact[1:] and exact[0].bytes:
        others = [f"{one.label} ({round(one.bytes / exact[0].bytes, 1):,g}× the bytes)" for one in exact[1:]]
        findings.append(f"So {'do' if len(others) > 1 else 'does'} {names.listed(others)}.")
    sound = [one for one in run if one.status in _TONES and not any(one is other for other in exact)]
    rest = [one for one in sound if not is_central(one)] or ([] if exact else sound)
    metric = next((name for name in _RANKING if any(name in one.metrics for one in rest)), "")
    if metric:
        best = min(rest, key=lambda one: one.metrics.get(metric, float("inf")))
        opening = "Of the others, " if exact and len(rest) > 1 else ""
        verb = "does best, with" if len(rest) > 1 else "ends with"
        findings.append(f"{opening}{best.label} {verb} {_error(run, best, metric)}, after {_cost(best)}.")
    unsound = [one for one in run if one.status not in _TONES and not one.failures]
    findings += [f"{one.label} ends as {one.status}, as the scenario expects." for one in unsound]
    return findings or [f"{one.label} ran for {_cost(one)}." for one in sound]


def _cost(one: AlgorithmResult) -> str:
    return names.counted(one.rounds, "round") + (f" and {size(one.bytes)}" if one.bytes else "")


def _error(run: RunResult, one: AlgorithmResult, metric: str) -> str:
    value = one.metrics[metric]
    if metric == "reference_gap":
        return f"a gap of {figure(metric, value)} to the centralised answer"
    floors = [other.metrics.get(metric) for other in run if is_central(other) and not is_central(one)]
    floor = min((level for level in floors if level is not None), default=one.metrics.get("msd_central_db"))
    words = f"{'an' if metric == 'msd_db' else 'a steady'} MSD of {value:.1f} dB"
    words = (words if floor is None else f"{words} (centralised: {floor:.1f} dB)").replace("-", "−")
    gap = one.metrics.get("reference_gap")
    return (
        f"{words} and a gap of {figure('reference_gap', gap)}" if gap is not None and _exact(run) else words
    )
