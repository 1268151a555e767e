"""Textbook EM and VB on SciPy's densities, sharing no code with the product, and scenarios for tests."""

import numpy as np
from scipy.special import digamma, logsumexp, softmax
from scipy.stats import multivariate_normal

from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading

FAULTS = {"link_loss": 0.2, "sleep": 0.2}
ONE_D = {
    "kind": "mixture",
    "means": [5.0, 10.0],
    "covariances": [1.0, 4.0],
    "groups": [{"share": 0.5, "weights": [0.6, 0.4]}, {"share": 0.5, "weights": [0.3, 0.7]}],
}
TWO_D = {
    "kind": "mixture",
    "means": [[0.0, 0.0], [4.0, 1.0], [1.0, 5.0]],
    "covariances": [1.0, [1.5, 0.5], [[1.0, 0.5], [0.5, 1.0]]],
    "groups": [{"share": 0.5, "weights": [0.6, 0.2, 0.2]}, {"share": 0.5, "weights": [0.2, 0.4, 0.4]}],
}
START = {"means": [[-1.0, 1.0], [3.0, 0.0], [2.0, 4.0]], "covariances": [2.0, 2.0, 2.0]}


def scenario(*algorithms, problem=TWO_D, nodes=6, faults=None, seed=1, rounds=None, **keys):
    return {
        "seed": seed,
        "network": {"nodes": nodes},
        "problem": problem | keys,
        "faults": faults or {},
        "algorithms": [{"name": one} if isinstance(one, str) else one for one in algorithms],
    } | ({"rounds": rounds} if rounds else {})


def from_tables(folder, tables, *algorithms, **keys):
    """A scenario on these nodes' rows, saved as one CSV file. An empty node has one row of gaps."""
    columns = [f"c{place}" for place in range(tables[0].shape[1])]
    lines = [",".join(["node", *columns])]
    for node, table in enumerate(tables):
        lines += [",".join(map(str, [node, *row])) for row in table.tolist() or [["NA"] * len(columns)]]
    (folder / "rows.csv").write_text("\n".join(lines))
    problem = {"kind": "mixture", "data": str(folder / "rows.csv"), "node_column": "node", "columns": columns}
    return scenario(*algorithms, problem=problem, nodes=len(tables), **keys)


def tables_of(source):
    trial = Experiment(loading.load(source, {})).first
    return [trial.instance.node_data(node)["rows"] for node in range(trial.network.size)]


def parts(estimate):
    return [np.array(estimate[name]) for name in ("weights", "means", "covariances")]


def log_densities(rows, means, covariances):
    pairs = zip(means, covariances, strict=True)
    return np.column_stack([multivariate_normal(mean, covariance).logpdf(rows) for mean, covariance in pairs])


def log_likelihood(rows, weights, means, covariances):
    return logsumexp(log_densities(rows, means, covariances) + np.log(weights), axis=1).mean()


def step(tables, weights, means, covariances, local, concentration=None):
    """One iteration of EM, or of VB if a `concentration` is given. `weights` is (nodes, J)."""
    rows, sizes = np.concatenate(tables), np.array([len(table) for table in tables])
    size, dimension = means.shape
    owners, logs = np.repeat(np.arange(len(tables)), sizes), log_densities(rows, means, covariances)
    pad, held = concentration or 0.0, sizes[:, None] if local else len(rows)
    own = weights * (held + size * pad)
    if concentration:
        counts = (own - pad).sum(axis=0) if local else own[0] - pad
        degrees = dimension + counts
        volume = sum(digamma((degrees - place) / 2) - np.log(degrees / 2) for place in range(dimension))
        logs = logs + volume / 2 - dimension / (2 * (1 + counts)) + digamma(own)[owners]
    else:
        logs = logs + np.log(own[owners])
    shares = softmax(logs, axis=1)
    counts = shares.sum(axis=0)
    by_node = np.array(
        [shares[owners == node].sum(axis=0) if local else counts for node in range(len(tables))]
    )
    centres = shares.T @ rows / counts[:, None]
    scatters = np.array(
        [(rows - at).T * share @ (rows - at) for at, share in zip(centres, shares.T, strict=True)]
    )
    if not concentration:
        return by_node / held, centres, scatters / counts[:, None, None]
    offsets = centres - rows.mean(axis=0)
    pull = (counts / (1 + counts))[:, None, None] * offsets[:, :, None] * offsets[:, None, :]
    spread = (np.cov(rows.T) + scatters + pull) / (dimension + counts)[:, None, None]
    return (by_node + pad) / (held + size * pad), centres - offsets / (1 + counts)[:, None], spread


def distance_to_fixed_point(tables, estimates, local, concentration=None, steps=150):
    """How far any node is, in standard deviations, from where plain iterations take the first's estimate."""
    weights, means, covariances = map(np.array, zip(*map(parts, estimates), strict=True))
    point = weights, means[0], covariances[0]
    for _ in range(steps):
        point = step(tables, *point, local, concentration)
    scale = np.concatenate(tables).std(axis=0)
    gaps = weights - point[0], (means - point[1]) / scale, (covariances - point[2]) / np.outer(scale, scale)
    return max(np.abs(gap).max() for gap in gaps)
