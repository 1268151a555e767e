"""A power grid's part of a report: what the verdict says of bad data, its charts and its tables."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.core.results import RunResult, Table
from orchestrator.figures import names, page
from orchestrator.figures.choosing import Shown, estimates
from orchestrator.figures.page import Finding
from orchestrator.figures.tables import listing
from orchestrator.problems.grid import figures_charts
from orchestrator.problems.grid.tables import MAYBE_OPEN

_PLACE = {
    name: names.title(name)
    for name in ("snapshot", "row", "measurement", "tag", "kind", "bus", "to_bus", "area")
}
_READING = {name: name for name in ("value", "estimated", "sigma", "unit")} | {
    "residual": "residual, in sigmas"
}
_SNAPSHOT = (
    "snapshot",
    "status",
    "rejected",
    "suspect_branches",
    "unobservable",
    "de_energised",
    "violations",
)
_SUSPICIONS = {
    "open": "seems to be open",
    "half-open": "seems to be open at one end",
    "closed": "seems to be closed",
    "tap": "seems to have another tap",
}


def section(run: RunResult) -> page.Block:
    if not (shown := _shown(run)):
        return None
    first, *others = shown
    when = " in the last snapshot" if "snapshot" in first.result.tables["buses"] else ""
    return page.section(
        "The grid",
        page.Note(f"As {first.result.label} estimates it{when}. Every bus and branch flow is in tables/."),
        page.gallery([figures_charts.areas(first), *figures_charts.estimate(first)]),
        *_tables(first.result.tables),
        *(
            page.Folded(
                one.result.label,
                [page.gallery(figures_charts.estimate(one, named=True)), *_tables(one.result.tables)],
            )
            for one in others
        ),
    )


def findings(run: RunResult) -> list[Finding]:
    tables = next((one.result.tables for one in _shown(run)), {})
    found = [
        *_dead_buses(tables.get("buses", {})),
        *_bad_data(tables),
        *_suspect_branches(tables.get("branches", {})),
    ]
    if kinds := Counter(tables.get("violations", {}).get("kind", [])):
        tally = names.listed([names.counted(count, kind) for kind, count in kinds.items()])
        found.append(Finding(f"The estimate is outside the grid's limits, with {tally}."))
    if run.trials > 1:
        return [Finding(f"{one.text} (The first trial.)", one.tone) for one in found]
    return found


def _shown(run: RunResult) -> list[Shown]:
    return [one for one in estimates(run) if "buses" in one.result.tables]


def _dead_buses(buses: Table) -> Iterator[Finding]:
    energised = dict(zip(buses.get("bus", []), buses.get("energised", []), strict=False))  # the last stands
    if dead := [str(bus) for bus, is_live in energised.items() if not is_live]:
        which = f"Bus {dead[0]} is" if len(dead) == 1 else f"Buses {names.listed(dead, 8)} are"
        when = " in the last snapshot" if "snapshot" in buses else ""
        yield Finding(f"{which} de-energised{when}.", "fair")


def _bad_data(tables: dict[str, Table]) -> Iterator[Finding]:
    planted, rejected = tables.get("gross_errors", {}), tables.get("rejected", {})
    count = len(rejected.get("row", []))
    if not planted.get("row"):
        if count:
            where = f", in {_areas(rejected['area'])}" if "area" in rejected else ""
            yield Finding(f"It rejected {names.counted(count, 'measurement')} as bad data{where}.")
        return
    found, missed = (
        [area for area, was in zip(planted["area"], planted["found"], strict=True) if was == wanted]
        for wanted in (True, False)
    )
    parts = [
        f"{len(areas):,} {'was' if len(areas) == 1 else 'were'} {word} ({_areas(areas)})"
        for word, areas in (("missed", missed), ("found", found))
        if areas
    ]
    total = names.counted(len(planted["row"]), "planted error")
    yield Finding(f"Of {total}, {' and '.join(parts)}.", "fair" if missed else "good")
    if count > len(found):
        yield Finding(f"It also rejected {names.counted(count - len(found), 'good measurement')}.")


def _areas(areas: list[str]) -> str:
    distinct = list(dict.fromkeys(map(str, areas)))
    return f"{'areas' if distinct[1:] else 'area'} {names.listed(distinct, 8)}"


def _suspect_branches(branches: Table) -> Iterator[Finding]:
    columns = (branches.get(name, []) for name in ("from_bus", "to_bus", "suspect"))
    rows = dict.fromkeys((f"{one}–{two}", kind) for one, two, kind in zip(*columns, strict=False) if kind)
    faults = [
        f"branch {name} {_SUSPICIONS.get(kind, 'does not fit its model')}"
        for name, kind in rows
        if kind != MAYBE_OPEN
    ]
    if faults:
        yield Finding(f"The measurements contradict the case: {names.listed(faults)}.", "fair")
    if trips := [name for name, kind in rows if kind == MAYBE_OPEN]:
        which = "branch" if len(trips) == 1 else "one of the branches"
        yield Finding(f"Some buses may be dead, behind a trip of {which} {names.listed(trips, 6)}.", "fair")


def _tables(tables: dict[str, Table]) -> Iterator[page.Block]:
    if (planted := tables.get("gross_errors", {})).get("row"):
        yield page.Heading(names.counted(len(planted["row"]), "planted error"))
        order = sorted(range(len(planted["row"])), key=planted["found"].__getitem__)
        planted = {name: [column[row] for row in order] for name, column in planted.items()}
        planted["found"] = ["found" if was else "missed" for was in planted["found"]]
        yield listing(
            planted, {"found": "", **_PLACE, "size": _READING["residual"]}, len(planted.keys() & _PLACE) + 1
        )
    if (rejected := tables.get("rejected", {})).get("row"):
        units = "" if "unit" in rejected else ", in per unit and degrees"
        yield page.Heading(names.counted(len(rejected["row"]), "rejected measurement") + units)
        rejected = {name: column for name, column in rejected.items() if set(column) - {"", None}}
        yield listing(rejected, _PLACE | _READING, len(rejected.keys() & _PLACE))
    if (violations := tables.get("violations", {})).get("kind"):
        shown = listing(violations, {name: names.title(name) for name in violations})
        yield page.Folded(names.counted(len(violations["kind"]), "violated limit"), [shown])
    if len((snapshots := tables.get("snapshots", {})).get("status", [])) > 1:
        shown = listing(snapshots, {name: names.title(name) for name in _SNAPSHOT}, 2, most=500)
        yield page.Folded(names.counted(len(snapshots["status"]), "snapshot"), [shown])
