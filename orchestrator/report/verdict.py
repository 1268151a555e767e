"""What a run showed, in a few sentences. Failures come first, then doubts, then the result."""

import math
from collections.abc import Iterator

from node_agent.status import Status
from orchestrator.common.formatting import figure, size
from orchestrator.core.aggregation import LUCKY_DB
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import names, rounding
from orchestrator.figures.choosing import SAME_ANSWER, is_central
from orchestrator.figures.page import Banner, Finding
from orchestrator.report import pictures, stream, summary

_RANKING = ("msd_steady_db", "msd_db", "reference_gap")


def banner(run: RunResult) -> Banner:
    ended = [one for one in run if not summary.was_cut_short(run, one)]
    failed = [one for one in ended if one.failures]
    sound = [one for one in ended if one.status.sound and not (one.unscored or one.uncovered)]
    own = [*pictures.findings(run), *stream.findings(run)]
    doubts, remarks = ([one for one in own if (one.tone == "good") == good] for good in (False, True))
    findings = [*_failures(failed), *_interruption(run), *_split(ended)]
    findings += [*stream.suspects(run), *doubts, *_results(run, sound), *remarks]
    findings += [
        Finding(f"{one.label} ends as {one.status}, as the scenario expects.")
        for one in ended
        if not (one.status.sound or one.failures)
    ]
    if run.passed and _expects(run):
        findings.append(Finding("Every expectation held."))
    return Banner.of(findings or [Finding("No algorithm was run.", "fair")])


def _failures(failed: list[AlgorithmResult]) -> Iterator[Finding]:
    by_ending: dict[str, list[str]] = {}
    for one in failed:
        by_ending.setdefault(_what_went_wrong(one), []).append(one.label)
    if by_ending:
        yield Finding(
            "; ".join(f"{names.listed(own)} {what}" for what, own in by_ending.items()) + ".", "bad"
        )
    for line in names.merged((one.label, cause) for one in failed for cause in _causes(one)):
        yield Finding(line, "bad")


def _causes(one: AlgorithmResult) -> list[str]:
    """A stall's first note says what stopped it."""
    explained = {f"status is {Status.STALLED}": note for note in one.notes[:1]}
    return [explained.get(failure, f"{failure}.") for failure in one.failures]


def _what_went_wrong(one: AlgorithmResult) -> str:
    if not one.status.sound:
        return "failed" if one.status == Status.FAILED else f"ended as {one.status}"
    if one.unscored or one.uncovered:
        return "left some nodes without an answer"
    return "did not do what was expected"


def _interruption(run: RunResult) -> Iterator[Finding]:
    if run.interrupted and run.trials > 1:
        yield Finding(f"The run was interrupted. These results cover {summary.finished_trials(run)}.", "fair")
    elif run.interrupted:
        yield Finding("The run was interrupted, so these results are partial.", "fair")


def _split(ended: list[AlgorithmResult]) -> Iterator[Finding]:
    if split := [one for one in ended if one.parts > 1]:
        whole = [one for one in ended if one.parts == 1 and not is_central(one)]
        under = f" under {names.listed([one.label for one in split])}" if whole else ""
        when = " in at least one trial" if any((one.trials or 0) > 1 for one in split) else ""
        yield Finding(
            f"The network ended split into {max(one.parts for one in split):,} parts{under}{when}, so the "
            "nodes have no common answer. Each part is scored on its own data.",
            "fair",
        )


