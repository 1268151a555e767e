"""What an area says of a finished snapshot, beside its voltages."""

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.model import MeterModel
from node_agent.algorithms.grid.maths.observability import TRACE, undetermined_flows
from node_agent.algorithms.grid.wls import downdate
from node_agent.algorithms.grid.wls.equations import Equations
from node_agent.algorithms.grid.wls.islands import failed_meters, live_buses
from node_agent.algorithms.grid.wls.memory import AreaMemory, Diagnostics, own_corrections, rejected_rows
from node_agent.algorithms.grid.wls.messages import BranchCorrection, Doubts, ScanSummary
from node_agent.arrays import Floats, Mask


def diagnose(equations: Equations, memory: AreaMemory, summary: ScanSummary) -> Diagnostics:
    model, (errors, redundancy) = equations.model(memory.setup), downdate.covariances(memory, equations)
    data, setup, topology, ends = model.data, memory.setup, model.topology, model.pattern.ends
    cut = topology.closed & (topology.dead[ends].sum(axis=1) == 1)  # as only voltmeters show
    failed, doubt = failed_meters(data, setup), abs(memory.probe) > TRACE
    unknown = undetermined_flows(memory.probe, *ends.T) & model.conducting
    doubts, scan = summary.doubts or Doubts(), equations.scan(setup)
    if doubts.unknown:
        undecided = np.isin(model.pattern.ids, doubts.unknown)
        doubt[undecided], unknown[undecided[ends].any(axis=1) & setup.reported.closed] = True, True
    unknown |= (topology.half_open & doubt[ends, 0] & ~topology.dead[ends]).any(axis=1)
    unknown[data.switches] |= doubt[len(data.bus) :].any(axis=1)
    corrections = [
        each for each in own_corrections(data, setup) if not topology.dead[ends[each.branch]].all()
    ]
    unknown[[each.branch for each in corrections if each.fault == "model"]] = True
    corrections += [BranchCorrection(branch, "open") for branch in np.flatnonzero(cut).tolist()]
    doubted = [channel for channel, _ in setup.assumptions.doubted if channel in data.channel]
    suspect = sorted({*memory.suspect.tolist(), *doubted}) if summary.status.sound else []
    rivals = sorted(
        {each.branch for each in summary.rivals} - {each.branch for each in setup.assumptions.corrections}
    )
    return Diagnostics(
        topology=replace(topology, closed=topology.closed & ~cut),
        corrections=[each for each in corrections if summary.status.sound or each.fault == "model"],
        errors=_widened(errors, model, memory, summary, doubt),
        unknown_flows=np.flatnonzero(unknown),
        dropped=setup.dropped,
        redundancy=redundancy,
        rejected=data.channel[np.append(rejected_rows(data, setup), failed)],
        suspect=np.array(suspect, np.int64),
        rival_branches=[branch for branch in rivals if branch in data.branch],
        live=live_buses(data, scan.value, scan.sigma),
        blind=bool(doubt[: data.owned].any()),
    )


def _widened(
    errors: Floats, model: MeterModel, memory: AreaMemory, summary: ScanSummary, doubt: Mask
) -> Floats:
    if summary.rivals:
        apart = [abs(memory.state - memory.rivals[rival.place]) for rival in summary.rivals]
        errors = np.hypot(errors, np.max(apart, axis=0))
    if summary.doubts:
        errors = np.maximum(errors, np.outer(np.isin(model.pattern.ids, summary.doubts.maybe_dead), (1, 0)))
    errors = errors * ~model.unused_points[:, None]
    errors[model.topology.references, 1] = 0
    errors[doubt[:, 0]], errors[doubt[:, 1], 1] = np.nan, np.nan
    return errors
