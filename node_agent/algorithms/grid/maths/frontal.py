"""One area's share of the normal equations: its own rows, and what its children could not eliminate."""

import numpy as np
from scipy import sparse

from node_agent.algorithms.grid.maths.elimination import Factor, Ordering, states_of
from node_agent.algorithms.grid.maths.model import Model
from node_agent.algorithms.grid.maths.waves import symmetric
from node_agent.arrays import Floats, Ints, Plain

# Damping changes steps, never the answer. It only keeps G positive definite where a state is unobservable.
RELATIVE_DAMPING = 3e-14
ABSOLUTE_DAMPING = 1e-4
ROWS_AT_ONCE = 8192  # bounds the memory of J G⁻¹


class Layout:
    """Where each state sits in the elimination. `children` each give `bus` and `ties`."""

    def __init__(self, model: Model, children: list[Plain]) -> None:
        parts = [model.data, *children]
        bus, index = np.unique(np.concatenate([part["bus"] for part in parts]), return_inverse=True)
        ties = np.bincount(index, np.concatenate([part["ties"] for part in parts])).astype(np.int64)
        boundary = ties != 0
        own, *cliques = np.split(index, np.cumsum([len(part["bus"]) for part in parts[:-1]]))
        touched = np.concatenate([own[model.entry_bus], *cliques])
        sizes = np.append(np.diff(model.admittance.indptr), [len(clique) for clique in cliques]).astype(
            np.int64
        )
        self.ordering = Ordering(touched, sizes, boundary)
        self.size = 2 * len(bus)
        self.bus, self.ties = bus[boundary], ties[boundary]
        self.own: Ints = states_of(self.ordering.place[own])
        self.children = [states_of(self.ordering.place[clique]) for clique in cliques]


class Front:
    """The equations at one linearisation, factorised. `children` each give `schur`."""

    def __init__(self, layout: Layout, jacobian: sparse.csr_array, children: list[Plain]) -> None:
        self.layout = layout
        columns = layout.own.astype(np.int32)[jacobian.indices]
        self.jacobian = sparse.csr_array(
            (jacobian.data, columns, jacobian.indptr), (jacobian.shape[0], layout.size)
        )
        gain = self.jacobian.T @ self.jacobian
        damping = RELATIVE_DAMPING * gain.diagonal().reshape(-1, 2).sum(axis=1).repeat(2)
        damping[layout.own] += ABSOLUTE_DAMPING
        blocks = [
            (at, symmetric(child["schur"])) for at, child in zip(layout.children, children, strict=True)
        ]
        self.factor = Factor(layout.ordering, gain, damping, blocks)

    def spread(self, boundary: Floats) -> tuple[Floats, Floats, list[Floats]]:
        """From the boundary's covariance: the own states' variances, rows' redundancies, children's blocks.

        A row's redundancy, 1 − j G⁻¹ jᵀ, is the share of its error that shows in its residual.
        """
        covariance = self.factor.covariance(boundary)
        slices = (
            self.jacobian[at : at + ROWS_AT_ONCE] for at in range(0, self.jacobian.shape[0] + 1, ROWS_AT_ONCE)
        )
        leverage = [(rows @ covariance).multiply(rows).sum(axis=1) for rows in slices]
        blocks = [covariance[places][:, places].toarray() for places in self.layout.children]
        return covariance.diagonal()[self.layout.own], 1 - np.concatenate(leverage), blocks
