"""What `diffusion-em` and `ddem` share: each node averages its parameters with its neighbours'."""

import numpy as np

from node_agent.algorithm import BatchReport, BatchState
from node_agent.algorithms.mixture.bases.mesh_em import MeshEM, flat
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import Census
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.local_data import Fitting, Site
from node_agent.algorithms.mixture.maths.moments import Gaussians
from node_agent.arrays import Floats
from node_agent.network.inbox import Inbox


class ParameterMesh(MeshEM, frozen=True, kw_only=True):
    """`state["parameters"]` is a table (nodes, J, F) in standard units."""

    def state_at(self, site: Site, census: Census, statistics: Floats) -> BatchState:
        parameters = moments.to_table(Likelihood(census).gaussians(statistics))
        return {"parameters": parameters, "steps": np.zeros(len(statistics), np.int64)}

    def report(self, local: Site, state: BatchState) -> BatchReport:
        census = Census(state["census"])
        estimates = moments.to_table(census.to_data_units(valid(census, state["parameters"])))
        return BatchReport(flat(estimates), iterations=state["steps"])


def valid(census: Census, parameters: Floats) -> Gaussians:
    """The nearest proper mixture: weights that sum to one, and covariances above the floor."""
    weights, means, covariances = moments.from_table(parameters)
    weights = Likelihood(census).weights(np.maximum(weights, 0))
    return moments.floored(Gaussians(weights, means, covariances), census.floor)


def own_statistics(fitting: Fitting, gaussians: Gaussians) -> Floats:
    """Each node's E-step under its own mixture."""
    coefficients = moments.density_coefficients(gaussians.means, gaussians.covariances)
    return fitting.rows.expect(moments.weighted(coefficients, np.log(gaussians.weights)))[0]


def common_part(site: Site, parameters: Floats) -> Floats:
    """What is sent: all but the weights, where those are each node's own."""
    return flat(parameters[..., int(site.local_weights) :])


def combined(site: Site, parameters: Floats, inbox: Inbox, weights: Floats | None = None) -> Floats:
    mixed = parameters.copy()
    common = mixed[..., int(site.local_weights) :]
    common[...] = inbox.mix(common_part(site, parameters), weights).reshape(common.shape)
    return mixed