def _results(run: RunResult, sound: list[AlgorithmResult]) -> Iterator[Finding]:
    """The cheapest algorithm to find the centralised answer, and the best of those that did not."""
    settled = [one for one in sound if one.status == Status.CONVERGED and not is_central(one)]
    same = [one for one in settled if one.metrics.get("reference_gap", 1.0) <= SAME_ANSWER]
    exact = sorted(same, key=lambda one: (one.parts, one.bytes))
    if exact:
        yield from _against_collecting(
            f"{exact[0].label} reaches {_answer(exact[0])} in {_cost(exact[0])}.", exact[0]
        )
    if exact[1:] and exact[0].bytes:
        others = [f"{one.label} ({round(one.bytes / exact[0].bytes, 1):,g}× the bytes)" for one in exact[1:]]
        yield Finding(f"{names.listed(others)} {'reach' if others[1:] else 'reaches'} it too.")
    inexact = [one for one in sound if not any(one is other for other in exact)]
    rest = [one for one in inexact if not is_central(one)] or ([] if exact else inexact)
    metric = next((name for name in _RANKING if any(name in one.metrics for one in rest)), None)
    if metric is None:
        yield from (
            Finding(f"{one.label} ran for {_cost(one)}.", "good" if exact else "fair") for one in rest
        )
        return
    best = min(rest, key=lambda one: one.metrics.get(metric, math.inf))
    words = _best_of(run, best, rest, metric)
    if exact:
        yield Finding(f"Of the others, {words}" if rest[1:] else words)
    else:
        first, *more = _against_collecting(words, best)
        yield from (first if _expects(run) else Finding(first.text, "fair"), *more)


def _best_of(run: RunResult, best: AlgorithmResult, rest: list[AlgorithmResult], metric: str) -> str:
    """A lead that luck could give is not called one."""
    bar = best.metrics[metric] + (LUCKY_DB if metric.endswith("_db") else best.metrics[metric] / 10)
    close = [one.label for one in rest if one is not best and one.metrics.get(metric, math.inf) <= bar]
    verb = "does best, with" if rest[1:] and not close else "ends with"
    words = f"{best.label} {verb} {_error(run, best, metric)}, after {_cost(best)}"
    return (
        f"{words}; {names.listed(close)} {'do' if close[1:] else 'does'} about as well."
        if close
        else f"{words}."
    )


def _expects(run: RunResult) -> bool:
    return any(entry.get("expect") for entry in [run.scenario, *run.scenario.get("algorithms", [])])


def _against_collecting(words: str, one: AlgorithmResult) -> Iterator[Finding]:
    if not (one.collect_bytes and one.bytes) or is_central(one):
        yield Finding(words)
    elif one.bytes > one.collect_bytes:
        yield Finding(
            f"{words} Collecting the readings would be cheaper, at {size(one.collect_bytes)}.", "fair"
        )
    elif one.metrics.get("reference_gap", 1.0) > SAME_ANSWER:  # no saving, since it bought less
        yield Finding(words)
        yield Finding(
            f"Collecting the readings would give the centralised answer for {size(one.collect_bytes)}."
        )
    else:
        yield Finding(words)
        times = round(one.collect_bytes / one.bytes, 1)
        ratio = f"{times:,g} times" if times > 1 else "about"
        yield Finding(f"Collecting the readings would take {size(one.collect_bytes)}, {ratio} as much.")


def _answer(one: AlgorithmResult) -> str:
    if one.parts > 1:
        return "each part's own answer"
    if one.details and one.details.picture.get("shortfall"):
        return "a lesser optimum"
    if "timeline" in one.tables:
        return "the last window's exact answer"
    alive = one.details.nodes.get("alive", []) if one.details else []
    return (
        "the centralised answer"
        if all(alive)
        else f"the centralised answer for the {names.counted(sum(alive), 'live node')}"
    )


def _cost(one: AlgorithmResult) -> str:
    return names.counted(one.rounds, "round") + (f" and {size(one.bytes)}" if one.bytes else "")


def _error(run: RunResult, one: AlgorithmResult, metric: str) -> str:
    value, rounded_off = one.metrics[metric], rounding.floor(metric, rounding.size_in(run))
    if value <= rounded_off:
        return "no error beyond rounding"
    if metric == "reference_gap":
        return f"a gap of {figure(metric, value)} to the centralised answer"
    words = f"{'an' if metric == 'msd_db' else 'a steady'} MSD of {value:.1f} dB"
    floors = [other.metrics.get(metric) for other in run if is_central(other) and not is_central(one)]
    floor = min((level for level in floors if level is not None), default=one.metrics.get("msd_central_db"))
    if floor is not None:
        words += f" (centralised: {floor:.1f} dB)" if floor > rounded_off else " (centralised: exact)"
    words, gap = words.replace("-", "−"), one.metrics.get("reference_gap")
    return (
        f"{words} and a gap of {figure('reference_gap', gap)}"
        if gap is not None and gap > SAME_ANSWER
        else words
    )
