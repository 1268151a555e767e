"""What a user should see of a finished fit: remarks, labelled readings and the report's picture."""

from collections.abc import Sequence

import numpy as np

from node_agent.algorithms.mixture import Mixture
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import Census
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.arrays import Floats, Ints, Plain
from orchestrator.problem import Columns
from orchestrator.problems.mixture.reference import References

#: With more readings than this, only the anomalies are listed.
MOST_LISTED = 250_000
MOST_POINTS = 1500
BINS = 60


def msd_scales(census: Census) -> Floats:
    """(F,): what turns a table's squared errors in standard units into ‖θ̂ − θ‖² in the data's own."""
    variances = census.scale**2
    entries = moments.outer(variances) * (2 - np.eye(len(variances)))
    return np.concatenate([[1.0], variances, moments.pack(entries)])


def remarks(fitting: Fitting, fit: Floats) -> list[str]:
    """Names each component, counted from 0, that is empty or sits on the variance floor."""
    census, names = fitting.census, fitting.site.settings["columns"]
    gaussians = moments.from_table(fit)
    on_floor = moments.floored_columns(census.to_standard(gaussians), census.floor)
    notes = []
    for component, (weight, mean) in enumerate(zip(gaussians.weights, gaussians.means, strict=True)):
        if weight * census.count < 0.5 + fitting.rule.concentration:
            notes.append(f"Component {component} is empty: the data need fewer components.")
        elif len(columns := on_floor[component].nonzero()[0]):
            shown = np.where(mean**2 < 1e-6 * census.floor[0] * census.scale**2, 0, mean)  # not 1e-89
            where = ", ".join(f"{names[column]} near {shown[column]:.6g}" for column in columns)
            notes.append(
                f"Component {component} sits on the variance floor in {where}: its readings vary "
                "less than the data's resolution, as with a stuck sensor, a repeated value or a lone outlier."
            )
    return notes


def labelled_readings(
    references: References, ids: Sequence[str], nodes: Ints, tables: Floats
) -> dict[str, Columns]:
    """Each node's readings under its own estimate. `reading` counts the node's usable rows from 1."""
    everything = references.sizes[nodes].sum() <= MOST_LISTED
    parts = []
    for node, table in zip(nodes.tolist(), tables, strict=True):
        rows, model = references.tables[node], Mixture(*moments.from_table(table))
        odd = model.anomalies(rows)
        listed = np.arange(len(rows)) if everything else odd.nonzero()[0]
        labels, scores = model.predict(rows[listed]), model.score_samples(rows[listed])
        parts.append((np.full(len(listed), node), listed + 1, labels, scores, odd[listed], rows[listed]))
    owners, places, labels, scores, odd, values = map(np.concatenate, zip(*parts, strict=True))
    columns = {
        "node": np.array(ids, object)[owners],
        "reading": places,
        "component": labels,
        "log_density": scores,
    }
    named = {
        f"value_{name}": column for name, column in zip(references.settings["columns"], values.T, strict=True)
    }
    anomalies = {name: column[odd] for name, column in (columns | named).items()}
    return {"anomalies": anomalies} | ({"labels": columns | {"anomaly": odd}} if everything else {})


def picture(
    fitting: Fitting, fit: Mixture, by_node: Floats, reference: Floats, truth: Floats | None
) -> Plain:
    """See `MixtureScorer`."""
    rows = np.concatenate(fitting.site.tables)
    points = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).astype(np.int64)]
    low, high = rows[:, 0].min(), rows[:, 0].max()
    margin = 0.0 if high - low > 1e-9 * abs(high) else max(0.5, 1e-6 * abs(high))
    density, edges = np.histogram(rows[:, 0], BINS, (low - margin, high + margin), density=True)
    return {
        "columns": fitting.site.settings["columns"],
        "fit": fit.to_dict(),
        "reference": Mixture(*moments.from_table(reference)).to_dict(),
        "truth": None if truth is None else Mixture(*moments.from_table(truth)).to_dict(),
        "node_means": moments.from_table(by_node).means.tolist(),
        "points": points.tolist(),
        "labels": fit.predict(points).tolist(),
        "histogram": {"edges": edges.tolist(), "density": density.tolist()},
    }
