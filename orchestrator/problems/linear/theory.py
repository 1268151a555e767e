"""The exact second moments of the LMS family's errors, for standard normal regressors.

Every coefficient behaves alike, so one matrix P (nodes, nodes) holds all the moments of the errors e.
A round maps P to T(P) + forcing, where T is linear; the steady state solves P = T(P) + forcing.

A node's own adaptation is ψ = F e + noise, with F = I − step · x xᵀ unless it is idle. Every strategy's
round then adds terms to e, each of which happens only if its nodes are awake and its link delivers:

    strategy    for the node    for each neighbour
    atc         ψ − e           weight · (its ψ − own ψ)
    consensus   ψ − e           weight · (its e − own e)
    cta         ψ − e           weight · F (its e − own e)
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import LinearOperator, gmres

from node_agent.arrays import Floats, Ints

#: A mean that needs more squarings than this to die away counts as unstable.
MOST_DOUBLINGS = 40


@dataclass(frozen=True)
class Radio:
    """Who hears whom, and how often. Faults are independent from round to round."""

    senders: Ints
    receivers: Ints
    weights: Floats
    delivery: Floats  # (edges,)
    awake: Floats  # (nodes,)


class Exchange:
    """Second moments of `x[:nodes] + the terms that happen`, where x holds e and then ψ.

    Each node's own term comes first, as if on a link to itself. A term is gain · (x[plus] − x[minus]).
    """

    def __init__(self, radio: Radio, own_gain: float, edge_gains: Floats, mixes_adapted: bool) -> None:
        size, nodes = len(radio.awake), np.arange(len(radio.awake))
        rows, others = np.concatenate([nodes, radio.receivers]), np.concatenate([nodes, radio.senders])
        plus = np.concatenate([nodes + size, radio.senders + size * mixes_adapted])
        minus = np.concatenate([nodes, radio.receivers + size * mixes_adapted])
        gains = np.concatenate([np.full(size, own_gain), edge_gains])
        chances = radio.awake[rows] * np.concatenate(
            [np.ones(size), radio.delivery * radio.awake[radio.senders]]
        )
        means = gains * chances
        self.mean = eye_array(size, 2 * size, format="csr") + csr_array(
            (np.concatenate([means, -means]), (np.tile(rows, 2), np.concatenate([plus, minus]))),
            (size, 2 * size),
        )
        one, two, covariances = _covariances(rows, others, chances, radio.awake)
        scaled = covariances * gains[one] * gains[two]
        corners = [first[one] * 2 * size + second[two] for first in (plus, minus) for second in (plus, minus)]
        entries = np.tile(rows[one] * size + rows[two], 4), np.concatenate(corners)
        values = np.concatenate([scaled, -scaled, -scaled, scaled])
        self._spread = csr_array((values, entries), (size**2, 4 * size**2))

    def __call__(self, moments: Floats) -> Floats:
        spread = self._spread @ moments.ravel()
        return self.mean @ (self.mean @ moments).T + spread.reshape(len(moments) // 2, -1)


def _covariances(rows: Ints, others: Ints, chances: Floats, awake: Floats) -> tuple[Ints, Ints, Floats]:
    """The pairs of terms that tend to happen together, as they need the same node awake; and how much."""
    terms = np.arange(len(rows))
    ends = np.concatenate([terms, terms[others != rows]]), np.concatenate([rows, others[others != rows]])
    needs = csr_array((np.sqrt(-np.log(awake[ends[1]])), ends), (len(rows), len(awake)))
    needs.eliminate_zeros()
    shared = (needs @ needs.T).tocoo()  # minus the log of the chance that the shared nodes are awake
    apart = shared.row != shared.col
    one, two = shared.row[apart], shared.col[apart]
    covariances = chances[one] * chances[two] * np.expm1(shared.data[apart])
    return (
        np.concatenate([terms, one]),
        np.concatenate([terms, two]),
        np.concatenate([chances * (1.0 - chances), covariances]),
    )


class Recursion:
    """One strategy on one network. `steps`, and `working` (the chance of not idling), follow the nodes."""

    def __init__(self, strategy: str, radio: Radio, steps: Floats, working: Floats, dimension: int) -> None:
        self._radio, self._steps, self._working, self._dimension = radio, steps, working, dimension
        self._shrink = 1.0 - working * steps  # the mean of F
        self._jitter = working * steps**2 * (dimension + 2 - working)  # its variance
        gains = radio.weights * (self._shrink[radio.receivers] if strategy == "cta" else 1.0)
        self._exchange = Exchange(radio, 1.0, gains, mixes_adapted=strategy == "atc")
        self._combination = Exchange(radio, 0.0, radio.weights, False) if strategy == "cta" else None

    def steady_msd(self, variances: Floats, drift: float, link_noise: float) -> float:
        """The mean over the nodes of E|e|²; infinite if it grows without bound."""
        radio, size = self._radio, len(self._steps)
        heard = radio.weights**2 * radio.delivery * radio.awake[radio.senders] * radio.awake[radio.receivers]
        through = self._shrink**2 + self._jitter if self._combination else 1.0
        forcing = self._round(np.full((size, size), drift**2), self._working * self._steps**2 * variances)
        forcing += np.diag(link_noise**2 * through * np.bincount(radio.receivers, heard, size))
        moments = self._solve(forcing) if self.is_stable() else None
        return np.inf if moments is None else self._dimension * float(np.trace(moments)) / size

    def is_stable(self) -> bool:
        """In the mean square. T keeps P positive, so that is when P = T(P) + I has a positive solution."""
        moments = self._solve(np.eye(len(self._steps)))
        return moments is not None and bool(np.linalg.eigvalsh(moments)[0] > 0)

    def _round(self, moments: Floats, noise: Floats | float = 0.0) -> Floats:
        cross = moments * self._shrink
        adapted = self._shrink[:, None] * cross + np.diag(self._jitter * moments.diagonal() + noise)
        joint = np.block([[moments, cross], [cross.T, adapted]])
        after = self._exchange(joint)
        if self._combination:  # F's variance acts on the combined error, not on the node's own
            after += np.diag(self._jitter * (self._combination(joint).diagonal() - moments.diagonal()))
        return after

    def _solve(self, forcing: Floats) -> Floats | None:
        """By GMRES, with the Lyapunov equation of the mean round taken out first."""
        if self._powers is None:
            return None

        def residual(flat: Floats) -> Floats:
            moments = self._summed(flat.reshape(forcing.shape))
            return (moments - self._round(moments)).ravel()

        operator = LinearOperator((forcing.size,) * 2, residual, dtype=np.float64)
        solution, failed = gmres(operator, forcing.ravel(), rtol=1e-7, restart=60, maxiter=3)
        return None if failed else self._summed(solution.reshape(forcing.shape))

    def _summed(self, moments: Floats) -> Floats:
        """Σ Mᵏ · moments · Mᵏᵀ over all k, where M is the mean round."""
        for power in self._powers or ():
            moments = moments + power @ moments @ power.T
        return moments

    @cached_property
    def _powers(self) -> list[Floats] | None:
        """M, M², M⁴, … until they are small; None if they never are."""
        mean, size = self._exchange.mean, len(self._steps)
        powers = [(mean[:, :size] + mean[:, size:] @ diags_array(self._shrink)).toarray()]
        while (norm := np.linalg.norm(powers[-1])) > 0.3:
            if norm > 1e12 or len(powers) > MOST_DOUBLINGS:
                return None
            powers.append(powers[-1] @ powers[-1])
        return powers


def incremental_msd(walk: Ints, step: float, variances: Floats, dimension: int, drift: float) -> float:
    """The token's mean square shrinks at each node's first place in the walk, and drifts at each hop."""
    shrink = 1.0 - 2 * step + step**2 * (dimension + 2)
    if shrink >= 1:
        return np.inf
    places = np.sort(np.unique(walk, return_index=True)[1])
    gaps = np.diff(places, prepend=places[-1] - len(walk))
    added = shrink * gaps * drift**2 + step**2 * variances[walk[places]]
    # Round a lap, each visit multiplies by `shrink` and adds its part, so the parts simply sum.
    ageing = drift**2 * (len(walk) - 1) / 2  # a node keeps its estimate until the token returns
    return dimension * (float(added.mean()) / (1.0 - shrink) + ageing)
