"""The sentences that go with a grid's estimate."""

from collections import defaultdict

import numpy as np

from node_agent.algorithms.grid.maths.data import SLACK_BUS
from node_agent.algorithms.grid.maths.taps import TapChangers
from node_agent.arrays import Ints, Mask
from node_agent.status import Status
from orchestrator.problem import Columns
from orchestrator.problems.grid.case import some
from orchestrator.problems.grid.exports import Export
from orchestrator.problems.grid.solution import Solution

_TROUBLE = {
    Status.STALLED: "the iteration did not settle",
    Status.DIVERGED: "the iteration diverged",
    Status.FAILED: "the measurements disagree in a way that no single faults explain",
}
_FAULTS = {
    "open": "is reported closed, but the measurements show it open, and it is taken so",
    "half-open": "is open at one end only, as the measurements show, and it is taken so",
    "closed": "is reported open, but the measurements show it closed, and it is taken so",
    "tap": "is not on the tap reported; the measurements give {tap}, which is used",
    "model": "does not behave as its model says, whether open or closed; check its impedance",
}
MOST_NOTES = 10  # notes of one kind
UNSEEN_SIGMAS = 20


def notes_on(
    solutions: list[Solution], shown: Mask, rows: Columns, threshold: float, screened: bool
) -> list[str]:
    return [
        *_on_snapshots(solutions),
        *_on_branches(solutions),
        *_on_buses(solutions, shown),
        *_on_rows(rows, threshold, screened),
        *solutions[0].division.case.notes,
    ]


def notes_on_skipped(export: Export, skipped: dict[str, Ints]) -> list[str]:
    tags = export.raw.column("tag")

    def named(row: int) -> str:
        return tags.names[tags.codes[row]] or f"{export.place} {export.lines[row]}"

    return [f"Skipped ({reason}): {some(list(map(named, rows)))}." for reason, rows in skipped.items()]


def _on_snapshots(solutions: list[Solution]) -> list[str]:
    labels, notes = solutions[0].division.snapshots, []
    for status, trouble in _TROUBLE.items():
        if failed := [labels[one.snapshot] for one in solutions if one.status == status]:
            which = f"snapshot {some(failed)}" if len(labels) > 1 else "this estimate"
            notes.append(
                f"Do not rely on {which}: {trouble}. Check the units, signs, sigmas and switch states."
            )
    return notes


def _on_branches(solutions: list[Solution]) -> list[str]:
    case, found, notes = solutions[0].division.case, defaultdict(list), []
    for one in solutions:
        for branch_and_fault in one.faults.items():
            found[branch_and_fault].append(one)
    for (branch, fault), where in list(found.items())[:MOST_NOTES]:
        name, circuit = "-".join(map(str, case.numbers[case.ends[branch]])), case.assets.circuit[branch]
        name += f", circuit {circuit}," if circuit > 1 else ""
        what, tap = ("Transformer", _tap_of(where[-1], branch)) if fault == "tap" else ("Branch", "")
        notes.append(f"{what} {name} {_FAULTS[fault].format(tap=tap)}{_when(where)}.")
    if rivals := sorted({branch for one in solutions for branch in one.rival_branches}):
        names = some(["-".join(map(str, ends)) for ends in case.numbers[case.ends[rivals]]])
        notes.append(f"A fault on branch {names} fits about as well. The standard errors allow for it.")
    if breaks := list(dict.fromkeys(branch for one in solutions[::-1] for branch in one.possible_breaks)):
        names = some(["-".join(map(str, ends)) for ends in case.numbers[case.ends[breaks]]])
        notes.append(
            f"The readings also fit an unreported trip of branch {names}. The buses that this would cut off "
            "are unobservable, or have standard errors that reach down to 0 volts."
        )
    return notes


def _tap_of(solution: Solution, branch: int) -> str:
    assets, at = solution.division.case.assets, np.array([branch])
    (position,) = TapChangers.of(assets.tap_steps, at).position_at(solution.ratio[at] / assets.ratio[at])
    return f"a ratio of {solution.ratio[branch]:.4f}" if np.isnan(position) else f"position {position:z.1f}"


