"""EM with a run of consensus between the E-step and the M-step."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from msgspec.structs import asdict, replace

from node_agent.algorithm import BatchReport, BatchTick, Broadcast
from node_agent.algorithms.mixture.bases.mesh_em import MeshEM, MeshState, fitting_of, flat, updated
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import LocalData, Tolerance
from node_agent.arrays import Floats, Ints, Mask
from node_agent.network.inbox import Inbox

#: An average of fewer rows than this is too little to fit to.
LEAST_ROWS = 1e-9


class ConsensusState(MeshState):
    statistics: Floats  # (nodes, J, F), for one row
    average: Floats  # of the nodes' statistics in this phase, so far
    rows: Floats  # the average of the nodes' rows
    phase: Ints
    calm: Ints  # components updated since one last moved


class ConsensusEM(MeshEM[ConsensusState], frozen=True, kw_only=True):
    """Thesis (3.25–3.27), with the missing − μμᵀ. An E-step, `exchanges` rounds of averaging, an M-step.

    It broadcasts its running average of the statistics. A lost neighbour's weight goes to oneself, which
    keeps the nodes in agreement but moves their average. `gain`, if given, replaces the network's weights.
    """

    name: ClassVar[str] = "consensus-em"
    refuses: ClassVar[Mapping[str, str]] = {"free_running": "its runs of exchanges need a common round clock"}

    exchanges: Annotated[int, Meta(ge=1, le=1_000_000)] = 100
    gain: Annotated[float, Meta(gt=0, le=1)] | None = None
    tolerance: Tolerance = 1e-9

    def default_rounds(self, nodes: int) -> int:
        return 200 * self.exchanges

    def chosen(self, phase: Ints, components: int) -> Mask:
        """(..., J): the components that each phase updates."""
        return np.ones((*np.shape(phase), components), dtype=bool)

    def state_at(self, local: LocalData, columns: ColumnSummary, common: MeshState) -> ConsensusState:
        nodes = len(common.origin)
        return ConsensusState(
            **asdict(common),
            statistics=common.origin / np.maximum(columns.count, 1)[:, None, None],
            average=np.zeros(common.origin.shape),
            rows=np.zeros(nodes),
            phase=np.full(nodes, -1),
            calm=np.zeros(nodes, np.int64),
        )

    def speak(
        self, local: LocalData, state: ConsensusState, tick: BatchTick
    ) -> tuple[ConsensusState, Broadcast]:
        phase = (tick.round - 1) // self.exchanges
        due = tick.working & (state.phase < phase)
        if due.any():
            state = updated(due, self.turn(local, state, phase), state)
        return state, Broadcast(self.payload(state, phase), state.phase == phase)

    def turn(self, local: LocalData, state: ConsensusState, phase: int) -> ConsensusState:
        """The M-step that ends one phase, and the E-step that begins the next."""
        fitting, old = fitting_of(local, state), state.statistics
        done = self.chosen(state.phase, old.shape[1]) & (state.rows > LEAST_ROWS)[:, None]
        statistics = np.where(
            done[..., None], state.average / np.maximum(state.rows, LEAST_ROWS)[:, None, None], old
        )
        shares = fitting.e_step(statistics, state.counts)
        return replace(
            state,
            statistics=statistics,
            counts=np.where(self.chosen(np.array(phase), old.shape[1]), shares[..., 0], state.counts),
            average=shares,
            rows=fitting.rows.counts,
            phase=np.full(len(old), phase),
            calm=(state.calm + done.sum(axis=1)) * (moments.change(statistics, old) < self.tolerance),
            steps=state.steps + done.sum(axis=1),
        )

    def payload(self, state: ConsensusState, phase: int) -> Floats:
        return flat(state.average)

    def taken(self, state: ConsensusState, phase: int, payload: Floats) -> ConsensusState:
        average = payload.reshape(state.average.shape)
        return replace(state, average=average, rows=average[..., 0].sum(axis=1))

    def listen(
        self, local: LocalData, state: ConsensusState, inbox: Inbox, tick: BatchTick
    ) -> ConsensusState:
        phase = (tick.round - 1) // self.exchanges
        weights = (self.gain or local.view.weights) * ((inbox.sent - 1) // self.exchanges == phase)
        mixed = inbox.mix(self.payload(state, phase), weights)
        return updated(state.phase == phase, self.taken(state, phase, mixed), state)

    def report(self, local: LocalData, state: ConsensusState) -> BatchReport:
        components = state.counts.shape[1]
        estimates = fitting_of(local, state).estimate(state.statistics, state.counts)
        return BatchReport(flat(estimates), state.calm >= components, state.steps // components)
