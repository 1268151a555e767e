"""What theory says of a job on generated samples: its steady MSD, and the steps at which it is stable."""

from collections.abc import Callable

import numpy as np

from node_agent.algorithm import Algorithm, BatchAlgorithm
from node_agent.algorithms.linear.samples import STEP_SHARE, Sampling
from node_agent.arrays import Floats
from node_agent.network.topology import View
from node_agent.runtime.node_faults import rates_for
from node_agent.runtime.plan import Job
from orchestrator.problem import decibels
from orchestrator.problems.linear import traits
from orchestrator.problems.linear.theory import Radio, Recursion, incremental_msd

#: The faults that the theory of the batched strategies covers, and those that only make a token wait.
MODELLED = {"link_loss", "sleep", "idle", "noise"}
WAITS = {"link_loss", "sleep", "idle", "delay", "duplicate", "duty_cycle", "clock_skew", "movement"}
#: The work grows as the cube of the nodes and, with sleep, as the sum of their squared degrees.
MOST_NODES, MOST_NODES_FOR_RANGE, MOST_PAIRS = 400, 150, 300_000
BISECTIONS = 11
#: With less learning than this in a round, the steady state is lost in rounding error.
LEAST_PACE = 1e-7

UNSTABLE = "At this step_size it is unstable in the mean square."


def steady_msd(algorithm: Algorithm, job: Job, generator: Sampling, sensors: Floats) -> float | None:
    """None where the theory does not apply; infinite if the step is unstable in the mean square."""
    if not traits.strategy(algorithm) or _obstacle(algorithm, job, generator, sensors):
        return None
    dimension, variances = generator.dimension, sensors[:, 0] ** 2
    if algorithm.needs_walk:
        step = traits.step_size(algorithm) or STEP_SHARE / (dimension + 2)
        return incremental_msd(job.topology.walk, step, variances, dimension, generator.drift)
    view = _view(job)
    assert isinstance(algorithm, BatchAlgorithm)
    steps = algorithm.prepare([{"stream": generator, "sensor": sensor} for sensor in sensors], view).steps
    recursion = _recursions(algorithm, job, view, dimension)(steps)
    return recursion.steady_msd(variances, generator.drift, job.faults.noise)


def advice(algorithm: Algorithm, job: Job, generator: Sampling, sensors: Floats) -> list[str]:
    if not traits.strategy(algorithm):
        return []
    msd = steady_msd(algorithm, job, generator, sensors)
    if msd is None:
        outlook = f"No MSD is predicted: {_obstacle(algorithm, job, generator, sensors)}."
    else:
        outlook = UNSTABLE if msd == np.inf else f"Theory gives a steady MSD of {decibels(msd):.1f} dB."
    return [_stable_range(algorithm, job, generator.dimension, exact=msd is not None), outlook]


def _obstacle(algorithm: Algorithm, job: Job, generator: Sampling, sensors: Floats) -> str:
    """Why the theory does not apply, if it does not."""
    faults, degrees = job.faults, np.diff(job.topology.offsets)
    if algorithm.needs_walk:
        unmodelled = faults.kinds() - (set() if generator.drift else WAITS)
    else:
        unmodelled = faults.kinds() - MODELLED | ({"burst_length"} if faults.burst_length else set())
    if unmodelled:
        return f"the theory does not cover {', '.join(sorted(unmodelled))}"
    if (sensors[:, 1:] != (1.0, 0.0)).any():
        return "the theory does not cover stuck or biased sensors"
    working = (1.0 - faults.sleep.max()) * (1.0 - faults.idle.max())
    if working * (traits.step_size(algorithm) or 1.0) < LEAST_PACE:
        return "some node learns too little in a round"
    if algorithm.needs_walk:
        return ""
    if len(degrees) > MOST_NODES or (faults.sleep.any() and (degrees**2).sum() > MOST_PAIRS):
        return f"the theory is solved for up to {MOST_NODES} nodes, and fewer if they are dense and sleep"
    return ""


def _stable_range(algorithm: Algorithm, job: Job, dimension: int, exact: bool) -> str:
    low = 2 / (dimension + 2)  # a lone node's limit; combining by averages cannot make an error grow
    if algorithm.needs_walk or traits.strategy(algorithm) == "local":
        return f"It is stable in the mean square for step_size below {low:.3g}."
    view = _view(job)
    if traits.strategy(algorithm) == "consensus":
        own_weight = 1.0 - np.bincount(view.receivers, view.weights, view.size).max()
        low *= own_weight  # then |own_weight − step · x xᵀ| is within own_weight, in the mean square
    if not exact or view.size > MOST_NODES_FOR_RANGE:
        return f"Any step_size below {low:.3g} is sure to be stable in the mean square."
    recursion = _recursions(algorithm, job, view, dimension)
    high = 2 / max(1.0 - float(job.faults.idle.max()), 0.01)  # past this even the mean diverges
    for _ in range(BISECTIONS):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if recursion(np.full(view.size, middle)).is_stable() else (low, middle)
    return f"It is stable in the mean square for step_size below {low:.3g}."


def _view(job: Job) -> View:
    return View.of(job.topology, np.arange(job.topology.size), job.seed)


def _recursions(algorithm: Algorithm, job: Job, view: View, dimension: int) -> Callable[[Floats], Recursion]:
    """The job's recursion, for any steps."""
    strategy, faults = traits.strategy(algorithm) or "", job.faults
    edges = np.arange(0 if strategy == "local" else len(view.senders))
    delivery, awake = 1.0 - rates_for(faults.link_loss, edges), 1.0 - rates_for(faults.sleep, view.nodes)
    radio = Radio(view.senders[edges], view.receivers[edges], view.weights[edges], delivery, awake)
    working = 1.0 - rates_for(faults.idle, view.nodes)
    return lambda steps: Recursion(strategy, radio, steps, working, dimension)
