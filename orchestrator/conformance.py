"""The checks that every algorithm must pass, built in or plugged in.

    from orchestrator.conformance import check_conformance

    def test_my_algorithm():
        check_conformance("my-scenario.toml")

Each algorithm in the scenario is run several ways that must agree. Keep the scenario small, and give it
faults. What remains for the author is to compare the answer with a reference that shares none of its code.
"""

import random
from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.algorithm import Message
from node_agent.arrays import Ints
from node_agent.runtime import wire
from node_agent.runtime.host import Host
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from orchestrator import api
from orchestrator.core.experiment import Experiment, Task
from orchestrator.core.results import AlgorithmResult
from orchestrator.scenario import loading

TOLERANCE = 1e-9


def check_conformance(
    scenario: loading.Source,
    *,
    on: Sequence[str] = ("mqtt",),
    rounds: int = 300,
    tolerance: float = TOLERANCE,
) -> None:
    """Raise AssertionError unless, for `rounds` rounds, each algorithm in the scenario:

    - reports an estimate;
    - gives the same result on one host, on three, and on a host for each node, with the hosts' messages
      encoded and shuffled;
    - is not changed by being saved and restored;
    - stays finite at a node that is cut off, and when messages come twice (unless it refuses those);
    - gives the simulator's result in each place of `on`.
    """
    loaded = loading.load(scenario, {"rounds": rounds, "trials": 1})
    trial = Experiment(loaded).first
    for entry in loaded.entries:
        _check_task(trial.task(entry), rounds, tolerance)
    simulated = api.run(loaded) if on else ()
    for place in on:
        for expected, found in zip(simulated, api.run(loaded, place, agents=2), strict=True):
            assert_same_result(expected, found, tolerance)


def assert_same_result(
    expected: AlgorithmResult, found: AlgorithmResult, tolerance: float = TOLERANCE
) -> None:
    """The same status, costs, metrics and estimate at every node."""
    for name in (
        "status",
        "rounds",
        "iterations",
        "messages",
        "bytes",
        "metrics",
        "estimate",
        "node_estimates",
    ):
        _assert_close(
            getattr(expected, name), getattr(found, name), tolerance, f"{found.label}: {name} {found.notes}"
        )


def _check_task(task: Task, rounds: int, tolerance: float) -> None:
    job, label = task.job, task.entry.label
    nodes = np.arange(job.topology.size)
    whole = run_in_blocks(task, [nodes], rounds)
    if not whole.ready.any():
        raise AssertionError(f"{label}: no node has an estimate after {whole.round} rounds")
    ways = {
        "three hosts": run_in_blocks(task, [nodes[start::3] for start in range(min(3, len(nodes)))], rounds),
        "a host for each node": run_in_blocks(task, list(nodes[:, None]), rounds),
        "save and restore": run_in_blocks(task, [nodes], rounds, restore_every=max(rounds // 7, 1)),
    }
    for way, snapshot in ways.items():
        for name in ("estimates", "ready", "settled", "statuses"):
            _assert_close(
                getattr(whole, name), getattr(snapshot, name), tolerance, f"{label}: {name} with {way}"
            )
        _assert_close(whole.meter.bytes, snapshot.meter.bytes, 0, f"{label}: bytes with {way}")
    hardships: dict[str, dict[str, object]] = {
        "partition": {"events": [Event(0, "partition", [[0]])]},
        "duplicate": {"duplicate": 0.5},
    }
    for fault, change in hardships.items():
        if fault not in task.algorithm.refuses:
            harder = msgspec.structs.replace(job, faults=msgspec.structs.replace(job.faults, **change))
            snapshot = run_in_blocks(Task(task.trial, task.entry, harder), [nodes], rounds)
            if not all(np.isfinite(snapshot.estimates[row]).all() for row in snapshot.ready.nonzero()[0]):
                raise AssertionError(f"{label}: an estimate is not finite under {fault}")


def run_in_blocks(task: Task, blocks: Sequence[Ints], rounds: int, restore_every: int = 0) -> Snapshot:
    """Run hosts that meet in memory, through the wire format, hearing their senders in random order."""

    def new_host(nodes: Ints) -> Host:
        data = wire.decode(wire.encode([task.data(node) for node in nodes.tolist()]), list)
        return Host(task.job, task.algorithm, nodes, data)

    hosts, shuffler = [new_host(nodes) for nodes in blocks], random.Random(0)
    for round in range(1, min(rounds, task.job.rounds) + 1):
        sent: dict[int, list[Message]] = {}
        for message in wire.decode(
            wire.encode([one for host in hosts for one in host.emit(round)]), list[Message]
        ):
            sent.setdefault(message.sender, []).append(message)
        for index, host in enumerate(hosts):
            senders = shuffler.sample(host.remote_neighbours, len(host.remote_neighbours))
            host.absorb([message for sender in senders for message in sent.get(sender, ())])
            if restore_every and round % restore_every == 0:
                hosts[index] = new_host(host.nodes)
                hosts[index].restore(host.save())
    return Snapshot.merge([host.snapshot() for host in hosts])


def _assert_close(expected: object, found: object, tolerance: float, what: str) -> None:
    if isinstance(expected, dict) and isinstance(found, dict) and expected.keys() == found.keys():
        for key in expected:
            # Where an error is at rounding level, its decibels are noise; compare the error itself.
            pair = [
                10 ** (side[key] / 20) if str(key).endswith("_db") else side[key]
                for side in (expected, found)
            ]
            _assert_close(pair[0], pair[1], tolerance, f"{what}.{key}")
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        for one, other in zip(expected, found, strict=True):
            _assert_close(one, other, tolerance, what)
    elif isinstance(expected, float | np.ndarray) and np.shape(expected) == np.shape(found):  # type: ignore[call-overload]
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=what)  # type: ignore[call-overload]
    elif not np.array_equal(np.asarray(expected, object), np.asarray(found, object)):
        raise AssertionError(f"{what}: expected {expected!r:.300}, found {found!r:.300}")
