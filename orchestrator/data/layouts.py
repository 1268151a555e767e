"""A network's layout from a user's file: where the nodes are, or which of them are linked."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.tables.cells import shown
from node_agent.data.tables.files import refuse
from node_agent.data.tables.header import Header, choose_header, name_key, named_header
from node_agent.errors import InputError
from orchestrator.data.formats import open_table
from orchestrator.data.ids import one_spelling
from orchestrator.data.sources import Source, TextSource
from orchestrator.data.tables import Table

EARTH_RADIUS_KM = 6371.0

_IDS = [
    *(thing + id for thing in ("", "node", "mote", "sensor", "station", "device") for id in ("id", "")),
    *("numéro", "numero", "number", "no", "code", "bus", "name", "label"),
]
_PLANE = [("x", "y"), ("pos_x", "pos_y"), ("x_m", "y_m"), ("easting", "northing"), ("east", "north")]
_GLOBE = [("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"), ("long", "lat")]
_ENDS = [
    *(
        ("from", "to"),
        ("source", "target"),
        ("source", "destination"),
        ("src", "dst"),
        ("sender", "receiver"),
    ),
    *(("from_node", "to_node"), ("from_id", "to_id"), ("node1", "node2"), ("node_a", "node_b"), ("tx", "rx")),
]
_DELIVERY = ["delivery", "delivery_probability", "probability", "prob", "p", "prr", "pdr"]
_ATTRIBUTES = re.compile(r"(?m)([ ,;\t])(\{(?:'.*)?\})$")  # as networkx's `write_edgelist` ends a line
_PART = r"(\d+(?:[.,]\d+)?)"
_ANGLE = re.compile(
    rf"(-)?{_PART}\s*[°º]?\s*(?:{_PART}\s*['′’]\s*)?(?:{_PART}\s*(?:[\"″”]|'')?\s*)?([NSEW])?"
)


def read_positions(path: Path | str, columns: Sequence[str] | None = None) -> tuple[list[str], Floats]:
    """The ids, and their (nodes, 2) positions. `columns` names the id, x and y columns.

    Longitude and latitude become kilometres east and north of the nodes' centre.
    """
    if columns and len(columns) != 3:
        raise InputError(f"{path}: name three columns (id, x, y), not {len(columns)}")
    pairs = [(columns[1], columns[2])] if columns else _PLANE + _GLOBE

    def find(source: Source) -> Header:
        header = _header_with(source, pairs, columns or ("id", "x", "y"), (), named=bool(columns))
        header.locate(source.name, _position_columns(header, pairs, columns))
        return header

    source, header = open_table(Path(path), find)
    names = _position_columns(header, pairs, columns)
    table = Table(source, header, header.locate(source.name, names))
    ids = table.ids(names[0])
    on_globe = (name_key(names[1]), name_key(names[2])) in _GLOBE
    points = np.column_stack(
        [_degrees(table, name) if on_globe else table.numbers(name) for name in names[1:]]
    )
    kept = _check_positions(table, ids, points, on_globe)
    return [ids[row] for row in kept], _project(points[kept]) if on_globe else points[kept]


def read_edges(path: Path | str) -> list[tuple[str, str, float | None]]:
    """Each row's two ends, and its delivery probability if it gives one."""

    def find(source: Source) -> Header:
        if isinstance(source, TextSource) and any(map(_ATTRIBUTES.search, source.head)):
            source.take(
                _without_attributes(source.content.decode(errors="replace").replace("\r", "")).encode()
            )
        header = _header_with(source, _ENDS, ("from", "to"), ("delivery",), named=False)
        header.locate(source.name, _first_pair(header, _ENDS))
        return header

    source, header = open_table(Path(path), find)
    ends = _first_pair(header, _ENDS)
    delivery = _delivery_column(source.name, header, ends)
    table = Table(source, header, header.locate(source.name, ends, [delivery]))
    starts, stops = (table.texts(end, are_ids=True) for end in ends)
    spelling = one_spelling(table.file, starts + stops)
    edges, problems = [], []
    for line, start, stop, chance in zip(table.lines, starts, stops, _chances(table, delivery), strict=True):
        if not (start and stop):
            problems.append(f"{table.file}, line {line}: a link needs a node at each end")
        if chance < 0 or chance > 1:
            problems.append(f"{table.file}, line {line}: delivery probability {chance:g} is not from 0 to 1")
        edges.append((spelling[start], spelling[stop], None if math.isnan(chance) else chance))
    refuse(problems if edges else [f"{table.file}: holds no links"])
    return edges


