"""Draws a trial's data as its sensors report them, less those of any node that the scenario leaves out."""

from dataclasses import replace
from functools import cached_property

import msgspec

from node_agent.errors import InputError
from orchestrator.network.faults import Planner
from orchestrator.network.names import Names
from orchestrator.problem import Evaluation, Problem, SensorFault, Setting
from orchestrator.scenario.loading import Scenario
from orchestrator.streams import suspects
from orchestrator.streams.model import model_class


class Inspection:
    """On a stream the nodes find suspects themselves. With fixed tables it is done before the run."""

    def __init__(self, scenario: Scenario, problem: Problem, setting: Setting, planner: Planner) -> None:
        self._scenario, self._problem, self._kind = scenario, problem, model_class(scenario)
        self._setting = setting = replace(setting, faults=_sensor_faults(planner))
        self._whole = self.instance = problem.draw(setting)
        self._left_out = self._chosen()
        if self._left_out:
            self.instance = problem.draw(replace(setting, left_out=self._left_out))

    def add_to(self, evaluation: Evaluation) -> None:
        if self._suspects:
            suspects.report(evaluation, self._suspects, self._setting.node_ids, self._left_out)

    @cached_property
    def _suspects(self) -> list[suspects.SuspectNode]:
        scenario, readings = self._scenario, self._problem.readings
        if self._kind is None or scenario.spec.stream:
            return []
        columns = [*readings.columns, *self._kind.extra_columns(scenario.problem)] if readings else None
        model = self._kind(scenario.problem, scenario.folder, columns)
        return suspects.find(model, model.tables_of(self._whole, len(self._setting.node_ids)))

    def _chosen(self) -> frozenset[int]:
        wanted, problems = self._scenario.spec.suspects.leave_out, list[str]()
        if wanted and self._kind is None:
            raise InputError(
                f"suspects.leave_out: the nodes of a {self._scenario.kind} problem are not compared"
            )
        if isinstance(wanted, bool):
            return frozenset(one.node for one in self._suspects) if wanted else frozenset()
        nodes = frozenset(Names(self._setting.node_ids).numbers(wanted, "suspects.leave_out", problems))
        if len(nodes) >= len(self._problem.node_ids or self._setting.node_ids):
            problems.append("suspects.leave_out: it leaves no node with readings")
        if problems:
            raise InputError(*problems)
        return nodes


def _sensor_faults(planner: Planner) -> dict[int, SensorFault]:
    faults: dict[int, SensorFault] = {}
    for key in SensorFault.__struct_fields__:
        for node, value in planner.by_node(key).items():
            faults[node] = msgspec.structs.replace(faults.get(node, SensorFault()), **{key: value})
    return faults
