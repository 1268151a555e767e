"""What `diffusion-em` and `ddem` share: each node averages its parameters with its neighbours'."""

from typing import TypeVar

import numpy as np
from msgspec.structs import asdict

from node_agent.algorithm import BatchReport
from node_agent.algorithms.mixture.bases.mesh_em import MeshEM, MeshState, flat
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData
from node_agent.algorithms.mixture.maths.moments import Gaussians
from node_agent.arrays import Floats
from node_agent.network.inbox import Inbox


class Parameters(MeshState):
    parameters: Floats  # (nodes, J, F): a table in standard units


ParametersT = TypeVar("ParametersT", bound=Parameters)


def first_parameters(columns: ColumnSummary, common: MeshState) -> Parameters:
    table = moments.to_table(Likelihood(columns).gaussians(common.origin))
    return Parameters(**asdict(common), parameters=table)


class ParameterMesh(MeshEM[ParametersT], frozen=True, kw_only=True):
    def report(self, local: LocalData, state: Parameters) -> BatchReport:
        columns = ColumnSummary(state.columns)
        estimates = moments.to_table(columns.to_data_units(valid(columns, state.parameters)))
        return BatchReport(flat(estimates), iterations=state.steps)


def valid(columns: ColumnSummary, parameters: Floats) -> Gaussians:
    """The nearest proper mixture: weights that sum to one, and covariances above the floor."""
    weights, means, covariances = moments.from_table(parameters)
    weights = Likelihood(columns).weights(np.maximum(weights, 0))
    return moments.floored(Gaussians(weights, means, covariances), columns.floor)


def own_statistics(fitting: Fitting, gaussians: Gaussians) -> Floats:
    """Each node's E-step under its own mixture."""
    coefficients = moments.density_coefficients(gaussians.means, gaussians.covariances)
    return fitting.rows.expect(moments.weighted(coefficients, np.log(gaussians.weights)))[0]


def common_part(local: LocalData, parameters: Floats) -> Floats:
    """What is sent: all but the weights, where those are each node's own."""
    return flat(parameters[..., int(local.local_weights) :])


def combined(local: LocalData, parameters: Floats, inbox: Inbox, weights: Floats | None = None) -> Floats:
    mixed = parameters.copy()
    common = mixed[..., int(local.local_weights) :]
    common[...] = inbox.mix(common_part(local, parameters), weights).reshape(common.shape)
    return mixed
