"""A scenario made ready to run: its files read, and for each trial a network, faults, data and jobs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Ints, Plain
from node_agent.errors import InputError
from node_agent.runtime import keyed
from node_agent.runtime.plan import FaultPlan, Job
from orchestrator.core.expectations import unknown_names
from orchestrator.network import building
from orchestrator.network.collecting import collect_bytes
from orchestrator.network.commissioning import commission
from orchestrator.network.faults import Planner
from orchestrator.network.graph import Network
from orchestrator.network.reach import is_connected
from orchestrator.problem import Setting
from orchestrator.scenario.loading import Scenario
from orchestrator.scenario.selection import Entry
from orchestrator.streams.inspection import Inspection
from orchestrator.streams.problem import problem_of


@dataclass(frozen=True)
class Task:
    """One trial of one algorithm: what a runner is asked to run."""

    trial: "Trial"
    entry: Entry
    job: Job
    #: A default budget: the rounds to run once all nodes have started and all events have happened.
    #: `job.rounds` then only bounds the wait for that.
    allowance: int | None = None

    @property
    def algorithm(self) -> Algorithm:
        return self.entry.algorithm

    def data(self, node: int) -> Plain:
        instance = self.trial.instance
        return instance.pooled_data() if self.algorithm.central else instance.node_data(node)


class Trial:
    """One draw of the network, data and faults, which all of a scenario's algorithms meet."""

    def __init__(self, experiment: "Experiment", index: int) -> None:
        scenario, spec = experiment.scenario, experiment.scenario.spec
        self.index, self.spec = index, spec
        self.seed = keyed.key(spec.seed, "trial", index) >> 2
        wander = spec.faults.movement.radius if spec.faults.movement else 0.0
        self.network = building.build(spec.network, experiment.problem, scenario.folder, self.seed, wander)
        planner = Planner(scenario, self.network)
        self.faults = planner.plan(experiment.simulated)
        self.topology = commission(self.network, spec.network.weights)
        self.inspection = Inspection(
            scenario, experiment.problem, Setting(self.seed, self.network.ids), planner
        )
        self.instance = self.inspection.instance
        self._collected: dict[bytes, int] = {}

    def task(self, entry: Entry) -> Task:
        algorithm, spec = entry.algorithm, self.spec
        topology, faults, device = self.topology, self.faults, spec.device.resolve() if spec.device else None
        if algorithm.central:
            faults, device = FaultPlan(), None
            topology = commission(Network.of(["centre"], np.empty((0, 2), np.int64)), "uniform")
        elif algorithm.needs_walk:
            topology = msgspec.structs.replace(topology, walk=self._walk)
        rounds, allowance = entry.rounds or spec.rounds, None
        if rounds is None:
            rounds = self.instance.budget(algorithm) or algorithm.default_rounds(self.network.size)
            if not algorithm.central and (initialiser := algorithm.initialiser(self.instance.node_data(0))):
                allowance, rounds = rounds, rounds + initialiser.default_rounds(self.network.size)
            rounds += max((event.round for event in faults.events), default=0)
        job = Job(
            algorithm=algorithm.name,
            parameters=msgspec.to_builtins(algorithm),
            seed=self.seed,
            rounds=rounds,
            topology=topology,
            faults=faults,
            device=device,
            record_every=spec.record_every or 0,
        )
        return Task(self, entry, self.instance.shaped(job), allowance)

    def collect_bytes(self, rounds: int) -> int | None:
        """What collecting the readings of a run this long would cost; None if nodes hold none."""
        values = self.instance.value_counts(self.network.size, rounds)
        if not values.any():
            return None
        if (key := values.tobytes()) not in self._collected:
            self._collected[key] = collect_bytes(self.network, self.faults, self.seed, values)
        return self._collected[key]

    def refusals(self, entry: Entry) -> list[str]:
        """Why this algorithm cannot run in this trial."""
        algorithm = entry.algorithm
        if algorithm.needs_walk and not is_connected(self.network, self.faults, self.seed):
            return ["its token needs a network that is connected in both directions"]
        task = self.task(entry)
        faults = sorted(task.job.faults.kinds() & algorithm.refuses.keys())
        reasons = [f"it cannot work with {fault}: {algorithm.refuses[fault]}" for fault in faults]
        return reasons + self.instance.vet(algorithm, task.job)

    @cached_property
    def _walk(self) -> Ints:
        from orchestrator.network.walk import walk_of

        return walk_of(self.network)


class Experiment:
    """Building one checks all that can be checked before a run. Raises `InputError`."""

    def __init__(self, scenario: Scenario, simulated: bool = True) -> None:
        self.scenario, self.simulated = scenario, simulated
        with self._blaming_scenario():
            kind = scenario.problem_class
            found = unknown_names(scenario, kind.metric_names)
            try:
                self.problem = problem_of(scenario)
                self.first = Trial(self, 0)
            except InputError as error:
                raise InputError(*error.problems, *found) from error
            for entry in scenario.entries:
                found += [f"{entry.label}: {reason}" for reason in self.first.refusals(entry)]
            if found:
                raise InputError(*found)

    def trial(self, index: int) -> Trial:
        with self._blaming_scenario():
            return Trial(self, index) if index else self.first

    @contextmanager
    def _blaming_scenario(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(*(f"{self.scenario.origin}: {problem}" for problem in error.problems)) from error
