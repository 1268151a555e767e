"""What `consensor check` says of a valid scenario: its network, and what a run would cost."""

import time
from collections.abc import Iterator

import numpy as np

from node_agent.runtime.host import Host
from node_agent.status import Status
from orchestrator.common.formatting import printable, range_sentences, rows_sentence, size
from orchestrator.core.experiment import Experiment, Task
from orchestrator.core.observer import Listener, Observer
from orchestrator.network.mixing import mixing_rate

#: Each algorithm is tried until one of these is reached.
SAMPLE_ROUNDS, SAMPLE_S = 400, 0.5


def dry_run(experiment: Experiment) -> Iterator[str]:
    return map(printable, _lines(experiment))


def _lines(experiment: Experiment) -> Iterator[str]:
    trial, problem, scenario = experiment.first, experiment.problem, experiment.scenario
    network = trial.network
    yield f"{scenario.origin} is valid."
    if problem.rows_used is not None:
        yield rows_sentence(problem.rows_used, problem.skipped)
    if problem.readings:
        yield from range_sentences(problem.readings.ranges)
    reach = "" if network.radio_range is None else f", radio range {network.radio_range:.3g}"
    yield (
        f"Network: {network.size:,} nodes, {len(network.links):,} links, "
        f"{network.degrees.min()} to {network.degrees.max()} neighbours each{reach}."
    )
    yield from network.notes
    if (rate := mixing_rate(network, trial.topology.weights)) is not None:
        rounds = np.log(0.1) / np.log(max(rate, 0.1))
        yield f"Mixing rate {rate:.4f}: without faults, averaging gains a digit every {rounds:,.0f} rounds."
    yield f"Faults: {', '.join(sorted(trial.faults.kinds())) or 'none'}."
    for entry in scenario.entries:
        task = trial.task(entry)
        yield f"{entry.label}: {_cost(task, scenario.spec.trials)}"
        yield from (f"  {advice}" for advice in trial.instance.advise(entry.algorithm, task.job))


def _cost(task: Task, trials: int) -> str:
    job, nodes = task.job, np.arange(task.job.topology.size)
    host = Host(job, task.algorithm, nodes, [task.data(node) for node in nodes.tolist()])
    observer, status = Observer(task, Listener()), None
    began = time.perf_counter()
    while not status and host.round < SAMPLE_ROUNDS and time.perf_counter() - began < SAMPLE_S:
        host.emit(host.round + 1)
        host.absorb()
        status = observer.ending(host.snapshot()) if job.records(host.round) else None
    seconds, sent = time.perf_counter() - began, int(host.snapshot().meter.bytes.sum())
    each = f" in each of {trials} trials" if trials > 1 else ""
    if status not in (None, Status.BUDGET):
        ends = "settles" if status == Status.CONVERGED else f"ends as {status}"
        return f"{ends} in {host.round:,} rounds, {size(sent)} and {seconds:.2g} s of simulation{each}."
    budget = (
        f"{task.allowance:,} rounds after its initialiser" if task.allowance else f"{job.rounds:,} rounds"
    )
    return (
        f"at most {budget}{each}. Its first {host.round:,} took {size(sent / host.round)} "
        f"and {1000 * seconds / host.round:.2g} ms of simulation each."
    )
