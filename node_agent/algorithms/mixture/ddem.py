"""Diffusion-based distributed EM, the thesis's second baseline."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from msgspec.structs import asdict

from node_agent.algorithm import BatchTick, Broadcast
from node_agent.algorithms.mixture.bases.mesh_em import MeshState, fitting_of, flat, where
from node_agent.algorithms.mixture.bases.parameter_mesh import (
    ParameterMesh,
    Parameters,
    combined,
    common_part,
    first_parameters,
    own_statistics,
    valid,
)
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import LocalData
from node_agent.arrays import Floats
from node_agent.network.inbox import Inbox

#: A component that a neighbourhood has fewer rows of than this keeps its parameters.
LEAST_ROWS = 1e-6


class DDEMState(Parameters):
    own: Floats  # (nodes, J, F): the statistics of the node's last E-step


class DDEM(ParameterMesh[DDEMState], frozen=True, kw_only=True):
    """Thesis, section 4.6. An iteration is two rounds: an E-step and one averaging of statistics, then an
    M-step and one averaging of parameters.

    It broadcasts statistics and parameters in turn. A lost neighbour's weight goes to oneself, and a
    message that comes a round out of turn is dropped. Each node fits mostly its own neighbourhood.
    """

    name: ClassVar[str] = "ddem"
    refuses: ClassVar[Mapping[str, str]] = {"free_running": "its two steps need a common round clock"}

    def state_at(self, local: LocalData, columns: ColumnSummary, common: MeshState) -> DDEMState:
        return DDEMState(**asdict(first_parameters(columns, common)), own=np.zeros(common.origin.shape))

    def speak(self, local: LocalData, state: DDEMState, tick: BatchTick) -> tuple[DDEMState, Broadcast]:
        if tick.round % 2 == 0:
            return state, Broadcast(common_part(local, state.parameters))
        if tick.working.any():
            fitting = fitting_of(local, state)
            own = own_statistics(fitting, valid(fitting.columns, state.parameters))
            state.own, state.steps = where(tick.working, own, state.own), state.steps + tick.working
        return state, Broadcast(flat(state.own))

    def listen(self, local: LocalData, state: DDEMState, inbox: Inbox, tick: BatchTick) -> DDEMState:
        weights = local.view.weights * ((tick.round - inbox.sent) % 2 == 0)
        if tick.round % 2 == 0:
            state.parameters = combined(local, state.parameters, inbox, weights)
        else:
            near = inbox.mix(flat(state.own), weights).reshape(state.own.shape)
            fitted = self.maximise(local, state.parameters, state.own, near)
            state.parameters = where(tick.working, fitted, state.parameters)
        return state

    def maximise(self, local: LocalData, parameters: Floats, own: Floats, near: Floats) -> Floats:
        """The M-step, from a node's `own` statistics and its neighbourhood's average."""
        fitted = np.where(
            near[..., :1] > LEAST_ROWS, moments.to_table(moments.gaussians_of(near)), parameters
        )
        counts = (own if local.local_weights else near)[..., 0]
        rows = counts.sum(axis=1, keepdims=True)
        fitted[..., 0] = np.where(
            rows > LEAST_ROWS, counts / np.maximum(rows, LEAST_ROWS), parameters[..., 0]
        )
        return fitted
