"""Variational Bayes with a consensus filter (CFBDVB)."""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from msgspec.structs import asdict

from node_agent.algorithm import BatchReport, BatchTick, Broadcast
from node_agent.algorithms.mixture.bases.mesh_em import MeshEM, MeshState, fitting_of, flat, where
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import Concentration, LocalData, Settings
from node_agent.arrays import Floats, Plain
from node_agent.network.inbox import Inbox


class FilterState(MeshState):
    filter: Floats  # (nodes, J, F): φ


class ConsensusVB(MeshEM[FilterState], frozen=True, kw_only=True):
    """Safarinejadian and Estahbanati (2016); the filter's form and its step are our choice.

    A node's filter φ tracks the average node's statistics: φ += η (s − φ) with its own statistics s, then
    φ = Σ b φ. The step η = step_size / (1 + t / decay) is a Robbins–Monro one. The posterior comes from
    φ scaled up to the whole network, since the prior does not scale.

    It broadcasts φ. A lost neighbour's weight goes to oneself; the error from that fades with the step.
    """

    name: ClassVar[str] = "consensus-vb"

    step_size: Annotated[float, Meta(gt=0, le=1)] = 0.5
    decay: Annotated[float, Meta(gt=0)] = 20.0
    concentration: Concentration | None = None

    def prior(self, data: Plain) -> float | None:
        return Settings.of(data).concentration(self.concentration)

    def state_at(self, local: LocalData, columns: ColumnSummary, common: MeshState) -> FilterState:
        return FilterState(**asdict(common), filter=common.origin / local.view.size)

    def speak(self, local: LocalData, state: FilterState, tick: BatchTick) -> tuple[FilterState, Broadcast]:
        if tick.working.any():
            shares = fitting_of(local, state).e_step(_whole_network(state), state.counts)
            step = self.step_size / (1 + state.steps / self.decay)
            moved = state.filter + step[:, None, None] * (shares - state.filter)
            state.filter, state.steps = where(tick.working, moved, state.filter), state.steps + tick.working
            state.counts = where(tick.working, shares[..., 0], state.counts)
        return state, Broadcast(flat(state.filter))

    def listen(self, local: LocalData, state: FilterState, inbox: Inbox, tick: BatchTick) -> FilterState:
        state.filter = inbox.mix(flat(state.filter)).reshape(state.filter.shape)
        return state

    def report(self, local: LocalData, state: FilterState) -> BatchReport:
        estimates = fitting_of(local, state).estimate(_whole_network(state), state.counts)
        return BatchReport(flat(estimates), iterations=state.steps)


def _whole_network(state: FilterState) -> Floats:
    """The filter times the number of nodes, which is all the rows over the average node's."""
    nodes = ColumnSummary(state.columns).count / np.maximum(state.filter[..., 0].sum(axis=1), 1e-100)
    return state.filter * nodes[:, None, None]
