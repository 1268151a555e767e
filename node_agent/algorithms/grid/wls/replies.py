"""An area's equations for one wave: its rows added to its children's, with the complete points eliminated."""

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.frontal import FrontalMatrix, SchurComplement
from node_agent.algorithms.grid.maths.model import Linearisation
from node_agent.algorithms.grid.maths.pattern import states_of
from node_agent.algorithms.grid.wls import breaks, downdate, light_branches, schedule, screening
from node_agent.algorithms.grid.wls.equations import Equations
from node_agent.algorithms.grid.wls.memory import AreaMemory, Basis
from node_agent.algorithms.grid.wls.messages import CRITICAL, Do, Observability, WlsCommand, WlsReply
from node_agent.algorithms.grid.wls.residuals import Columns
from node_agent.arrays import NO_VALUES, Floats
from node_agent.triangles import packed

FEW_COLUMNS = 2  # too few to be worth leaving out
COST, MOVED, SUSPECTS = range(3)  # the rows of a batch's statistics


def reduced_equations(
    equations: Equations, memory: AreaMemory, command: WlsCommand, children: list[WlsReply]
) -> WlsReply:
    do, total, linear = command.do, WlsReply(), None
    sigma = equations.scan(memory.setup).sigma
    total.moved, total.rows = float(abs(memory.step).max(initial=0)), int(np.count_nonzero(sigma < np.inf))
    if not (Do.OBSERVE in do or Do.BATCH in do):
        linear, total.cost, wild = equations.linearise(memory.setup, memory.state, Do.ROUGH in do)
        if command.threshold:
            scan, redundancy = equations.scan(memory.setup), downdate.covariances(memory, equations)[1]
            total.screening = screening.screen(memory, linear, scan, redundancy, command.threshold)
            total.screening.wild = wild
    if Do.OBSERVE in do or Do.ROUGH in do:
        total.observability = Observability(len(memory.unusable), memory.blind)

    renewed = _is_stale(memory, command, sigma) or any(child.schur for child in children)
    if renewed:
        memory.downdate = NO_VALUES
        blocks = [child.schur or _last_schur(memory, at) for at, child in enumerate(children)]
        memory.basis = Basis(memory.setup, memory.state, sigma, do & (Do.OBSERVE | Do.ROUGH), blocks)
    frontal = equations.frontal(memory.basis, linear if renewed else None)
    if renewed:
        total.schur = SchurComplement(frontal.layout.ids, frontal.layout.ties, packed(frontal.factor.schur()))

    tested = None
    if Do.BATCH in do:
        own = _batch(equations, memory, command, total)
    elif linear is None:
        own = _observing(equations, memory, frontal)
    else:
        own = _descending(memory, linear, Do.PROBE in do)
        tested = _tested(equations, memory, command, linear, total)
    steps, layout = own.shape[1], frontal.layout
    rhs = np.zeros((layout.size, steps + (tested.values.shape[1] if tested else 0)))
    rhs[layout.own, :steps] = own
    if tested and len(tested.rows):  # with the factorisation's own J, or S would not be a covariance
        rhs[layout.own, steps:] = frontal.transposed_times(*tested)
    for places, child in zip(layout.children, children, strict=True):
        assert child.rhs is not None
        rhs[places] += child.rhs
    if not tested or linear is None:
        memory.partial, total.rhs, total.gains = frontal.factor.reduce(rhs, separately=Do.BATCH in do)
        return total
    memory.partial, total.rhs, total.gains = frontal.reduce_sparse(rhs)
    total.steps, total.tested = steps, tested.values.shape[1]
    total.gains[0, steps:] -= linear.residual[tested.rows] @ tested.values  # so that they are −g and −S
    total.gains[steps:, steps:] -= tested.values.T @ tested.values
    return total


def include(total: WlsReply, child: WlsReply) -> None:
    """Add all of a child's reply but its equations."""
    total.cost, total.rows = total.cost + child.cost, total.rows + child.rows
    total.moved = max(total.moved, child.moved)
    total.pieces, total.branch_ends = total.pieces + child.pieces, total.branch_ends + child.branch_ends
    total.gains, total.statistics = _sum(total.gains, child.gains), _sum(total.statistics, child.statistics)
    total.on_light = _sum(total.on_light, child.on_light)
    if total.silent and child.silent:
        total.silent.buses += child.silent.buses
        total.silent.branches += child.silent.branches
    if child.light:
        total.light = light_branches.merged(total.light + child.light)
    if total.schedule and child.schedule:
        schedule.merge(total.schedule, child.schedule)
    if total.screening and child.screening:
        screening.merge(total.screening, child.screening)
    if total.observability and child.observability:
        total.observability.unusable += child.observability.unusable
        total.observability.blind += child.observability.blind


