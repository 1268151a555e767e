"""One area's share of the normal equations: its own rows, and what its children could not eliminate."""

from contextlib import suppress

import msgspec
import numpy as np

from node_agent.algorithms.grid.maths.data import Complexes
from node_agent.algorithms.grid.maths.dense import DenseFactor
from node_agent.algorithms.grid.maths.elimination import Factor, Ordering
from node_agent.algorithms.grid.maths.model import REFERENCE_WEIGHT, SWITCH_WEIGHT, MeterModel
from node_agent.algorithms.grid.maths.pattern import Pattern, as_complex, states_of
from node_agent.arrays import Floats, Ints
from node_agent.triangles import symmetric

# Damping changes steps, never the answer. It only keeps G positive definite where a state is unobservable.
RELATIVE_DAMPING = 3e-14
ABSOLUTE_DAMPING = 1e-4
MOST_DENSE_ENTRIES = 50_000  # up to which some rows of J are quicker to multiply as a dense matrix


class SchurComplement(msgspec.Struct, array_like=True):
    """A subtree's gain matrix, reduced to the points that something outside it touches."""

    ids: list[int]
    ties: list[int]  # zero once a point's owner and all its ties are counted
    triangle: Floats


class FrontalLayout:
    """Where each state sits in the elimination."""

    def __init__(self, pattern: Pattern, children: list[SchurComplement]) -> None:
        ids = [pattern.ids, *(np.array(child.ids, np.int64) for child in children)]
        merged, index = np.unique(np.concatenate(ids), return_inverse=True)
        ties = np.bincount(index, np.concatenate([pattern.ties, *(child.ties for child in children)]))
        boundary = ties != 0
        own, *cliques = np.split(index, np.cumsum([len(part) for part in ids[:-1]]))
        switches = own[pattern.ends[pattern.data.switches]]
        touched = np.concatenate([own[pattern.entry_point], switches, *cliques], axis=None)
        sizes = np.append(np.diff(pattern.row_starts), [2] * len(switches) + [len(each) for each in cliques])
        self.ordering = Ordering(touched, sizes.astype(np.int64), boundary)
        self.size = 2 * len(merged)
        self.ids: list[int] = merged[boundary].tolist()
        self.ties: list[int] = ties[boundary].astype(np.int64).tolist()
        self.own: Ints = states_of(self.ordering.place[own])
        self.children = [states_of(self.ordering.place[clique]) for clique in cliques]

        ordering, of_pairs = self.ordering, [int((np.diff(pattern.row_starts) ** 2).sum()), 4 * len(switches)]
        stops = np.cumsum(of_pairs + [len(each) ** 2 for each in cliques])
        self.of_rows, of_switches, *self.of_children, _ = np.split(ordering.block, stops)
        self.left, self.right = ordering.left[: stops[0]], ordering.right[: stops[0]]
        #: Where the products of each pair of a row's entries go, for the right one's two columns in turn.
        self.row_positions = ordering.positions[self.of_rows].reshape(-1, 2, 2).transpose(1, 0, 2).ravel()
        self.switch_positions = ordering.positions[of_switches, ::3].reshape(-1, 4, 2)
        self.child_positions = [
            ordering.positions[blocks].reshape(len(each), len(each), 2, 2).transpose(0, 3, 1, 2).ravel()
            for blocks, each in zip(self.of_children, cliques, strict=True)
        ]

    def gain(self, jacobian: Complexes) -> Floats:
        """The entries of JᵀJ."""
        left, right = jacobian[self.left], jacobian[self.right]
        products = np.concatenate([left * right.real, left * right.imag]).view(float)
        return np.bincount(self.row_positions, products, self.ordering.positions.size).astype(
            float, copy=False
        )


def _factor(ordering: Ordering, entries: Floats) -> DenseFactor | Factor:
    if ordering.is_small:
        with suppress(np.linalg.LinAlgError):  # the sparse one goes on past a pivot that is lost in rounding
            return DenseFactor(ordering, entries)
    return Factor(ordering, entries)


