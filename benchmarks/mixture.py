"""Mixtures against scikit-learn: a pass over the whole network, a whole fit, and memory."""

import time
import tracemalloc
import warnings
from collections.abc import Callable

import numpy as np

import orchestrator
from node_agent.algorithms.mixture.central_em import CentralEM
from node_agent.algorithms.mixture.maths.local_data import LocalData
from node_agent.arrays import Floats

NODES = 100
PASSES = ((100_000, 2, 5), (1_000_000, 2, 5), (100_000, 16, 10), (50_000, 64, 5))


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
    settings = {"components": components, "mixing": "local", "starts": 1, "start": start}

    def prepared() -> Callable[[], object]:
        local = LocalData(np.split(data, NODES), settings, 1.0 if variational else None)
        fitting = local.alone()
        statistics = fitting.statistics_behind(start)
        return lambda: CentralEM().iterate(fitting, statistics, fitting.first_counts(statistics))

    def peer_pass() -> None:
        peer._m_step(data, peer._e_step(data)[1])

    ours, theirs = least_seconds(prepared(), 7), least_seconds(peer_pass)
    memory = f"{peak_megabytes(lambda: prepared()()):.0f} | {peak_megabytes(peer_pass):.0f}"
    shape = f"{'VB' if variational else 'EM'} | {rows:,} | {dimension} | {components}"
    return f"| {shape} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.1f} | {memory} |"


def whole_fit(rows: int, dimension: int, components: int) -> str:
    """`tree-em`, every message simulated, and `central-em`, against ten of scikit-learn's starts."""
    from sklearn.mixture import GaussianMixture

    from orchestrator.core.experiment import Experiment
    from orchestrator.scenario import loading

    means = clusters(1, dimension, components)[1].tolist()
    problem = {"kind": "mixture", "mixing": "shared", "means": means, "samples_per_node": rows // NODES}
    algorithms = [{"name": "tree-em"}, {"name": "central-em"}]
    scenario = {"network": {"nodes": NODES}, "problem": problem, "algorithms": algorithms}
    ours, central = orchestrator.run(scenario)
    data = Experiment(loading.load(scenario, {})).first.instance.pooled_data()["rows"]
    peer = GaussianMixture(components, n_init=10, random_state=0)
    theirs = least_seconds(lambda: peer.fit(data), 1)
    lead = ours.metrics["log_likelihood"] - peer.score(data)
    times = f"{theirs:.2f} | {theirs / ours.seconds:.2f} | {theirs / central.seconds:.2f}"
    return f"| {rows:,} | {dimension} | {components} | {times} | {lead:+.5f} |"


def main() -> None:
    warnings.filterwarnings("ignore", module="sklearn")
    print("| pass | rows | d | J | ours, ms | scikit-learn, ms | ratio | ours, MB | scikit-learn, MB |")
    print("|---" * 9 + "|")
    for shape in PASSES:
        for variational in (False, True):
            print(one_pass(*shape, variational), flush=True)
    print("\n| rows | d | J | scikit-learn, s | tree-em | central-em | our log-likelihood less its |")
    print("|---" * 7 + "|")
    for shape in ((10_000, 2, 5), (200_000, 2, 5), (50_000, 16, 10)):
        print(whole_fit(*shape), flush=True)


if __name__ == "__main__":
    main()