def without_zeros(reply: WlsReply) -> WlsReply:
    """Most of what is tested lies outside any one subtree, and need not travel from it."""
    if reply.tested > FEW_COLUMNS and reply.rhs is not None and reply.gains is not None:
        used = np.flatnonzero(reply.rhs.any(axis=0) | reply.gains.any(axis=0) | reply.gains.any(axis=1))
        if len(used) < len(reply.gains):
            reply.rhs, reply.gains = reply.rhs[:, used], reply.gains[used[:, None], used]
            reply.columns = used.tolist()
    return reply


def with_all_columns(reply: WlsReply) -> WlsReply:
    if reply.columns is None or reply.rhs is None:
        return reply
    size, used = (reply.steps or 0) + reply.tested, np.array(reply.columns, np.int64)
    rhs, gains = np.zeros((len(reply.rhs), size)), np.zeros((size, size))
    rhs[:, used], gains[used[:, None], used] = reply.rhs, reply.gains
    return replace(reply, rhs=rhs, gains=gains, columns=None)


def _sum(one: Floats | None, other: Floats | None) -> Floats | None:
    return other if one is None else one if other is None else one + other


def _is_stale(memory: AreaMemory, command: WlsCommand, sigma: Floats) -> bool:
    basis, do = memory.basis, command.do
    if basis is None or basis.stage != do & Do.OBSERVE or Do.REFRESH in do or Do.ROUGH in do:
        return True
    if command.channels:  # all that has changed is that these are rejected
        return False
    return sigma is not basis.sigma and not np.array_equal(basis.sigma, sigma)


def _last_schur(memory: AreaMemory, child: int) -> SchurComplement:
    assert memory.basis is not None
    return memory.basis.children[child]


def _observing(equations: Equations, memory: AreaMemory, frontal: FrontalMatrix) -> Floats:
    pattern, own, rows = equations.pattern, np.zeros((memory.probe.size, 2)), frontal.times(memory.probe)
    terms = (frontal.jacobian * rows[pattern.entry_row]).view(float)
    own[:, 1] = -np.bincount(states_of(pattern.entry_point), terms, len(own))
    equations.model(memory.setup).add_constraints(own[:, 1], memory.probe.ravel(), 0.0)
    return own


def _descending(memory: AreaMemory, linear: Linearisation, probing: bool) -> Floats:
    model, own = linear.model, np.empty((memory.state.size, 2 if probing else 1))
    own[:, 0] = linear.transposed_times(linear.residual)
    model.add_constraints(own[:, 0], memory.state.ravel(), model.pattern.start[model.topology.references])
    if probing:
        own[:, 1] = -linear.transposed_times(linear.times(memory.probe))
        model.add_constraints(own[:, 1], memory.probe.ravel(), 0.0)
    return own


def _tested(
    equations: Equations, memory: AreaMemory, command: WlsCommand, linear: Linearisation, total: WlsReply
) -> Columns | None:
    """The columns A whose covariance is asked for. Their statistics go into `total`."""
    scan = equations.scan(memory.setup)
    if command.spans:
        return breaks.columns(linear, scan, command.order, command.spans)
    if Do.EXAMINE in command.do:
        tested, total.statistics = screening.columns(linear, scan, command.channels, command.branches)
        return tested
    if command.branches:
        light = equations.light(memory.basis, command.branches)
        total.on_light = light.statistics(linear.residual[:, None], scan.value[:, None])
        if Do.WEIGH in command.do:
            total.statistics = (light.columns**2).sum(axis=1) if len(light.rows) else None
            return Columns(light.rows, light.columns.T)
    return screening.columns(linear, scan, command.channels, [])[0] if command.channels else None


def _batch(equations: Equations, memory: AreaMemory, command: WlsCommand, total: WlsReply) -> Floats:
    batch = equations.batch(memory.setup, memory.batch_scans)
    gradient, residual = batch.gradient(memory.batch)
    total.statistics = np.zeros((3, len(memory.batch_scans)))
    total.statistics[COST], total.statistics[MOVED] = (
        np.einsum("ij,ij->j", residual, residual),
        memory.batch_moved**2,
    )
    if command.threshold:
        limit = command.threshold * np.sqrt(np.where(memory.redundancy > CRITICAL, memory.redundancy, np.inf))
        limit[equations.data.pseudo] *= breaks.SIGN
        total.statistics[SUSPECTS] = (abs(residual) > limit[:, None]).any(axis=0)
    if command.branches:
        total.on_light = equations.light(memory.basis, command.branches).statistics(residual, batch.value)
    return gradient