def _on_buses(solutions: list[Solution], shown: Mask) -> list[str]:
    case, labels = solutions[0].division.case, solutions[0].division.snapshots
    magnitudes = np.any([one.reported & np.isnan(one.voltage[:, 0]) for one in solutions], axis=0)
    references = np.isin(
        np.arange(len(shown)),
        np.concatenate([one.references[~one.blind[one.references]] for one in solutions]),
    )
    groups = {
        "Unobservable: the measurements do not determine the voltage at bus {}.": magnitudes,
        "Unobservable: nothing ties the angle at bus {} to a reference; its magnitude is known.": (
            np.any([one.blind for one in solutions], axis=0) & ~magnitudes
        ),
        "Presumed live: no reading shows life at bus {} or beyond, so an unreported trip may go unseen.": (
            shown & solutions[-1].presumed_live
        ),
        "Where no slack can serve, angles are referred to bus {}.": references & (case.rank != SLACK_BUS),
        "No live area owns bus {}, so it has no estimate.": shown & ~solutions[-1].reported,
        "Bus {} is out of service, and is left out.": ~shown,
    }
    notes = [note.format(some(case.numbers[buses], 30)) for note, buses in groups.items() if buses.any()]
    if len(labels) > 1 and (blind := [labels[one.snapshot] for one in solutions if one.blind.any()]):
        notes.append(f"The unobservable buses are in snapshot {some(blind)}.")
    return notes + _on_dead_buses(solutions, shown)


def _on_dead_buses(solutions: list[Solution], shown: Mask) -> list[str]:
    """Buses that are dead in the same snapshots go together, and those of the last snapshot come first."""
    dead, groups = np.array([one.dead for one in solutions]) & shown, defaultdict(list)
    for bus in np.flatnonzero(dead.any(axis=0)):
        groups[tuple(np.flatnonzero(dead[:, bus]).tolist())].append(solutions[0].division.case.numbers[bus])
    notes = [
        f"De-energised: bus {some(groups[when], 30)}{_when([solutions[at] for at in when])}."
        for when in sorted(groups, key=lambda when: -when[-1])
    ]
    rest = ["The table `buses` has more that were de-energised."] if len(notes) > MOST_NOTES else []
    return notes[:MOST_NOTES] + rest


def _when(where: list[Solution]) -> str:
    labels = where[0].division.snapshots
    if len(labels) == 1:
        return ""
    if len(where) == len(labels):
        return " (in every snapshot)"
    return f" (snapshot {some([labels[one.snapshot] for one in where], 5)})"


def _on_rows(rows: Columns, threshold: float, screened: bool) -> list[str]:
    place = "measurement" if "measurement" in rows else "row"

    def listing(mask: Mask, limit: int) -> str:
        at = np.flatnonzero(mask & (rows["row"] > 0))
        at = at[np.argsort(rows["row"][at])]
        tags = rows["tag"][at[:limit]] if "tag" in rows else [""] * len(at[:limit])
        first = [
            f"{row} ({tag})" if tag else row for row, tag in zip(rows[place][at[:limit]], tags, strict=True)
        ]
        return f"{place} {some([*first, *at[limit:]], limit)}"

    notes, read = [], rows["row"] > 0
    if (rows["rejected"] & read).any():
        notes.append(f"Rejected as bad data: {listing(rows['rejected'], 30)}.")
    if len(loaded := np.unique(rows["bus"][rows["rejected"] & ~read])):
        notes.append(
            f"The case has nothing at bus {some(loaded)}, but the measurements show an injection there."
        )
    if (rows["suspect"] & read).any():
        cause = "They cannot be told apart, and rejecting them all would leave buses unobservable"
        allowed = "it"
        if "pseudo" in rows and (rows["suspect"] & rows["pseudo"]).any():
            cause = (
                "The forecasts (pseudo-measurements) disagree with the real meters, and may not outvote them"
            )
            allowed = "wrong forecasts, but not for unreported switching"
        kept = listing(rows["suspect"], 10)
        notes.append(f"Suspect, but kept: {kept}. {cause}. The standard errors allow for {allowed}.")
    if (rows["critical"] & read).any():
        notes.append(f"Critical, so that an error in it cannot be detected: {listing(rows['critical'], 10)}.")
    normalised = rows["normalised_residual"]
    used = ~rows["rejected"] & ~rows["suspect"] & np.isfinite(normalised)
    weak = used & read & (UNSEEN_SIGMAS * abs(rows["residual"]) < threshold * abs(normalised))
    if screened and (weak := weak & ~rows["pseudo"] if "pseudo" in rows else weak).any():
        rest = f"an error of {UNSEEN_SIGMAS} sigmas may go unseen: {listing(weak, 10)}"
        notes.append(f"Weakly checked, so that {rest}.")
    if screened and used.sum() > 30 and (excess := np.sqrt(np.mean(normalised[used] ** 2))) > 1.5:
        notes.append(
            f"The residuals are {excess:.1f} times what sigmas imply: the standard errors are too small."
        )
    if not screened and (large := abs(normalised) > threshold).any():
        worst = rows[place][large][np.argmax(abs(normalised[large]))]
        notes.append(f"{place.title()} {worst} looks like bad data, and was kept as `bad_data` asks.")
    return notes
