"""What went wrong in the network and when: lasting faults, events, and the count of live nodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from node_agent.arrays import Plain
from orchestrator.core.results import RunResult
from orchestrator.figures import charts, names, page
from orchestrator.figures.choosing import is_central
from orchestrator.figures.curves import curve

_MOST_LANES, _MOST_ROWS = 14, 200
_COLOURS = {"lasting": "#aab4c2", "dead": charts.RED, "asleep": "#6a4fc2", "severed": "#e07b00"}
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


@dataclass(frozen=True)
class Spell:
    kind: str  # a key of _COLOURS
    words: str
    first: float
    last: float


def lasting(scenario: Plain) -> list[str]:
    """The faults that hold throughout a run, in a few words each."""
    given = {key: value for key, value in scenario.get("faults", {}).items() if (key, value) != ("bits", 64)}
    return [
        words.replace("{:.0%}", f"{100 * given[key]:g}%") if "%" in words else words.format(given[key])
        for key, words in _LASTING.items()
        if given.get(key)
    ]


def describe(event: Plain, ids: Sequence[str]) -> str:
    """Such as "crash of node 7"."""
    groups = [[ids[node] for node in group] for group in event["groups"]]
    if event["kind"] == "heal":
        return "all links healed"
    if event["kind"] == "cut":
        return f"link{'s' * (len(groups) > 1)} {names.listed(['–'.join(pair) for pair in groups])} cut"
    nodes = _nodes([name for group in groups for name in group])
    verbs = {"sleep": f"asleep for {names.counted(event['rounds'], 'round')}", "partition": "split off"}
    return f"{nodes} {verbs.get(event['kind'], event['kind'] + 'ed')}"


def section(run: RunResult) -> str:
    networked = [one for one in run if one.details and not is_central(one)]
    if not (networked and run.network):
        return ""
    ids = run.network.ids
    end = max(max(one.history["round"], default=0) for one in networked)
    spells = [Spell("lasting", words, 0, end) for words in lasting(run.scenario)]
    rows: list[tuple[int, str, str]] = []
    for one in networked:
        events = one.details.events if one.details else []
        own = list(_spells(events, ids, end))
        planned = set(_spells([event for event in events if event["planned"]], ids, end))
        owner = f" ({one.label})" * (len(networked) > 1)
        spells += [s if s in planned else Spell(s.kind, s.words + owner, s.first, s.last) for s in own]
        rows += [
            (
                event["round"],
                describe(event, ids),
                "the scenario" if event["planned"] else f"unplanned{owner}",
            )
            for event in events
        ]
    listing = [[f"{at:,}", words, cause] for at, words, cause in sorted(dict.fromkeys(rows))]
    table = page.table(["round", "event", "cause"], listing[:_MOST_ROWS], 3)
    more = page.note(f"details.json has all {len(listing):,}.") if len(listing) > _MOST_ROWS else ""
    return page.section(
        "Faults",
        page.gallery([_timeline([s for s in dict.fromkeys(spells) if s.first <= end], end), _alive(run)]),
        page.folded(names.counted(len(listing), "event"), table, more) if listing else "",
    )


def _nodes(ids: list[str]) -> str:
    return f"node{'s' * (len(ids) > 1)} {names.listed(ids)}"


def _spells(events: list[Plain], ids: Sequence[str], end: int) -> Iterator[Spell]:
    """Each event that starts a fault, until whatever ends it."""
    died: dict[int, int] = {}
    outages: dict[tuple[int, int], list[str]] = {}
    severed: list[Plain] = []
    for event in [*events, None]:
        at, kind = (event["round"], event["kind"]) if event else (end, "end")
        if event and kind == "crash":
            died = dict.fromkeys(event["groups"][0], at) | died
        elif event and kind == "sleep":
            words = f"{_nodes([ids[node] for node in event['groups'][0]])} asleep"
            yield Spell("asleep", words, at, min(at + event["rounds"], end))
        if kind in ("restart", "end"):
            for node in event["groups"][0] if event else list(died):
                if node in died:
                    outages.setdefault((died.pop(node), at), []).append(ids[node])
        over = [old for old in severed if kind in ("heal", "end") or old["kind"] == kind == "partition"]
        yield from (Spell("severed", describe(old, ids), old["round"], at) for old in over)
        severed = [old for old in severed if old not in over] if over else severed
        if event and kind in ("cut", "partition"):
            severed.append(event)
    yield from (Spell("dead", f"{_nodes(nodes)} down", *rounds) for rounds, nodes in outages.items())


def _timeline(spells: list[Spell], end: int) -> str:
    if not spells:
        return ""
    spells = sorted(spells, key=lambda spell: (spell.kind != "lasting", spell.first))
    crowded = len({spell.words for spell in spells}) > _MOST_LANES
    kinds = {"dead": "nodes down", "asleep": "nodes asleep", "severed": "links severed"}
    lanes = [kinds.get(spell.kind, spell.words) if crowded else spell.words for spell in spells]
    order = {lane: at for at, lane in enumerate(dict.fromkeys(lanes))}
    bars = {
        "type": "bar",
        "orientation": "h",
        "base": [spell.first for spell in spells],
        "x": [max(spell.last - spell.first, end / 300) for spell in spells],
        "y": [order[lane] for lane in lanes],
        "width": 0.55,
        "marker": {"color": [_COLOURS[spell.kind] for spell in spells]},
        "hovertext": [f"{charts.text(s.words)}: rounds {s.first:,} to {s.last:,}" for s in spells],
        "hoverinfo": "text",
    }
    labels = [charts.text(lane if len(lane) < 46 else lane[:44] + "…") for lane in order]
    y = {"tickvals": list(order.values()), "ticktext": labels, "range": [len(order) - 0.4, -0.6]}
    x = charts.axis("rounds", range=[0, max(end, 1)])
    chart = charts.chart([bars], x, y | {"showgrid": False}, 64 + 26 * len(order), barmode="overlay")
    return page.figure("Timeline", chart, wide=True)


def _alive(run: RunResult) -> str:
    """Only where some node died: a drained battery shows here and nowhere else."""
    curves = {at: curve(one.history, "alive") for at, one in enumerate(run) if not is_central(one)}
    fewest = min((own.mean.min() for own in curves.values() if own), default=run.nodes)
    if fewest >= run.nodes:
        return ""
    traces = [
        charts.line(run[at].label, own.x, own.mean, charts.colour(at), charts.dash(at))
        for at, own in curves.items()
        if own
    ]
    for trace in traces:
        trace["line"]["shape"] = "hv"
    y = charts.axis("live nodes", dtick=math.ceil((run.nodes - fewest) / 4))
    chart = charts.chart(traces, charts.axis("rounds"), y, 220, showlegend=True)
    return page.figure("Live nodes", chart, wide=True)
