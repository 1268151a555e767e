"""A problem whose rows reach their nodes in order of time."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.data.plan import Replay, StreamPlan
from node_agent.errors import InputError
from node_agent.runtime.plan import Job
from orchestrator.data.loader import load_readings
from orchestrator.problem import Instance, Problem, Scorer, Setting
from orchestrator.scenario.loading import Scenario
from orchestrator.scenario.stream import StreamSpec
from orchestrator.streams.clock import plan_for
from orchestrator.streams.model import RowModel, model_class
from orchestrator.streams.recording import Recording
from orchestrator.streams.scoring import TrackingScorer

#: Of each node, in a generated stream.
READINGS = 500
MOST_GENERATED = 50_000_000
#: Numbers that the scorer may handle in a run, over all the rounds that it records.
SCORED_VALUES = 2e8
LONGEST_BEACON_INTERVAL = 2000


def problem_of(scenario: Scenario) -> Problem:
    """Reads the user's files. Raises `InputError`."""
    if scenario.spec.stream is None:
        return scenario.problem_class(scenario.problem, scenario.folder, scenario.spec.seed)
    return StreamedProblem(scenario, scenario.spec.stream)


class StreamedProblem(Problem):
    def __init__(self, scenario: Scenario, spec: StreamSpec) -> None:
        kind = model_class(scenario)
        if kind is None:
            raise InputError(
                f"stream: a {scenario.kind} problem has no window of rows to follow; remove [stream]"
            )
        self._spec, table, columns = spec, scenario.problem, None
        self._leave_out = scenario.spec.suspects.leave_out is True
        if table.data is not None:
            if keys := [key for key in ("readings", "drift", "jumps") if getattr(spec, key)]:
                raise InputError(
                    *(f"stream.{key}: is for generated data; remove it or `data`" for key in keys)
                )
            extra = kind.extra_columns(table)
            readings = self.readings = load_readings(table, scenario.folder, extra, keep_invalid=True)
            columns = [*readings.columns, *extra]
        self._model, self._valid = kind(table, scenario.folder, columns), table.valid
        self.default_nodes = self._model.default_nodes

    def draw(self, setting: Setting) -> Instance:
        size, model, readings = len(setting.node_ids), self._model, self.readings
        if readings:
            tables = [*readings.rows, *[readings.rows[0][:0]] * (size - len(readings.rows))]
        else:
            tables = model.generate(setting, self._shifts(size))
        counted = np.arange(1.0, max(map(len, tables)) + 1)
        times = readings.times if readings and readings.times else []
        times = [*times, *[counted[: len(rows)] for rows in tables[len(times) :]]]
        dated = bool(readings.times and not readings.is_counter) if readings else None
        plan = plan_for(self._spec, times, dated, self._valid, self._leave_out)
        tables = [model.sensed(setting, node, rows) for node, rows in enumerate(tables)]
        times = [own[: len(rows)] for own, rows in zip(times, tables, strict=True)]
        recording = Recording(tables, times, readings if readings and readings.times else None)
        return StreamedInstance(model, recording, plan, replace(setting, faults={}, left_out=frozenset()))

    def _shifts(self, nodes: int) -> Floats:
        spec = self._spec
        length = spec.readings or READINGS
        if (values := length * nodes * len(self._model.columns)) > MOST_GENERATED:
            raise InputError(f"stream.readings: {values:,} numbers in all; the limit is {MOST_GENERATED:,}")
        shifts = spec.drift * np.arange(float(length))
        for place, jump in enumerate(spec.jumps, 1):
            if jump.at > length:
                raise InputError(f"stream.jumps[{place}].at: the stream has only {length:,} `readings`")
            shifts[jump.at - 1 :] += jump.by
        return shifts


class StreamedInstance(Instance):
    def __init__(self, model: RowModel, recording: Recording, plan: StreamPlan, setting: Setting) -> None:
        assert plan.replay
        self._model, self._recording, self._plan, self._setting = model, recording, plan, setting
        self._replay: Replay = plan.replay
        # For its settings and limits alone.
        self._fixed = model.instance([np.zeros_like(rows[:1]) for rows in recording.tables], setting)

    def node_data(self, node: int) -> Plain:
        recording = self._recording
        stream = {"rows": recording.tables[node], "times": recording.times[node]}
        return self._fixed.node_data(node) | stream | {"columns": self._model.columns}

    def pooled_data(self) -> Plain:
        return self._fixed.pooled_data()

    def scorer(self, algorithm: Algorithm, job: Job) -> Scorer:
        return TrackingScorer(self._model, self._recording, self._setting, algorithm, job)

    def value_counts(self, nodes: int, rounds: int) -> Ints:
        now = self._replay.time_at(rounds)
        return np.array([own.searchsorted(now, "right") for own in self._recording.times]) * len(
            self._model.columns
        )

    def holders(self, nodes: int, rounds: int) -> Mask:
        now = self._replay.time_at(rounds)
        ends = np.array(
            [own.searchsorted([now - self._plan.window, now], "right") for own in self._recording.times]
        )
        return ends[:, 0] < ends[:, 1]

    def budget(self, algorithm: Algorithm) -> int | None:
        """Averaging by consensus must then stay calm for a tenth of the run."""
        return self._replay.rounds * 9 // 8 + algorithm.default_rounds(len(self._setting.node_ids))

    def shaped(self, job: Job) -> Job:
        """Records fall at an odd interval, so that they meet every phase of the readings.

        An idle tree beacons twice a window, so a dead node's readings count no longer than a live one's.
        """
        replay, window = self._replay, min(self._plan.window, self._replay.end - self._replay.start)
        share = (window + replay.step) / (replay.end - replay.start + replay.step)
        values = share * sum(rows.size for rows in self._recording.tables) + 100 * job.topology.size
        longest = max(map(len, self._recording.times))
        records = min(self._model.records, max(min(SCORED_VALUES / values, 3 * longest), 100))
        every = math.ceil((replay.rounds / records - 3) / 10) * 10 + 3
        interval = min(
            max(int(window / replay.step / 2), job.topology.beacon_interval), LONGEST_BEACON_INTERVAL
        )
        topology = msgspec.structs.replace(job.topology, beacon_interval=interval)
        return msgspec.structs.replace(
            job, stream=self._plan, topology=topology, record_every=job.record_every or every
        )

    def vet(self, algorithm: Algorithm, job: Job) -> list[str]:
        if algorithm.central:
            return ["it cannot follow a stream; the table `timeline` holds the centralised answer"]
        if reason := algorithm.refuses.get("stream"):
            return [f"it cannot follow a stream: {reason}"]
        return self._model.vet(algorithm) or self._fixed.vet(algorithm, job)

    def advise(self, algorithm: Algorithm, job: Job) -> list[str]:
        return [f"The stream lasts {self._replay.rounds:,} rounds."]
