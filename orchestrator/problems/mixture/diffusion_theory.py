"""Where `diffusion-em` settles, and how far it wanders, from its linearisation. No round is simulated.

Let δ(θ) be the nodes' adaptation steps. With Q the chance that each node works when awake, S that it is
awake, and L the mean Laplacian of the links that deliver, the mean estimates follow

    θ ← θ + S Q δ + L (θ + Q δ).

Linearising δ, first at the centralised answer and then at each better point, gives their fixed point and
the rate matrix A. The faults of a round kick the estimates by n, which adds Σ_t E‖Aᵗ n‖² to the MSD.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from node_agent.algorithms.mixture.diffusion_em import DiffusionEM
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.arrays import Floats
from node_agent.runtime.node_faults import rates_for
from node_agent.runtime.plan import Job
from orchestrator.problems.mixture.matching import msd_scales
from orchestrator.problems.mixture.rates import spectral_radius
from orchestrator.problems.mixture.reference import Reference

if TYPE_CHECKING:
    from scipy.sparse import csr_array

COVERED_FAULTS = {"link_loss", "sleep", "idle"}
MOST_UNKNOWNS = 6000
#: Of rows × parameters², which is the cost of one linearisation.
MOST_WORK = 2e8
MOST_LINEARISATIONS = 8
KICKS = 16


@dataclass(frozen=True)
class SteadyState:
    mean: Floats  # (nodes, J, F), in standard units
    rate: float
    wander: float  # the mean squared distance from `mean`, over nodes


def steady_state(
    algorithm: DiffusionEM, fitting: Fitting, reference: Reference, job: Job
) -> SteadyState | None:
    """None for other faults, a large problem, or no stable point near the reference."""
    nodes, numbers = job.topology.size, reference.statistics.size
    affordable = nodes * numbers <= MOST_UNKNOWNS and fitting.columns.count * numbers**2 <= MOST_WORK
    if not (affordable and job.faults.kinds() <= COVERED_FAULTS) or job.faults.burst_length:
        return None
    point = np.tile(moments.to_table(fitting.inference.gaussians(reference.statistics)), (nodes, 1, 1))
    point[..., 0] = reference.weights
    return _Mixing(algorithm, fitting, job, point.shape).settle(point.ravel(), msd_scales(fitting.columns))


class _Mixing:
    """Vectors hold all nodes' tables, flat."""

    def __init__(self, algorithm: DiffusionEM, fitting: Fitting, job: Job, shape: tuple[int, ...]) -> None:
        self._algorithm, self._fitting, self._shape, self._topology = algorithm, fitting, shape, job.topology
        nodes, self._numbers = np.arange(shape[0]), shape[1] * shape[2]
        self._receivers = np.repeat(nodes, np.diff(job.topology.offsets))
        self._awake = 1 - rates_for(job.faults.sleep, nodes)
        self._works = 1 - rates_for(job.faults.idle, nodes)
        self._delivers = 1 - rates_for(job.faults.link_loss, np.arange(len(self._receivers)))
        self._sent = np.ones(shape[1:])
        self._sent[:, 0] = not fitting.local.local_weights
        # A relay's own weights never move, which is no slow mode.
        self._free = (self._sent + fitting.rows.counts[:, None, None] > 0).ravel()

    def settle(self, point: Floats, scales: Floats) -> SteadyState | None:
        from scipy.sparse import diags_array, eye_array
        from scipy.sparse.linalg import splu

        mixing, adapting = self._round(self._awake, self._works, self._delivers)
        for _ in range(MOST_LINEARISATIONS):
            steps = self._steps(point)
            slope = mixing + adapting @ self._slopes(point, steps) - diags_array(1e-10 + ~self._free)
            solver = splu((-slope).tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
            move = solver.solve(mixing @ point + adapting @ steps)
            point = point + move / max(1.0, 5 * np.abs(move).max())
            if np.abs(move).max() < 1e-3:
                rate = 1 - 1 / spectral_radius(solver.solve, len(point))
                wander = self._wander(eye_array(len(point)) + slope, rate, point, scales)
                return SteadyState(point.reshape(self._shape), rate, wander) if np.isfinite(wander) else None
        return None

    def _round(self, awake: Floats, works: Floats, delivers: Floats) -> tuple["csr_array", "csr_array"]:
        """M and D of a round θ ← θ + M θ + D δ, given who takes part or their chances of it."""
        from scipy.sparse import csr_array, diags_array, kron

        topology = self._topology
        weights = topology.weights * delivers * awake[self._receivers] * awake[topology.senders]
        links = csr_array((weights, topology.senders, topology.offsets), shape=(topology.size,) * 2)
        mixing = kron(links - diags_array(links.sum(axis=1)), diags_array(self._sent.ravel()), format="csr")
        each = np.ones(self._numbers)
        return mixing, (mixing + diags_array(np.kron(awake, each))) @ diags_array(np.kron(works, each))

    def _steps(self, point: Floats) -> Floats:
        return self._algorithm.adapt(self._fitting, point.reshape(self._shape)).ravel() - point

    def _slopes(self, point: Floats, steps: Floats) -> "csr_array":
        """The Jacobian of δ, which has a block for each node."""
        from scipy.sparse import bsr_array

        nodes, nudge = self._shape[0], 1e-7
        columns = [
            self._steps(point + np.tile(nudge * unit, nodes)) - steps for unit in np.eye(self._numbers)
        ]
        blocks = np.stack(columns, axis=-1).reshape(nodes, self._numbers, self._numbers) / nudge
        return bsr_array((blocks, np.arange(nodes), np.arange(nodes + 1))).tocsr()

    def _kicks(self, point: Floats) -> Iterator[Floats]:
        random, steps = np.random.default_rng(0), self._steps(point)
        expected = self._round(self._awake, self._works, self._delivers)
        for _ in range(KICKS):
            drawn = (
                np.where(random.random(len(p)) < p, 1.0, 0.0)
                for p in (self._awake, self._works, self._delivers)
            )
            mixing, adapting = self._round(*drawn)
            yield (mixing - expected[0]) @ point + (adapting - expected[1]) @ steps

    def _wander(self, matrix: "csr_array", rate: float, point: Floats, scales: Floats) -> float:
        """The sum's tail, once the slowest mode has begun to fade, is taken as geometric."""
        if not 0 < rate < 1 - 1e-6:
            return np.inf
        kicks, weights = np.column_stack(list(self._kicks(point))), np.resize(scales, len(point))
        terms: list[float] = []
        for _ in range(min(int(0.5 / (1 - rate)) + 10, 1000)):
            terms.append(float(weights @ (kicks**2).mean(axis=1)) / self._shape[0])
            kicks = matrix @ kicks
        unstable = terms[-1] > 10 * terms[0] + 1e-20
        return np.inf if unstable else sum(terms) + terms[-1] * rate**2 / (1 - rate**2)
