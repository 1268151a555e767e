"""Diffusion LMS in the simulator, beside a bare NumPy and SciPy loop and tvopt, and at 100,000 nodes.

All run adapt-then-combine in 10 dimensions on the same geometric network, with 20% loss in each direction,
and draw their samples and losses as they go. Times are CPU seconds, the best of a few turns, without
building the network. Consensor's include its scoring and its accounts of bytes; the others keep none.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy.sparse import csr_array

from orchestrator.core.experiment import Experiment, Task
from orchestrator.core.observer import Listener, Observer, Record
from orchestrator.runners.base import Options
from orchestrator.runners.sim import Simulator
from orchestrator.scenario import loading

DIMENSION, LOSS, STEP, NOISE = 10, 0.2, 0.01, 0.1
#: Runs some rounds, and returns the MSD that it reached in decibels.
Contender = Callable[[Experiment, int], float]


def experiment_of(nodes: int, rounds: int) -> Experiment:
    scenario = {
        "rounds": rounds,
        "network": {"kind": "geometric", "nodes": nodes},
        "problem": {"kind": "linear", "dimension": DIMENSION, "noise_variance": NOISE**2},
        "faults": {"link_loss": LOSS},
        "algorithms": [{"name": "atc-lms", "step_size": STEP}],
    }
    return Experiment(loading.load(scenario))


def task_of(experiment: Experiment) -> Task:
    return experiment.first.task(experiment.scenario.entries[0])


def consensor(experiment: Experiment, rounds: int) -> float:
    task = task_of(experiment)
    observer = Observer(task, Listener())
    Simulator(experiment, Options()).run(task, observer, Record())
    return observer.history[-1].metrics["msd_db"]


def weights_of(experiment: Experiment) -> csr_array:
    topology = experiment.first.topology
    pattern = topology.weights, topology.senders.astype(np.int32), topology.offsets.astype(np.int32)
    return csr_array(pattern, shape=(topology.size, topology.size))


def adapt_then(combine: Callable[[np.ndarray], np.ndarray], nodes: int, rounds: int) -> float:
    random = np.random.default_rng(0)
    truth, estimates = random.standard_normal(DIMENSION), np.zeros((nodes, DIMENSION))
    for _ in range(rounds):
        regressors = random.standard_normal((nodes, DIMENSION))
        targets = regressors @ truth + NOISE * random.standard_normal(nodes)
        errors = targets - np.einsum("ij,ij->i", regressors, estimates)
        estimates = combine(estimates + regressors * (STEP * errors)[:, None])
    return 10 * np.log10(((estimates - truth) ** 2).sum(axis=1).mean())


def bare_loop(experiment: Experiment, rounds: int) -> float:
    matrix, random = weights_of(experiment), np.random.default_rng(1)
    weights, ones = matrix.data, np.ones(matrix.shape[0])

    def combine(adapted: np.ndarray) -> np.ndarray:
        matrix.data = weights * (random.random(len(weights)) >= LOSS)
        return matrix @ adapted + (1.0 - matrix @ ones)[:, None] * adapted

    return adapt_then(combine, len(ones), rounds)


def tvopt(experiment: Experiment, rounds: int) -> float:
    """It has no LMS, so only the combination is its own. It counts a lost message as zero."""
    from tvopt.networks import LossyNetwork

    weights = weights_of(experiment).toarray()
    network = LossyNetwork(weights > 0, LOSS, weights + np.diag(1.0 - weights.sum(axis=1)))
    return adapt_then(lambda adapted: network.consensus(adapted.T).T, len(weights), rounds)


def measure(nodes: int, rounds: dict[Contender, int], turns: int) -> dict[str, tuple[float, float]]:
    """By contender: node-rounds a second, and MSD."""
    experiment = experiment_of(nodes, rounds[consensor])
    found: dict[str, tuple[float, float]] = {}
    for _ in range(turns):
        for contender, count in rounds.items():
            began = time.process_time()
            msd_db = contender(experiment, count)
            speed = nodes * count / (time.process_time() - began)
            found[contender.__name__] = max(found.get(contender.__name__, (0.0, 0.0)), (speed, msd_db))
    return found


def measure_large() -> tuple[dict[str, tuple[float, float]], float]:
    """Also this process's peak memory in MB."""
    found = measure(100_000, {consensor: 500, bare_loop: 100}, turns=1)
    return found, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    rows = {
        100: measure(100, {consensor: 2000, bare_loop: 2000, tvopt: 100}, turns=3),
        1000: measure(1000, {consensor: 2000, bare_loop: 2000, tvopt: 20}, turns=3),
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        rows[100_000], peak_mb = pool.submit(measure_large).result()
    print("| Nodes | `atc-lms`, node-rounds a second | Speed beside the bare loop | Beside tvopt |")
    print("|---|---|---|---|")
    for nodes, found in rows.items():
        speed = found["consensor"][0]
        peer = f"{speed / found['tvopt'][0]:.0f}×" if "tvopt" in found else "not run"
        print(f"| {nodes:,} | {speed:,.0f} | {speed / found['bare_loop'][0]:.2f}× | {peer} |")
    (speed, msd_db), bare_msd_db = rows[1000]["consensor"], rows[1000]["bare_loop"][1]
    print(
        f"\nAt 100,000 nodes a node-round costs {speed / rows[100_000]['consensor'][0]:.2f} times what it "
        f"does at 1,000, and the process peaks at {peak_mb:,.0f} MB. At 1,000 nodes Consensor ends at "
        f"{msd_db:.1f} dB and the bare loop at {bare_msd_db:.1f} dB."
    )


if __name__ == "__main__":
    main()
