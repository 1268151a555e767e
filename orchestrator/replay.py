"""Plays a recorded run again in the simulator, with the events that nobody planned, and compares."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from node_agent.errors import InputError
from node_agent.runtime.host import Host
from node_agent.runtime.plan import Event
from orchestrator import api
from orchestrator.conformance import assert_same_result
from orchestrator.core.aggregation import combine
from orchestrator.core.experiment import Experiment, Task
from orchestrator.core.observer import Listener, Observer, Record
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.figures import names
from orchestrator.runners.base import Options, Runner
from orchestrator.runners.live.journal import Journal, JournalEntry
from orchestrator.scenario.loading import Scenario


class Comparison(NamedTuple):
    label: str
    same: bool | None  # None where the run cannot be replayed
    remark: str


class Replayer(Runner):
    """The simulator, for one journal."""

    def __init__(self, experiment: Experiment, journal: Journal) -> None:
        super().__init__(experiment, Options())
        self._journal = journal

    def run(self, task: Task, observer: Observer, record: Record) -> None:
        job, untold = task.job, list(self._journal.entries)
        nodes = np.arange(job.topology.size)
        host = Host(job, task.algorithm, nodes, [task.data(node) for node in nodes.tolist()])
        for event in self._journal.events:
            if not all(0 <= node < len(nodes) for group in event.groups for node in group):
                raise InputError("the journal names a node that the network does not have")
            host.timeline.add(event)
        while True:
            while untold and untold[0].known_after < host.round:
                observer.add_event(untold.pop(0).event)
            if job.records(host.round) and observer.see(host.snapshot()):
                return
            host.emit(host.round + 1)
            host.absorb()


def replay(recorded: RunResult, scenario: Scenario) -> Iterator[Comparison]:
    """One comparison for each of the run's algorithms."""
    experiment = Experiment(scenario)
    entries = {entry.label: entry for entry in experiment.scenario.entries}
    for result in recorded:
        if result.label not in entries:
            raise InputError(f"{scenario.origin}: has no algorithm {result.label!r}")
        journals = _journals(result, recorded.interrupted)
        if reason := _obstacle(journals):
            yield Comparison(result.label, None, f"not replayed: {reason}")
            continue
        trials: list[AlgorithmResult] = []
        for index, journal in enumerate(journals):
            task = experiment.trial(index).task(entries[result.label])
            api.run_task(Replayer(experiment, journal), task, Listener(), trials, detailed=index == 0)
        yield _compare(result, combine(trials), sum(len(journal.entries) for journal in journals))


def _journals(result: AlgorithmResult, interrupted: bool) -> list[Journal]:
    """A run in the simulator keeps none, but lists what the live view did to its first trial."""
    try:
        if result.journals:
            return msgspec.convert(result.journals, list[Journal])
        listed = result.details.events if result.details else []
        events = msgspec.convert([event for event in listed if not event.get("planned")], list[Event])
    except msgspec.ValidationError as error:
        raise InputError(f"{result.label}: its journal is damaged, or of another release: {error}") from error
    entries = [JournalEntry(event.round - 1, event) for event in events]
    trials = 1 + max(result.history.get("trial") or [0])
    finished = not interrupted if result.trials is None else result.trials >= trials
    return [Journal(finished=finished, entries=entries), *[Journal()] * (trials - 1)]


def _obstacle(journals: list[Journal]) -> str:
    if any(journal.free_running for journal in journals):
        return "free-running agents keep their own time, so only a lockstep run can be replayed"
    if any(journal.own_data for journal in journals):
        return "devices used their own readings, which never left them"
    return "" if all(journal.finished for journal in journals) else "it failed or was interrupted"


def _compare(recorded: AlgorithmResult, replayed: AlgorithmResult, events: int) -> Comparison:
    for name in ("estimate", "node_estimates"):  # as they would be if saved and read back
        saved = msgspec.json.encode(getattr(replayed, name), enc_hook=lambda array: array.tolist())
        setattr(replayed, name, msgspec.json.decode(saved))
    try:
        assert_same_result(recorded, replayed)
    except AssertionError as error:
        return Comparison(recorded.label, False, f"DIFFERS: {' '.join(str(error).split())[:400]}")
    pairs = zip(_numbers(recorded.node_estimates), _numbers(replayed.node_estimates), strict=True)
    gap = max((abs(one - other) for one, other in pairs), default=0.0)
    remark = f"the same over {recorded.rounds:g} rounds, with {names.counted(events, 'unplanned event')}"
    return Comparison(recorded.label, True, f"{remark}; the largest difference in an estimate is {gap:.1e}")


def _numbers(value: object) -> Iterator[float]:
    if isinstance(value, float | int):
        yield value
    elif isinstance(value, dict | list):
        for item in [value[key] for key in sorted(value)] if isinstance(value, dict) else value:
            yield from _numbers(item)
