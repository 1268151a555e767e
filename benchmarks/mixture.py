"""Mixtures against scikit-learn: a pass over the whole network, a whole call, memory, and bytes."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.distance import pdist

import orchestrator
from node_agent.algorithms.mixture.central_em import CentralEM
from node_agent.algorithms.mixture.maths.local_data import LocalData, Settings
from node_agent.arrays import Floats, Plain

NODES = 100
FAULTS = {"link_loss": 0.2, "sleep": 0.2}
PASSES = ((100_000, 2, 5), (1_000_000, 2, 5), (100_000, 16, 10))
#: Nodes, rows, columns and components.
CALLS = (
    (20, 10_000, 2, 3),
    (20, 10_000, 4, 4),
    (20, 25_000, 2, 3),
    (20, 25_000, 2, 5),
    (20, 25_000, 4, 4),
    (100, 25_000, 4, 4),
    (20, 25_000, 16, 6),
    (100, 200_000, 4, 4),
)
MOLENE = {
    "data": "molene/stations/*.txt",
    "node_column": "numer_sta",
    "columns": ["t", "u", "ff"],
    "missing": ["mq"],
}
REAL: dict[str, Plain] = {
    "Molene": MOLENE | {"components": 3},
    "Molene, auto": MOLENE,
    "Intel Lab": {"data": "intel-lab/subsfin.txt.gz", "wide": True, "every": 10, "components": 3},
    "TelosB": {
        "data": "telosb/singlehop.csv",
        "node_column": "mote_id",
        "columns": ["humidity", "temperature"],
        "components": 4,
    },
}
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def least_seconds(job: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        began = time.process_time()
        job()
        times.append(time.process_time() - began)
    return min(times)


def peak_megabytes(job: Callable[[], object]) -> float:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def clusters(rows: int, dimension: int, components: int) -> tuple[Floats, Floats]:
    random = np.random.default_rng(0)
    means = 3 * random.normal(size=(components, dimension))
    return random.normal(size=(rows, dimension)) + means[random.integers(components, size=rows)], means


def one_pass(rows: int, dimension: int, components: int, variational: bool) -> str:
    """An E-step and an M-step. Ours keeps local weights and statistics for each of the nodes."""
    from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

    data, means = clusters(rows, dimension, components)
    options = {
        "n_components": components,
        "max_iter": 1,
        "init_params": "random_from_data",
        "random_state": 0,
    }
    peer = BayesianGaussianMixture(**options) if variational else GaussianMixture(**options)
    peer.fit(data)
    unit = np.eye(dimension)[np.triu_indices(dimension)]
    start = np.column_stack([np.full(components, 1 / components), means, np.tile(unit, (components, 1))])
    settings = Settings(columns=[], components=components, mixing="local", n_init=1, start=start)

    def prepared() -> Callable[[], object]:
        local = LocalData(np.split(data, NODES), settings, 1.0 if variational else None)
        fitting = local.alone()
        statistics = fitting.statistics_behind(start)
        return lambda: CentralEM().iterate(fitting, statistics, fitting.first_counts(statistics[:, 0]))

    def peer_pass() -> None:
        peer._m_step(data, peer._e_step(data)[1])

    ours, theirs = least_seconds(prepared(), 7), least_seconds(peer_pass)
    memory = f"{peak_megabytes(lambda: prepared()()):.0f} | {peak_megabytes(peer_pass):.0f}"
    shape = f"{'VB' if variational else 'EM'} | {rows:,} | {dimension} | {components}"
    return f"| {shape} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.1f} | {memory} |"


def generated(nodes: int, rows: int, dimension: int, components: int) -> Plain:
    means = clusters(1, dimension, components)[1].tolist()
    return {
        "network": {"nodes": nodes},
        "problem": {"kind": "mixture", "means": means, "samples_per_node": rows // nodes},
    }


def saved(folder: Path, nodes: int, rows: int, dimension: int, components: int) -> Plain:
    """The `[problem]` of a CSV file of clusters."""
    path, columns = folder / "rows.csv", [f"x{column}" for column in range(dimension)]
    table = np.column_stack([np.arange(rows) % nodes, clusters(rows, dimension, components)[0]])
    np.savetxt(
        path, table, ["%d", *["%.5f"] * dimension], ",", header=",".join(["node", *columns]), comments=""
    )
    return {"data": str(path), "node_column": "node", "columns": columns, "components": components}


def whole_call(name: str, problem: Plain) -> str:
    """`tree-em`, with reading, every message and the scoring, against ten starts on rows in memory."""
    from sklearn.mixture import GaussianMixture

    from orchestrator.core.experiment import Experiment
    from orchestrator.scenario import loading

    scenario = {"problem": problem | {"kind": "mixture"}}
    data = Experiment(loading.load(scenario, {})).first.instance.pooled_data()["rows"]
    peer = GaussianMixture(problem["components"], n_init=10, random_state=0)
    theirs, cells = least_seconds(partial(peer.fit, data)), []
    for mixing in ("shared", "local"):
        call = partial(orchestrator.run, scenario, overrides={"problem.mixing": mixing})
        result = call()[0]
        cells += [f"{theirs / least_seconds(call):.1f}", str(result.iterations)]
        if mixing == "shared":
            lead = result.metrics["log_likelihood"] - peer.score(data)
    return f"| {name} | {theirs:.2f} | {' | '.join(cells)} | {lead:+.4f} |"


def bytes_sent(name: str, scenario: Plain) -> str:
    """With 20% loss and sleep."""
    cells = []
    for mixing in ("shared", "local"):
        faulty = scenario | {"faults": FAULTS}
        result = orchestrator.run(faulty, overrides={"problem.mixing": mixing})[0]
        cells.append(f"{result.bytes / result.collect_bytes:.2f} | {result.iterations}")
    return f"| {name} | {result.collect_bytes / 1000:,.0f} | {' | '.join(cells)} |"


def random_sets(count: int = 100) -> str:
    """Unit Gaussians at random means, on nodes of 500 rows, with 20% loss and sleep."""
    shares, nearest = np.empty((2, count))
    for seed in range(count):
        random = np.random.default_rng(seed)
        shape = random.integers(2, 7), random.choice([2, 2, 3, 4, 8, 16])
        means, mixing = random.choice([2, 3, 5]) * random.normal(size=shape), ("local", "shared")[seed % 2]
        problem = {"kind": "mixture", "means": means.tolist(), "samples_per_node": 500, "mixing": mixing}
        network = {"nodes": int(random.choice([8, 16, 30]))}
        result = orchestrator.run({"seed": seed, "network": network, "problem": problem, "faults": FAULTS})[0]
        shares[seed], nearest[seed] = result.bytes / result.collect_bytes, pdist(means).min()
    dearer = shares > 1
    return (
        f"Of {count} random sets, the median takes {np.median(shares):.2f} of collecting, and {dearer.sum()} "
        f"take more, up to {shares.max():.1f} times. Those have two means within "
        f"{nearest[dearer].max(initial=0):.1f} standard deviations."
    )


def located(problem: Plain) -> Plain:
    return problem | {"kind": "mixture", "data": str(SHARED / problem["data"])}


def heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def main() -> None:
    warnings.filterwarnings("ignore", module="sklearn")
    heading("pass", "rows", "d", "J", "ours, ms", "scikit-learn, ms", "ratio", "ours, MB", "scikit-learn, MB")
    for shape in PASSES:
        for variational in (False, True):
            print(one_pass(*shape, variational), flush=True)
    heading(
        "data", "scikit-learn, s", "ratio, shared weights", "waves", "ratio, local weights", "waves", "lead"
    )
    for nodes, rows, dimension, components in CALLS:
        name = f"{nodes} nodes, {rows:,} rows, d = {dimension}, J = {components}"
        with TemporaryDirectory() as folder:
            print(whole_call(name, saved(Path(folder), nodes, rows, dimension, components)), flush=True)
    if SHARED.exists():
        print(whole_call("Molene", located(REAL["Molene"])), flush=True)
    heading("data", "collecting, kB", "share, shared weights", "waves", "share, local weights", "waves")
    for dimension, components in ((2, 3), (2, 5), (4, 4), (8, 6), (16, 10)):
        name = f"20 nodes of 500 rows, d = {dimension}, J = {components}"
        print(bytes_sent(name, generated(20, 10_000, dimension, components)), flush=True)
    for name, problem in REAL.items() if SHARED.exists() else ():
        print(bytes_sent(name, {"problem": located(problem)}), flush=True)
    print(f"\n{random_sets()}")


if __name__ == "__main__":
    main()
