"""The standing job: what a fleet's devices run by themselves."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from broker.access import Files
from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.runtime.plan import Job
from node_agent.transport.protocol import Assign, FleetTerms
from orchestrator.common.section import suggest
from orchestrator.core.experiment import Experiment, Task
from orchestrator.deploy import fleet_folder
from orchestrator.deploy.assignments import assignment, without_rows
from orchestrator.network.names import listing
from orchestrator.scenario.loading import Scenario, load
from orchestrator.scenario.selection import Entry

#: The keys of `[faults]` that say how a device should work, and not what might befall it.
_DESIGN_CHOICES = ("duty_cycle", "bits")
#: How often an idle node shows its neighbours that it is alive.
BEACON_S = 10.0


@dataclass
class StandingScenario:
    """`table` is its scenario, in which paths may name `files`. Without one, the devices wait for orders."""

    table: Plain | None = None
    files: Files = field(default_factory=dict)
    assigns: dict[str, Assign] = field(default_factory=dict)  # by node


def standing_entry(scenario: Scenario, label: str, live: bool) -> tuple[Entry | None, list[str]]:
    """The named algorithm, or else the first that can be left alone; and why those before it cannot.

    `live` readings keep coming.
    """
    entries = {entry.label: entry for entry in scenario.entries if not entry.algorithm.central}
    if not entries:
        raise InputError(
            f"{scenario.origin}: algorithms: all are central, so devices would have nothing to run"
        )
    if label and label not in entries:
        raise InputError(
            f"--algorithm: {label!r} is not one that devices run here; {suggest(label, entries)}"
        )
    reasons: list[str] = []
    for entry in [entries[label]] if label else entries.values():
        if not (reason := _unfit(entry, live)):
            return entry, reasons
        reasons.append(f"{entry.label} {reason}")
    if label or live:
        raise InputError(*(f"{scenario.origin}: {reason}" for reason in reasons))
    return None, reasons


def _unfit(entry: Entry, live: bool) -> str:
    refuses = entry.algorithm.refuses
    if "free_running" in refuses:
        return f"cannot work with free_running: {refuses['free_running']}"
    if "unattended" in refuses:
        return f"cannot be a standing job: {refuses['unattended']}"
    if live and "stream" in refuses:
        return f"cannot follow a sensor: {refuses['stream']}"
    return ""


def standing_table(scenario: Scenario, entry: Entry) -> Plain:
    """The scenario for everyday use: one algorithm, running free, with no fault injected and no test."""
    table = scenario.resolved()
    algorithm = table["algorithms"][scenario.entries.index(entry)]
    return {key: value for key, value in table.items() if key not in ("device", "expect")} | {
        "description": "What this fleet runs by itself",
        "trials": 1,
        "algorithms": [{key: value for key, value in algorithm.items() if key != "expect"}],
        "faults": {key: table["faults"][key] for key in _DESIGN_CHOICES if key in table["faults"]},
        "runtime": table["runtime"] | {"mode": "free"},
    }


def task_of(table: Plain, files: Files, origin: str) -> Task:
    with tempfile.TemporaryDirectory() as folder:
        fleet_folder.write(Path(folder), files)
        experiment = Experiment(load(table, folder=Path(folder), origin=origin), simulated=False)
        return experiment.first.task(experiment.scenario.entries[0])


def _for_devices(job: Job, round_s: float) -> Job:
    """Its clock is real time, and it is quiet while nothing happens."""
    interval = max(job.topology.beacon_interval, round(BEACON_S / round_s))
    return msgspec.structs.replace(
        job,
        topology=msgspec.structs.replace(job.topology, beacon_interval=interval),
        stream=job.stream and msgspec.structs.replace(job.stream, replay=None),
    )


def assigns_of(
    task: Task, nodes: set[str], shares: Mapping[str, Plain] | None, standing: FleetTerms
) -> dict[str, Assign]:
    """Each node's job. With `shares` a node holds the data given there, if any; without, it has a sensor."""
    ids = task.trial.network.ids
    if strange := sorted(nodes - set(ids)):
        raise InputError(f"{listing(strange)}: not usable as a node's name; choose another")
    assigns = {node: assignment(task, np.array([number]), "", rows=False) for number, node in enumerate(ids)}
    for number, (node, assign) in enumerate(assigns.items()):
        if shares is None and hasattr(task.trial.instance, "sensor_data"):
            assign.data = [task.trial.instance.sensor_data(number)]
        elif shares is None and (names := assign.data[0].get("columns")):
            assign.data = [assign.data[0] | {"columns": standing.columns[: len(names)] or names}]
        elif shares and "rows" in assign.data[0]:
            assign.data = [shares.get(node) or without_rows(next(iter(shares.values())))]
    relays = [one for one in assigns.values() if shares and not len(one.data[0].get("rows", [None]))]
    standing = msgspec.structs.replace(standing, expected=len(ids) - len(relays))
    job = _for_devices(task.job, task.trial.spec.runtime.round_s)
    for assign in assigns.values():
        assign.job, assign.standing = job, standing
    return assigns
