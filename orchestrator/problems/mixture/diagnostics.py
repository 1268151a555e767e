"""What a user should see of a finished fit: remarks, labelled readings and the report's picture."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from node_agent.algorithms.mixture import Mixture
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.arrays import Floats, Ints, Mask, Plain
from orchestrator.problem import Columns

#: With more readings than this, only the anomalies are listed.
MOST_LISTED = 250_000
MOST_POINTS = 1500
MOST_MARKED = 300
BINS = 60
ROWS_AT_ONCE = 8192
#: A reading is far out if it is beyond the range of all but these tails by this many times its length.
TAILS, FAR = (0.005, 0.995), 3


def remarks(fitting: Fitting, fit: Floats) -> list[str]:
    """Names each component, counted from 0, that is empty or sits on the variance floor."""
    summary, names = fitting.columns, fitting.local.settings.columns
    gaussians = moments.from_table(fit)
    standard = summary.to_standard(gaussians)
    on_floor = moments.floored_columns(standard, summary.floor)
    varies = moments.diagonal(standard.covariances) > 4 * summary.floor
    notes = []
    for component, (weight, mean) in enumerate(zip(gaussians.weights, gaussians.means, strict=True)):
        columns, rows = on_floor[component].nonzero()[0], weight * summary.count
        if rows < 0.5 + fitting.inference.concentration:
            notes.append(f"Component {component} is empty: the data need fewer components.")
        elif len(columns) > 1 and varies[component, columns].all() and rows > 2 * len(names):
            tied = " and ".join(names[column] for column in columns)
            notes.append(
                f"Component {component} sits on the variance floor, since {tied} determine each other."
            )
        elif len(columns):
            shown = np.where(mean**2 < 1e-6 * summary.floor[0] * summary.scale**2, 0, mean)  # not 1e-89
            where = ", ".join(f"{names[column]} near {shown[column]:.6g}" for column in columns)
            notes.append(
                f"Component {component} sits on the variance floor in {where}: its readings vary "
                "less than the data's resolution, as with a stuck sensor, a repeated value or a lone outlier."
            )
    return notes


class Labelled:
    """Each node's readings under its own estimate. Arrays follow the readings, node after node."""

    def __init__(
        self, ids: Sequence[str], rows: Sequence[Floats], tables: Floats, columns: list[str]
    ) -> None:
        """`tables` (nodes, J, F) are the estimates."""
        self._ids, self._columns, self._components = np.array(ids, object), columns, tables.shape[1]
        self._sizes = sizes = np.array([len(own) for own in rows])
        self._rows, self._owners = np.concatenate(rows), np.repeat(np.arange(len(ids)), sizes)
        starts = np.append(0, sizes.cumsum())
        # Nodes that differ only in their weights are assessed together.
        differs = (tables[1:, :, 1:] != tables[:-1, :, 1:]).any(axis=(1, 2))
        firsts = np.flatnonzero(differs | (np.diff(starts[:-1] // ROWS_AT_ONCE) > 0)) + 1
        assessed = [
            Mixture.of_estimate(tables[first], columns).assess(
                self._rows[starts[first] : starts[last]], tables[first:last, :, 0], sizes[first:last]
            )
            for first, last in pairwise([0, *firsts, len(ids)])
        ]
        self._labels, self._scores, self._odd = map(np.concatenate, zip(*assessed, strict=True))

    def tables(self) -> dict[str, Columns]:
        odd = self._odd.nonzero()[0]
        values = {f"value_{name}": self._rows[odd, place] for place, name in enumerate(self._columns)}
        tables = {"anomalies": self._listing(odd) | values, "stations": self._stations()}
        if len(self._rows) <= MOST_LISTED:
            tables["labels"] = self._listing(np.arange(len(self._rows))) | {"anomaly": self._odd}
        return tables

    def _listing(self, places: Ints) -> Columns:
        """`reading` counts the node's usable rows from 1."""
        owners = self._owners[places]
        return {
            "node": self._ids[owners],
            "reading": places + 1 - (self._sizes.cumsum() - self._sizes)[owners],
            "component": self._labels[places],
            "log_density": self._scores[places],
        }

    def _stations(self) -> Columns:
        def mean(values: Floats | Mask) -> Floats:
            sums = np.bincount(self._owners, values, len(self._ids))
            return sums / np.where(self._sizes > 0, self._sizes, np.nan)

        return {
            "node": self._ids,
            "rows": self._sizes,
            "anomalies": np.bincount(self._owners[self._odd], minlength=len(self._ids)),
            "log_likelihood": mean(self._scores),
        } | {f"share_{component}": mean(self._labels == component) for component in range(self._components)}

    def picture(self) -> Plain:
        """Evenly spaced readings, and the least likely anomalies. See `MixtureScorer`."""
        odd = self._odd.nonzero()[0]
        spaced = np.linspace(0, len(self._rows) - 1, min(len(self._rows), MOST_POINTS)).astype(np.int64)
        places = np.union1d(spaced, odd[np.argsort(self._scores[odd])[:MOST_MARKED]])
        lows, highs = np.quantile(self._rows[spaced], TAILS, axis=0)
        reach = np.where(highs > lows, FAR * (highs - lows), np.inf)
        far = ((self._rows < lows - reach) | (self._rows > highs + reach)).any(axis=1)
        listing, first = self._listing(places), self._rows[~far, 0]
        low, high = first.min(), first.max()
        margin = 0.0 if high - low > 1e-9 * abs(high) else max(0.5, 1e-6 * abs(high))
        density, edges = np.histogram(first, BINS, (low - margin, high + margin), density=True)
        return {
            "columns": list(self._columns),
            "points": self._rows[places].tolist(),
            "labels": listing["component"].tolist(),
            "anomalous": self._odd[places].tolist(),
            "far": far[places].tolist(),
            "far_count": int(far.sum()),
            "point_nodes": listing["node"].tolist(),
            "point_readings": listing["reading"].tolist(),
            "histogram": {"edges": edges.tolist(), "density": density.tolist()},
        }
