"""The live view of a fleet's health. It only looks; commands are for `consensor fleet`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import numpy as np

from node_agent.arrays import Floats
from node_agent.transport.protocol import Currency
from orchestrator.common.formatting import figure, number, printable
from orchestrator.figures import charts, maps, names, page
from orchestrator.figures.charts import Chart, Points, Series
from orchestrator.figures.placement import place
from orchestrator.figures.tables import Cell, TextTable
from orchestrator.fleet.health import DeviceHealth, FleetHealth
from orchestrator.watch.server import serving
from orchestrator.watch.state import State, panels

MOST_PROBLEMS, MOST_DEVICES, MOST_ALERTS, MOST_VALUES = 12, 500, 20, 6
_LOOKS: dict[str, tuple[str, charts.Symbol]] = {
    "current": (charts.colour(2), "dot"),
    "needs attention": (charts.AMBER, "triangle"),
    "offline": (charts.RED, "cross"),
}


def watch_fleet(address: str, look: Callable[[], FleetHealth]) -> None:
    """Serve the view at "HOST:PORT" until Ctrl-C."""
    with fleet_view(address, look) as url, suppress(KeyboardInterrupt):
        print(f"Live view: {url} (Ctrl-C ends it)", flush=True)
        while True:
            time.sleep(3600)


@contextmanager
def fleet_view(address: str, look: Callable[[], FleetHealth]) -> Iterator[str]:
    """Gives the page's URL."""
    with serving(address, "fleet.html", lambda: _state(look()), {}) as url:
        yield url


def _state(health: FleetHealth) -> State:
    offline = not all(device.online for device in health.devices)
    tone: page.Tone = "bad" if offline else "fair" if health.problems else "good"
    blocks: dict[str, list[page.Block]] = {
        "results": [page.Banner(health.summary, tone, health.problems[:MOST_PROBLEMS])],
        "devices": [_devices(health)],
        "alerts": _alerts(health),
    }
    return State(
        title=printable(health.name),
        lead=f"The fleet at {time.strftime('%H:%M:%S')}.",
        html={name: page.render("blocks.html", blocks=own) for name, own in blocks.items()},
        panels=panels([_map(health)]),
    )


def _condition(device: DeviceHealth) -> str:
    if not device.online:
        return "offline"
    return "current" if device.status == Currency.CURRENT and not device.problems else "needs attention"


def _devices(health: FleetHealth) -> TextTable:
    """Those in trouble come first. A device is slow to notice that it no longer hears a dead one."""
    online = {device.id for device in health.devices if device.online}

    def row(device: DeviceHealth) -> list[str | Cell]:
        if not device.online:
            heard = "never heard" if device.heard_s is None else f"last heard {_span(device.heard_s)} ago"
            return [device.id, Cell("offline", "bad", note=heard), *"––––––"]
        return [
            device.id,
            Cell(device.status or "no job", "good" if device.status == Currency.CURRENT else "fair"),
            _estimate(device),
            device.sensor if device.sensor_ok else Cell("failing", "bad", note=device.sensor),
            Cell(
                names.listed([other for other in device.hears if other in online]),
                note=f"not {names.listed(device.deaf_to)}" if device.deaf_to else "",
            ),
            f"{device.contributors:,} of {device.expected:,}",
            f"{device.rows:,}",
            f"{_span(time.time() - device.newest)} ago" if device.newest else "–",
        ]

    devices = sorted(health.devices, key=lambda device: -list(_LOOKS).index(_condition(device)))
    headings = ["device", "status", "estimate", "sensor", "hears", "contributors", "rows", "newest reading"]
    return TextTable(headings, [row(device) for device in devices], 5).head(MOST_DEVICES)


def _estimate(device: DeviceHealth) -> str:
    part = next(
        (name for name in ("mean", "means", "coefficients", "solution") if name in (device.estimate or {})),
        None,
    )
    if not (device.estimate and part):
        return "–"
    values = np.array(device.estimate[part], float).ravel()
    more = "; …" if len(values) > MOST_VALUES else ""
    return f"{part} {'; '.join(number(value, 5) for value in values[:MOST_VALUES])}{more}"


def _alerts(health: FleetHealth) -> list[page.Block]:
    alerts = sorted(
        (alert for device in health.devices for alert in device.alerts), key=lambda one: -one.time
    )
    rows = [
        [f"{_span(time.time() - one.time)} ago", one.node, one.kind, one.column, figure("score", one.score)]
        for one in alerts[:MOST_ALERTS]
    ]
    table = TextTable(["when", "device", "kind", "column", "score"], rows, 4)
    return [page.Heading("Latest alerts"), table if rows else page.Note("None.")]


def _span(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return names.counted(seconds / length, unit)
    return f"{max(seconds, 0):.0f} s"


def _map(health: FleetHealth) -> Chart | None:
    if not (devices := health.devices):
        return None
    number_of = {device.id: at for at, device in enumerate(devices)}
    pairs = tuple(
        (number_of[one], number_of[two]) for one, two in health.links if {one, two} <= number_of.keys()
    )
    links, positions = np.array(pairs, np.int64).reshape(-1, 2), _positions(len(devices), pairs)
    deaf = np.array(
        [devices[a].id in devices[b].deaf_to or devices[b].id in devices[a].deaf_to for a, b in pairs], bool
    )
    series: list[Series] = [
        *maps.wiring(positions, links[~deaf]),
        *maps.wiring(positions, links[deaf], charts.RED, "not heard"),
    ]
    labels = names.shortened(list(number_of)) if len(devices) <= maps.MOST_LABELS else []
    for condition, (colour, symbol) in _LOOKS.items():
        if rows := [at for at, device in enumerate(devices) if _condition(device) == condition]:
            points = Points(condition, positions[rows, 0], positions[rows, 1], colour, symbol=symbol)
            points.size, points.hover = maps.marker_size(len(devices)), [devices[at].id for at in rows]
            points.labels = [labels[at] for at in rows if labels]
            series.append(points)
    return Chart("The fleet's links", series)


@lru_cache(maxsize=1)
def _positions(size: int, pairs: tuple[tuple[int, int], ...]) -> Floats:
    return place(size, np.array(pairs, np.int64).reshape(-1, 2))