class FrontalMatrix:
    """The equations at one linearisation, factorised.

    Each of `jacobians` has the pattern's entries, with the real part for log V and the imaginary for the
    angle. The first is the meters' own.
    """

    def __init__(
        self,
        layout: FrontalLayout,
        model: MeterModel,
        jacobians: list[Complexes],
        children: list[SchurComplement],
    ) -> None:
        self.layout, self.jacobian, self._pattern = layout, jacobians[0], model.pattern
        entries, diagonal = (
            sum(map(layout.gain, jacobians[1:]), layout.gain(self.jacobian)),
            layout.ordering.diagonal,
        )
        if model.joined.size:
            np.add.at(
                entries,
                layout.switch_positions[model.holds_switch],
                SWITCH_WEIGHT * np.array([[1], [-1], [-1], [1]]),
            )
        entries[diagonal] += RELATIVE_DAMPING * (entries[diagonal[0::2]] + entries[diagonal[1::2]]).repeat(2)
        entries[diagonal[layout.own]] += ABSOLUTE_DAMPING
        entries[diagonal[layout.own[model.held_angles]]] += REFERENCE_WEIGHT
        for positions, child in zip(layout.child_positions, children, strict=True):
            entries[positions] += symmetric(child.triangle).ravel()
        self.factor = _factor(layout.ordering, entries)

    def times(self, change: Floats) -> Floats:
        """J × a change of state."""
        pattern = self._pattern
        terms = self.jacobian.conj() * as_complex(change.ravel())[pattern.entry_point]
        return np.bincount(pattern.entry_row, terms.real, pattern.rows).astype(float, copy=False)

    def transposed_times(self, rows: Ints, columns: Floats) -> Floats:
        """Jᵀ × columns, which are given by these rows alone."""
        pattern, place = self._pattern, np.full(self._pattern.rows, -1)
        if len(rows) * pattern.points > MOST_DENSE_ENTRIES:
            return np.asarray(pattern.real_matrix(self.jacobian.view(float))[rows].T @ columns)
        place[rows] = np.arange(len(rows))
        entries = np.flatnonzero(place[pattern.entry_row] >= 0)
        dense = np.zeros((len(rows), pattern.points), complex)
        dense[place[pattern.entry_row[entries]], pattern.entry_point[entries]] = self.jacobian[entries]
        return dense.view(float).T @ columns

    def reduce_sparse(self, rhs: Floats) -> tuple[Floats, Floats, Floats]:
        """As the factor's `reduce`, where most columns are zero."""
        used, columns = np.flatnonzero(rhs.any(axis=0)), rhs.shape[1]
        found = self.factor.reduce(rhs[:, used])
        partial, passed, gains = (np.zeros((rows, columns)) for rows in (*map(len, found[:2]), columns))
        partial[:, used], passed[:, used], gains[used[:, None], used] = found
        return partial, passed, gains

    def covariances(self, boundary: Floats) -> tuple[Floats, Floats, list[Floats]]:
        """From the boundary's covariance: the own states' variances, rows' redundancies, children's blocks.

        A row's redundancy, 1 − j G⁻¹ jᵀ, is the share of its error that shows in its residual.
        """
        layout, pattern, blocks = self.layout, self._pattern, self.factor.covariance(boundary)
        left, right, by_pair = (
            self.jacobian[layout.left],
            self.jacobian[layout.right],
            blocks[layout.of_rows].view(complex),
        )
        terms = (right.conj() * (by_pair[:, 0, 0] * left.real + by_pair[:, 1, 0] * left.imag)).real
        leverage = np.bincount(pattern.entry_row[layout.left], terms, pattern.rows)
        variances = blocks[layout.ordering.row == layout.ordering.column].reshape(-1, 4)[:, ::3].ravel()
        of_children = [
            blocks[each]
            .reshape(len(at) // 2, len(at) // 2, 2, 2)
            .transpose(0, 2, 1, 3)
            .reshape(len(at), len(at))
            for each, at in zip(layout.of_children, layout.children, strict=True)
        ]
        return variances[layout.own], 1 - leverage.astype(float), of_children
