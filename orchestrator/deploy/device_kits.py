"""A kit for each device: the agent's package, its settings and credentials, its job and a systemd unit."""

import io
import zipfile
from dataclasses import dataclass

import numpy as np

from broker.access import Account, Files
from node_agent.arrays import Plain
from node_agent.errors import InputError
from orchestrator.common.section import suggest
from orchestrator.core.experiment import Experiment
from orchestrator.deploy.agent_files import agent_files, agent_source, plugins_of
from orchestrator.deploy.assignments import stored_job
from orchestrator.deploy.broker_kits import TEMPLATES
from orchestrator.scenario.loading import Scenario, load
from orchestrator.scenario.selection import Entry

#: The keys of `[faults]` that say how a device should work, and not what might befall it.
_DESIGN_CHOICES = ("duty_cycle", "bits")
_AGENT = "/opt/consensor/bin/consensor-agent --config /etc/consensor/agent.toml --state /var/lib/consensor"


@dataclass(frozen=True)
class LocalData:
    """Where each device finds its own readings."""

    source: str  # a path on the device, or "-" for standard input
    columns: list[str]  # by default, the scenario's


class DeviceKits:
    def __init__(self, scenario: Scenario, algorithm: str | None, data: LocalData | None) -> None:
        self.experiment = Experiment(scenario, simulated=False)
        entry = _standing_entry(scenario, algorithm)
        #: What the devices run by themselves, if any of the algorithms can.
        self.standing = Experiment(_standing(scenario, entry), simulated=False) if entry else None
        self.task = self.standing.first.task(self.standing.scenario.entries[0]) if self.standing else None
        self._settings = _data_settings(self.experiment, data) if data else {}
        self._plugins = plugins_of(scenario)
        piped = data and data.source == "-"
        start = f"/bin/sh -c '/etc/consensor/sensor | {_AGENT}'" if piped else _AGENT
        unit = (TEMPLATES / "consensor-agent.service").read_text(encoding="utf-8").format(start=start)
        self._common = {
            "consensor-agent.service": unit.encode(),
            "consensor-agent.zip": _zipped(agent_source()),
            "install.sh": (TEMPLATES / "install-agent.sh").read_bytes(),
        }

    def kit(self, node: int, account: Account, fleet: str, broker: str, certificate: str) -> Files:
        ids = self.experiment.first.network.ids
        settings = {"broker": broker, "fleet": fleet, "nodes": [ids[node]], "ca": "ca.crt", "state": "state"}
        files = self._common | {"ca.crt": certificate.encode()}
        if self.task:
            settings["job"] = "job.bin"
            files["job.bin"] = stored_job(self.task, np.array([node]), rows=not self._settings)
        return files | agent_files(account, settings | self._settings, self._plugins)


def _standing_entry(scenario: Scenario, label: str | None) -> Entry | None:
    """The named algorithm, or else the first that needs no orchestrator to keep time."""
    entries = {entry.label: entry for entry in scenario.entries if not entry.algorithm.central}
    if not entries:
        raise InputError(
            f"{scenario.origin}: algorithms: all are central, so devices would have nothing to run"
        )
    if label is None:
        return next((one for one in entries.values() if "free_running" not in one.algorithm.refuses), None)
    if label not in entries:
        raise InputError(
            f"--algorithm: {label!r} is not one that devices run here; {suggest(label, entries)}"
        )
    return entries[label]


def _standing(scenario: Scenario, entry: Entry) -> Scenario:
    """The scenario for everyday use: one algorithm, running free, with no fault injected and no test."""
    table = scenario.resolved()
    algorithm = table["algorithms"][scenario.entries.index(entry)]
    table |= {
        "description": "What this fleet runs by itself",
        "trials": 1,
        "algorithms": [algorithm | {"expect": None}],
        "faults": {key: table["faults"].get(key) for key in _DESIGN_CHOICES},
        "runtime": table["runtime"] | {"mode": "free"},
        "device": None,
        "expect": None,
    }
    return load(table, origin=scenario.origin)


def _data_settings(experiment: Experiment, data: LocalData) -> Plain:
    scenario = experiment.scenario
    rows, spec = experiment.first.instance.node_data(0).get("rows"), scenario.problem
    if rows is None:
        hint = "; give it `data` or `samples_per_node`" * (scenario.kind == "linear")
        raise InputError(f"--data: this {scenario.kind} problem takes no table of readings{hint}")
    target = [spec.target] if getattr(spec, "target", None) else []
    columns = data.columns or [*spec.columns, *target]
    if len(columns) != rows.shape[1]:
        raise InputError(
            f"--columns: the problem needs the names of {rows.shape[1]} columns, not {len(columns)}"
        )
    decimal = {"decimal": spec.decimal} if spec.decimal else {}
    return {"data": data.source, "columns": columns, "missing": list(map(str, spec.missing)), **decimal}


def _zipped(files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(f"consensor-agent/{name}", content)
    return buffer.getvalue()