def _without_attributes(text: str) -> str:
    """An edge list of networkx's, with only the delivery probability left of each edge's attributes."""

    def delivery(found: re.Match[str]) -> str:
        chance = re.search(rf"'(?:{'|'.join(_DELIVERY)})': (?:np\.\w+\()?'?([^,}})']+)", found[2], re.I)
        return found[1] + chance[1] if chance else ""

    return re.sub(r"(\([-\d, ]+\))[ ,;\t]?", r"\1\t", _ATTRIBUTES.sub(delivery, text))  # a grid's tuples


def _header_with(
    source: Source,
    pairs: Sequence[tuple[str, str]],
    order: Sequence[str],
    optional: Sequence[str],
    named: bool,
) -> Header:
    """The header that has one of the pairs of names, or else the columns in `order`."""
    if source.header:
        return source.header
    bare = [re.sub(r" ?[(\[][^()\[\],;\t]*[)\]]", "", line) for line in source.head]  # x (m) is x
    for head in (source.head, bare):
        for pair in pairs:
            if header := named_header(head, pair, must_fit=True):
                return header
    return choose_header(source.name, source.head, order, optional, positional=not named)


def _first_pair(header: Header, pairs: Sequence[tuple[str, str]]) -> tuple[str, str]:
    return next((pair for pair in pairs if all(map(header.find, pair))), pairs[0])


def _position_columns(
    header: Header, pairs: Sequence[tuple[str, str]], columns: Sequence[str] | None
) -> Sequence[str]:
    if columns:
        return columns
    pair = _first_pair(header, pairs)
    first = header.names[0]
    fallback = first if first and name_key(first) not in map(name_key, (*pair, "z")) else "id"
    return [next((name for name in _IDS if name and header.find(name)), fallback), *pair]


def _delivery_column(file: str, header: Header, ends: tuple[str, str]) -> str:
    known = next((name for name in _DELIVERY if header.find(name)), None)
    for name in header.names if known is None else ():
        if re.search("prob|deliver|loss|quality|reliab", name, re.I) and name not in ends:
            raise InputError(f"{file}: if column {name!r} is the delivery probability, call it 'delivery'")
    return known or "delivery"


def _chances(table: Table, column: str) -> list[float]:
    percent = np.array([text.endswith("%") for text in table.texts(column)], dtype=bool)
    values = table.numbers(column, suffix="%")
    return np.where(percent, values / 100, values).tolist()


def _degrees(table: Table, column: str) -> Floats:
    """Decimal degrees, or degrees, minutes and seconds such as 48°51'18N."""
    texts = table.texts(column)
    if not any(re.search("[°ºNSEW]$|[°º]", text) for text in texts):
        return table.numbers(column)
    values, problems = np.full(len(texts), np.nan), []
    for row, text in enumerate(texts):
        if len(text) < 40 and (angle := _ANGLE.fullmatch(text)):
            parts = [float((part or "0").replace(",", ".")) for part in angle.groups()[1:4]]
            sign = -1 if angle[1] or angle[5] in ("S", "W") else 1
            values[row] = sign * (parts[0] + parts[1] / 60 + parts[2] / 3600)
        elif text:
            problems.append(
                f"{table.file}, line {table.lines[row]}, column {column!r}: {shown(text)} is no angle"
            )
    refuse(problems)
    return values


def _check_positions(table: Table, ids: list[str], points: Floats, on_globe: bool) -> list[int]:
    """The first row of each node."""
    firsts: dict[str, int] = {}
    problems = []
    rows = points.tolist()
    for row, (id, (x, y)) in enumerate(zip(ids, rows, strict=True)):
        where = f"{table.file}, line {table.lines[row]}"
        first = firsts.setdefault(id, row)
        if not id or math.isnan(x + y):
            problems.append(f"{where}: a position needs an id and two coordinates")
        elif on_globe and (abs(x) > 360 or abs(y) > 90):
            problems.append(f"{where}: longitude {x:g}, latitude {y:g} is not on the globe")
        elif rows[first] != rows[row]:
            problems.append(f"{where}: node {id!r} has another position on line {table.lines[first]}")
    refuse(problems if ids else [f"{table.file}: holds no positions"])
    return list(firsts.values())


def _project(degrees: Floats) -> Floats:
    """The azimuthal equidistant projection about the points' centre."""
    longitude, latitude = np.radians(degrees).T
    longitude = longitude - np.angle(np.exp(1j * longitude).sum())
    centre = latitude.mean()
    east = np.cos(latitude) * np.sin(longitude)
    north = np.cos(centre) * np.sin(latitude) - np.sin(centre) * np.cos(latitude) * np.cos(longitude)
    up = np.sin(centre) * np.sin(latitude) + np.cos(centre) * np.cos(latitude) * np.cos(longitude)
    arc = np.arctan2(np.hypot(east, north), up)
    return EARTH_RADIUS_KM * np.column_stack([east, north]) / np.sinc(arc / np.pi)[:, None]
