"""What a fleet should become: from a scenario, or from the fleet as it is with one node more or less."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from broker.access import Files
from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.transport.protocol import FleetTerms
from node_agent.transport.topics import level
from orchestrator.common.section import suggest
from orchestrator.core.experiment import Experiment
from orchestrator.data.spec import TableSpec
from orchestrator.deploy import broker_tree, fleet_folder, format_1, stand_ins
from orchestrator.deploy.accounts import neighbours_in
from orchestrator.deploy.agent_files import Plugins, plugins_of
from orchestrator.deploy.fleet_folder import MANIFEST, STANDING, Manifest
from orchestrator.deploy.membership import Edit, Links, edited, links_of, network_of, widened
from orchestrator.deploy.options import FleetOptions, overrides_after
from orchestrator.deploy.standing import StandingScenario, assigns_of, standing_entry, standing_table, task_of
from orchestrator.scenario import loading
from orchestrator.scenario.loading import Scenario

#: Each kit holds the whole network's graph, so a fleet's folder grows with the square of its size.
MOST_DEVICES = 2000
#: A kit's folder is named after its node, and file systems allow no longer name.
MOST_NAME_BYTES = 255
#: The keys of `[problem]` that also say how a device reads its sensor.
_READING_KEYS = ("missing", "decimal", "time_column", "day_first", "where")


@dataclass
class FleetPlan:
    manifest: Manifest
    job: StandingScenario
    plugins: Plugins
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ProvisionRequest:
    """What was typed. `options` holds only those of `FleetOptions` that were."""

    scenario: str
    settings: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    brokers: Sequence[str] = ()
    layout: Path | None = None


def manifest_in(folder: Path) -> Manifest:
    manifest = fleet_folder.read(folder / MANIFEST, Manifest)
    return manifest if manifest.brokers else format_1.completed(manifest, folder)


def plan_scenario(request: ProvisionRequest, earlier: Manifest | None) -> FleetPlan:
    written = loading.read_toml(loading.locate(request.scenario, loading.bundled()))
    overrides = overrides_after(earlier.overrides if earlier else {}, list(request.settings), written)
    scenario = loading.load(
        request.scenario, dict(loading.parse_override(o.text) for o in overrides.values())
    )
    options = _options(scenario, earlier.options if earlier else FleetOptions(), request.options)
    to_come = options.has_sensors and isinstance(scenario.problem, TableSpec) and not scenario.problem.data
    experiment = Experiment(_network_only(scenario) if to_come else scenario, simulated=False)
    base = earlier or Manifest(name=scenario.name, broker="", neighbours={})
    if not isinstance(scenario.problem, TableSpec):
        base = msgspec.structs.replace(base, edits=[])
    links = edited(links_of(experiment.first.network), base.edits)
    _check_nodes(links)
    manifest = msgspec.structs.replace(
        base,
        neighbours=widened(links, neighbours_in(experiment)),
        brokers=_brokers(request, base, links),
        options=options,
        overrides=overrides,
        reading=_reading(scenario, options, None if to_come else experiment),
        generated=not (options.has_sensors or _has_own_data(scenario)),
    )
    columns = manifest.reading.get("columns", [])
    if columns and (unknown := [name for name in request.options.get("paths", ()) if name not in columns]):
        raise InputError(*(f"--path: {name!r} is not a column; {suggest(name, columns)}" for name in unknown))
    live = options.has_sensors and (options.data in ("", "-") or scenario.spec.stream is not None)
    entry, reasons = standing_entry(scenario, options.algorithm, live)
    job = StandingScenario()
    if entry:
        ids, instance = experiment.first.network.ids, experiment.first.instance
        shares = {node: instance.node_data(number) for number, node in enumerate(ids)}
        rewired = links != links_of(experiment.first.network)
        job = _job(
            standing_table(scenario, entry), manifest, links, shares, rewired, to_come, scenario.origin
        )
    return _plan(manifest, links, job, plugins_of(scenario), [f"{reason}." for reason in reasons])


def plan_edit(folder: Path, earlier: Manifest, edit: Edit) -> FleetPlan:
    """The scenario and its tables are not needed."""
    links = edited(earlier.links, [edit])
    _check_nodes(links)
    manifest = msgspec.structs.replace(
        earlier,
        neighbours=widened(links, earlier.neighbours),
        brokers=broker_tree.serving(earlier.brokers, links),
        edits=[*earlier.edits, edit],
    )
    if not earlier.digest:
        return _plan(manifest, links, StandingScenario(), Plugins([], {}), [])
    if has_own_network(folder):
        raise InputError(
            f"{folder}: its problem decides who the nodes are; change the scenario, and apply it"
        )
    table, origin = loading.read_toml(folder / STANDING), str(folder / STANDING)
    holders = [] if earlier.options.has_sensors else earlier.links
    shares = {node: fleet_folder.job_of(folder, node).data[0] for node in holders}
    job = _job(table, manifest, links, shares, True, False, origin)
    return _plan(manifest, links, job, plugins_of(loading.load(table, folder=folder, origin=origin)), [])


def plan_unchanged(folder: Path, earlier: Manifest) -> FleetPlan:
    if not earlier.digest:
        return FleetPlan(copy.copy(earlier), StandingScenario(), Plugins([], {}))
    table = loading.read_toml(folder / STANDING)
    job = StandingScenario(table, {}, {node: fleet_folder.job_of(folder, node) for node in earlier.links})
    return FleetPlan(copy.copy(earlier), job, Plugins([], {}))


def has_own_network(folder: Path) -> bool:
    """Whether the standing job's problem decides who its nodes are, as a grid does with its areas."""
    path = folder / STANDING
    return path.is_file() and not isinstance(loading.load(path).problem, TableSpec)


