"""Files that let a standing scenario describe a fleet whose network was edited, or whose data are to come.

A problem takes its settings from a table, so it is given one with the right nodes and columns. The numbers
in that table reach no device and no score.
"""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

from broker.access import Files
from node_agent.arrays import Plain
from orchestrator.data.spec import TableSpec
from orchestrator.deploy.membership import Links, pairs_in

LINKS, TABLE = "standing/links.csv", "standing/stand-in.csv"
_NODE, _TIME = "consensor_node", "consensor_time"
#: Enough rows for any number of components.
_LEAST_ROWS = 200
_GENERATING = (
    *("dimension", "noise_variance", "noise_spread_db", "drift", "samples_per_node"),
    *("means", "covariances", "groups"),
)


def with_links(table: Plain, links: Links) -> tuple[Plain, Files]:
    alone = [(node, node) for node in links if not links[node]]
    kept = {key: table["network"][key] for key in ("weights", "allow_disconnected")}
    network = {"kind": "edges", "file": LINKS, **kept}
    return table | {"network": network}, {LINKS: _csv([("from", "to"), *pairs_in(links), *alone])}


def with_table(
    table: Plain, nodes: Sequence[str], columns: Sequence[str], valid: Plain
) -> tuple[Plain, Files]:
    """A regression's target is the last of `columns`."""
    given, names = table["problem"], list(columns)
    problem = {key: given[key] for key in given if key not in (*TableSpec.__struct_fields__, *_GENERATING)}
    if given.get("means"):
        problem.setdefault("components", len(given["means"]))
    if given["kind"] == "linear":
        problem["target"] = names.pop()
    problem |= {"data": TABLE, "node_column": _NODE, "columns": names}
    if "stream" in table:
        stream = {
            key: table["stream"][key] for key in table["stream"].keys() & {"window", "tolerance", "screen"}
        }
        table = table | {"stream": dict(sorted(stream.items()))}
        problem |= {"time_column": _TIME} if isinstance(stream.get("window"), str) else {}
    problem["valid"] = {key: ends for key, ends in valid.items() if key in columns}
    lows, highs = np.clip([valid.get(column, (1, 2)) for column in columns], -1e9, 1e9).T
    owners = np.tile(nodes, 2 + _LEAST_ROWS // len(nodes))
    values = np.random.default_rng(0).uniform(lows, highs, (len(owners), len(columns))).tolist()
    rows = [(owner, 1_700_000_000 + index, *values[index]) for index, owner in enumerate(owners)]
    return table | {"problem": problem}, {TABLE: _csv([(_NODE, _TIME, *columns), *rows])}


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue().encode()
