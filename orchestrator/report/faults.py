"""What went wrong in the network and when: lasting faults, events, and the count of live nodes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from node_agent.arrays import Plain
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import charts, names, page
from orchestrator.figures.charts import Axis, Chart, Line, Series, Spans
from orchestrator.figures.choosing import is_central
from orchestrator.figures.curves import curve
from orchestrator.figures.tables import TextTable

_MOST_LANES, _MOST_ROWS = 14, 200
#: Each kind of spell's colour, and its lane where there are too many for one each.
_SPELLS = {
    "lasting": ("#aab4c2", ""),
    "absent": (charts.GREY, "nodes yet to join"),
    "dead": (charts.RED, "nodes down"),
    "asleep": ("#6a4fc2", "nodes asleep"),
    "severed": (charts.AMBER, "links severed"),
}
_VERBS = {"partition": "split off", "absent": "yet to join"}
_LASTING = {
    "link_loss": "{:.0%} link loss",
    "burst_length": "bursts of {:g} rounds",
    "distance_loss": "{:.0%} loss at full range",
    "link_table": "measured links",
    "links": "lossy links",
    "sleep": "{:.0%} sleep",
    "idle": "{:.0%} idling",
    "duty_cycle": "awake {0[awake]} rounds in {0[period]}",
    "delay": "delays up to {} rounds",
    "duplicate": "{:.0%} duplicates",
    "clock_skew": "{:.0%} clock skew",
    "noise": "link noise of {:g}",
    "bits": "{}-bit values",
    "movement": "moving nodes",
    "nodes": "faults of single nodes",
}


class Happening(msgspec.Struct):
    """An event as a reader sees it. Its kind may also be `absent` or `join`, for a node that comes late."""

    round: int
    kind: str
    groups: list[list[int]] = []
    rounds: int = 0
    planned: bool = True

    def words(self, ids: Sequence[str]) -> str:
        """Such as "node 7 crashed"."""
        if self.kind == "heal":
            return "all links healed"
        if self.kind == "cut":
            pairs = ["–".join(ids[node] for node in pair) for pair in self.groups]
            return f"{'links' if pairs[1:] else 'link'} {names.listed(pairs)} cut"
        nodes = _nodes([ids[node] for group in self.groups for node in group])
        if self.kind == "sleep":
            return f"{nodes} asleep for {names.counted(self.rounds, 'round')}"
        return f"{nodes} {_VERBS.get(self.kind, f'{self.kind}ed')}"


class Spell(NamedTuple):
    kind: str  # a key of _SPELLS
    words: str
    first: float
    last: float


def happenings(result: AlgorithmResult) -> list[Happening]:
    return with_joins(msgspec.convert(result.details.events, list[Happening])) if result.details else []


def with_joins(events: Iterable[Happening]) -> list[Happening]:
    """The engine has a late joiner crash before the first round, and restart when it joins."""
    absent: set[int] = set()
    told = []
    for event in events:
        if event.kind == "crash" and event.round == 0:
            absent.update(event.groups[0])
            event = msgspec.structs.replace(event, kind="absent")
        elif event.kind == "restart" and absent.issuperset(event.groups[0]):
            absent.difference_update(event.groups[0])
            event = msgspec.structs.replace(event, kind="join")
        told.append(event)
    return told


def lasting(scenario: Plain) -> list[str]:
    """The faults that hold throughout a run, in a few words each."""
    given = {key: value for key, value in scenario.get("faults", {}).items() if (key, value) != ("bits", 64)}
    return [
        words.replace("{:.0%}", f"{100 * given[key]:g}%") if "%" in words else words.format(given[key])
        for key, words in _LASTING.items()
        if given.get(key)
    ]


def section(run: RunResult) -> page.Block:
    networked = [one for one in run if one.details and not is_central(one)]
    if not (networked and run.network):
        return None
    ids = run.network.ids
    end = max(max(one.history.get("round", ()), default=0) for one in networked)
    spells = [Spell("lasting", words, 0, end) for words in lasting(run.scenario)]
    rows: list[tuple[int, str, str]] = []
    for one in networked:
        events, owner = happenings(one), f" ({one.label})" if networked[1:] else ""
        planned = set(_spells([event for event in events if event.planned], ids, end))
        spells += [
            s if s in planned else s._replace(words=s.words + owner) for s in _spells(events, ids, end)
        ]
        causes = {True: "the scenario", False: f"unplanned{owner}"}
        rows += [(event.round, event.words(ids), causes[event.planned]) for event in events]
    listing = [[f"{at:,}", words, cause] for at, words, cause in sorted(dict.fromkeys(rows))]
    table = TextTable(["round", "event", "cause"], listing, 3).head(_MOST_ROWS)
    return page.section(
        "Faults",
        page.gallery([_timeline([s for s in dict.fromkeys(spells) if s.first <= end], end), _alive(run)]),
        page.Folded(names.counted(len(listing), "event"), [table]) if listing else None,
    )


def _nodes(ids: list[str]) -> str:
    return f"{'nodes' if ids[1:] else 'node'} {names.listed(ids)}"


def _spells(events: list[Happening], ids: Sequence[str], end: int) -> Iterator[Spell]:
    """Each event that starts a fault, until whatever ends it."""
    away: dict[int, tuple[str, int]] = {}  # by node: the kind of spell, and its first round
    outages: dict[tuple[str, int, int], list[str]] = {}
    severed: list[Happening] = []
    for event in [*events, Happening(end, "end")]:
        at, kind = event.round, event.kind
        if kind in ("crash", "absent"):
            away = dict.fromkeys(event.groups[0], ("dead" if kind == "crash" else kind, at)) | away
        elif kind == "sleep":
            words = f"{_nodes([ids[node] for node in event.groups[0]])} asleep"
            yield Spell("asleep", words, at, min(at + event.rounds, end))
        elif kind in ("restart", "join", "end"):
            for node in sorted(away.keys() & event.groups[0] if event.groups else away):
                outages.setdefault((*away.pop(node), at), []).append(ids[node])
        over = [old for old in severed if kind in ("heal", "end") or old.kind == kind == "partition"]
        yield from (Spell("severed", old.words(ids), old.round, at) for old in over)
        severed = [old for old in severed if old not in over] if over else severed
        if kind in ("cut", "partition"):
            severed.append(event)
    for (kind, first, last), nodes in outages.items():
        yield Spell(kind, f"{_nodes(nodes)} {_VERBS.get(kind, 'down')}", first, last)


def _timeline(spells: list[Spell], end: int) -> Chart | None:
    if not spells:
        return None
    spells = sorted(spells, key=lambda spell: (spell.kind != "lasting", spell.first))
    crowded = len({spell.words for spell in spells}) > _MOST_LANES
    lanes = [(crowded and _SPELLS[spell.kind][1]) or spell.words for spell in spells]
    order = {lane: at for at, lane in enumerate(dict.fromkeys(lanes))}
    bars = Spans(
        "",
        [spell.first for spell in spells],
        [order[lane] for lane in lanes],
        end=[max(spell.last, spell.first + end / 300) for spell in spells],
        colours=[_SPELLS[spell.kind][0] for spell in spells],
        hover=[f"{spell.words}: rounds {spell.first:,} to {spell.last:,}" for spell in spells],
    )
    x, y = Axis("rounds", range=(0, max(end, 1))), charts.lanes(names.clipped(list(order), 36))
    return Chart("Timeline", [bars], x, y, height=64 + 26 * len(order), wide=True)


def _alive(run: RunResult) -> Chart | None:
    """Only where some node died: a drained battery shows here and nowhere else."""
    found = {at: curve(one.history, "alive") for at, one in enumerate(run) if not is_central(one)}
    curves = {at: own for at, own in found.items() if own}
    fewest = math.floor(min((own.mean.min() for own in curves.values()), default=run.nodes))
    if fewest >= run.nodes:
        return None
    late = any(event.kind == "absent" for one in run for event in happenings(one))
    first = 1 if late else 0  # round 0 counts the nodes that are yet to join
    lines: list[Series] = [
        Line(
            run[at].label,
            own.x[first:],
            own.mean[first:],
            charts.colour(at),
            dash=charts.dash(at),
            steps=True,
        )
        for at, own in curves.items()
    ]
    counts = range(run.nodes, fewest - 1, -math.ceil((run.nodes - fewest) / 4))
    y = Axis("live nodes", ticks=[(count, f"{count:,}") for count in counts])
    return Chart("Live nodes", lines, Axis("rounds"), y, height=220, wide=True)