def _check_nodes(links: Links) -> None:
    if not 1 <= len(links) <= MOST_DEVICES:
        raise InputError(
            f"a fleet has from 1 to {MOST_DEVICES:,} devices, and this would have {len(links):,}"
        )
    if long := [node for node in links if len(level(node)) > MOST_NAME_BYTES]:
        raise InputError(*(f"{node!r}: too long to name a kit's folder; shorten it" for node in long))


def _plan(
    manifest: Manifest, links: Links, job: StandingScenario, plugins: Plugins, notes: list[str]
) -> FleetPlan:
    standbys = broker_tree.standbys(manifest.options.standby, manifest.brokers)
    manifest.broker = ",".join(address.url for address in (manifest.brokers[0].address, *standbys))
    manifest.former = sorted({*manifest.former, *manifest.links} - links.keys())
    manifest.links = links
    return FleetPlan(manifest, job, plugins, notes)


def _job(
    table: Plain,
    manifest: Manifest,
    links: Links,
    shares: Mapping[str, Plain],
    rewired: bool,
    to_come: bool,
    origin: str,
) -> StandingScenario:
    """`shares` are the scenario's data, by node. A fleet with sensors takes none of them."""
    rows = next((share["rows"] for share in shares.values() if "rows" in share), None)
    columns = manifest.reading.get("columns") or _columns_in(table, rows)
    valid = _valid_ranges(table["problem"], columns)
    files: Files = {}
    if rewired:
        table, files = stand_ins.with_links(table, links)
    if to_come or (rewired and columns):
        table, stand_in = stand_ins.with_table(table, list(links), columns, valid)
        files |= stand_in
    standing = FleetTerms(columns=columns, generated=manifest.generated, valid=valid)
    held = None if manifest.options.has_sensors else shares
    return StandingScenario(
        table, files, assigns_of(task_of(table, files, origin), set(links), held, standing)
    )


def _valid_ranges(problem: Plain, columns: list[str]) -> Plain:
    """By the devices' names, where `--columns` has renamed the scenario's columns."""
    renamed = dict(zip(_names_in(problem), columns, strict=False))
    return {
        name if name in columns else renamed.get(name, name): ends
        for name, ends in problem.get("valid", {}).items()
    }


def _names_in(problem: Plain) -> list[str]:
    return [*problem.get("columns", ()), *filter(None, [problem.get("target")])]


def _columns_in(table: Plain, rows: Any) -> list[str]:
    """Names for the columns of these rows, which come from the scenario."""
    if rows is None:
        return []
    names = _names_in(table["problem"])
    return names if len(names) == rows.shape[1] else [f"y{place + 1}" for place in range(rows.shape[1])]


def _options(scenario: Scenario, earlier: FleetOptions, given: Mapping[str, Any]) -> FleetOptions:
    """An earlier option lapses where the scenario now says otherwise."""
    lapsed: Plain = {}
    if earlier.algorithm not in [entry.label for entry in scenario.entries]:
        lapsed["algorithm"] = ""
    own = _own_columns(scenario)
    if own and (not scenario.problem.data or len(own) != len(earlier.columns)):
        lapsed["columns"] = []
    options = earlier.with_given({**lapsed, **given})
    if scenario.spec.stream is not None and not options.has_sensors:
        options = options.with_given({"data": "-"})
    if given.get("columns") and not options.has_sensors:
        raise InputError("--columns needs --data, --sensor or --topic")
    return options


def _own_columns(scenario: Scenario) -> list[str]:
    spec = scenario.problem
    named = isinstance(spec, TableSpec) and spec.columns
    return [*spec.columns, *filter(None, [getattr(spec, "target", None)])] if named else []


def _has_own_data(scenario: Scenario) -> bool:
    return bool(getattr(scenario.problem, "data", None) or getattr(scenario.problem, "measurements", None))


def _reading(scenario: Scenario, options: FleetOptions, experiment: Experiment | None) -> Plain:
    """How devices read their sensors. `experiment` is given if the scenario has data to match."""
    spec = scenario.problem
    if not (options.has_sensors and isinstance(spec, TableSpec)):
        return {}
    columns = options.columns or _own_columns(scenario)
    if not columns:
        raise InputError("--columns: missing; name what each device reads, here or in problem.columns")
    if len(set(columns)) < len(columns) or not all(columns):
        raise InputError("--columns: each needs a name of its own")
    if experiment and (width := experiment.first.instance.node_data(0)["rows"].shape[1]) != len(columns):
        raise InputError(f"--columns: the problem needs the names of {width} columns, not {len(columns)}")
    problem = scenario.resolved()["problem"]
    reading = {key: problem[key] for key in _READING_KEYS if key in problem and problem[key] not in ({}, [])}
    return {"columns": columns, **reading, "missing": list(map(str, spec.missing))}


def _network_only(scenario: Scenario) -> Scenario:
    """The same nodes and links, with a problem that needs no data."""
    table = scenario.resolved()
    kept = {key: table[key] for key in ("seed", "trials", "network")}
    faults = {key: table["faults"][key] for key in table["faults"].keys() & {"movement"}}
    return loading.load(kept | {"problem": {"kind": "average"}, "faults": faults}, origin=scenario.origin)


def _brokers(request: ProvisionRequest, earlier: Manifest, links: Links) -> list[broker_tree.Broker]:
    if request.brokers and request.layout:
        raise InputError("--broker and --layout both name the brokers; give only one")
    if request.layout:
        brokers = broker_tree.from_layout(request.layout, network_of(links))
    elif request.brokers or not earlier.brokers:
        brokers = broker_tree.from_addresses(list(request.brokers) or ["127.0.0.1"], network_of(links))
    else:
        brokers = earlier.brokers
    return broker_tree.serving(brokers, links)
