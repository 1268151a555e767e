"""What a batch of nodes received in one round: at most one payload, the newest, on each in-edge."""

import numpy as np

from node_agent.arrays import Floats, Ints, Mask
from node_agent.network.topology import View

#: Below this many edges a NumPy sum is as quick as a sparse product, and spares a device loading SciPy.
SPARSE_FROM = 200


class EdgeSum:
    """Adds up rows of a table over each node's in-edges. Holds the pattern between rounds."""

    def __init__(self, view: View, sources: Ints, table_rows: int) -> None:
        self.view = view
        self.sources = sources  # (edges,) the table row that each edge reads
        self._matrix, self._cells = None, sources[:0]
        if len(sources) >= SPARSE_FROM:
            from scipy.sparse import csr_array

            pattern = (np.zeros(len(sources)), sources.astype(np.int32), view.offsets.astype(np.int32))
            self._matrix = csr_array(pattern, shape=(len(view.nodes), table_rows))

    def __call__(self, weights: Floats, table: Floats) -> Floats:
        if self._matrix is not None:
            self._matrix.data = weights
            return self._matrix @ table
        nodes, width = len(self.view.nodes), table.shape[1]
        if self._cells.size != len(weights) * width:
            self._cells = (self.view.receivers[:, None] * width + np.arange(width)).ravel()
        terms = (weights[:, None] * table.take(self.sources, axis=0)).ravel()
        return (
            np.bincount(self._cells, terms, nodes * width)
            .astype(np.float64, copy=False)
            .reshape(nodes, width)
        )


class Inbox:
    """`arrived` (edges,) says where a payload came, and `sent` in which of its sender's rounds it left."""

    def __init__(self, arrived: Mask, sent: Ints, table: Floats, edge_sum: EdgeSum) -> None:
        self.arrived = arrived
        self.sent = sent
        self._table = table
        self._edge_sum = edge_sum

    @property
    def values(self) -> Floats:
        """(edges, width); meaningless where nothing arrived. `total` and `mix` avoid this copy."""
        return self._table.take(self._edge_sum.sources, axis=0)

    def total(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each node's weighted sum of what arrived (nodes, width), and the sum of those weights (nodes,)."""
        view = self._edge_sum.view
        weights = weights * self.arrived
        sums = np.bincount(view.receivers, weights, len(view.nodes)).astype(np.float64, copy=False)
        return self._edge_sum(weights, self._table), sums

    def mix(self, own: Floats, weights: Floats | None = None) -> Floats:
        """The weighted mean of `own` and what arrived. A lost neighbour's weight goes to oneself."""
        total, weight = self.total(self._edge_sum.view.weights if weights is None else weights)
        total += (1.0 - weight)[:, None] * own
        return total
