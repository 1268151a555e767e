"""A wave's E-step for several of a host's nodes at once.

Every node of a tree gets the same mixture, so a host decodes it once and makes one pass over the rows of a
whole batch. Each node takes only its own row of the result, when the broadcast reaches it, and that row
is what the node would have worked out alone.
"""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from node_agent.algorithms.mixture.bases.tree_messages import WaveRequest, relative_sums, unpacked_point
from node_agent.algorithms.mixture.maths import moments, packing
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData
from node_agent.algorithms.mixture.maths.moments import Components
from node_agent.arrays import NO_VALUES, Floats


class Standing(NamedTuple):
    """Where a wave leaves some nodes, from which the next goes on."""

    point: Components
    counts: Floats  # (nodes, J)
    sent: (
        Floats  # (nodes, J, F): the sufficient statistics, relative to the mixture, as the parents have them
    )


class WaveStep:
    """One broadcast, taken in by one node or a batch. `before` is None if the mixture comes whole."""

    def __init__(self, fitting: Fitting, request: WaveRequest, final: bool, before: Standing | None) -> None:
        self.fitting, self.key, self.before = fitting, _key(request, final), before
        shape, size = (request.components, fitting.local.features), 2.0**request.exponent
        point = unpacked_point(request.change, before.point if before else None, *shape)
        counts = before.counts if before else fitting.first_counts(point.counts)
        sent = before.sent if before else np.zeros((len(counts), *shape))
        self.objectives, self.steps = np.zeros(len(counts)), np.zeros(sent.shape)
        if fitting.local.local_weights or not final:
            sums, self.objectives, counts = fitting.evaluate(point, counts, size)
            self.steps = packing.rounded((relative_sums(point, sums) - sent) / size)
        self.after = Standing(point, counts, sent + self.steps * size)

    @cached_property
    def estimate(self) -> Floats:
        return self.fitting.table(self.after.point)

    @cached_property
    def on_floor(self) -> list[int]:
        """So that a device, with no orchestrator to remark on it, names such components too."""
        whitening, floor = self.after.point.whitening, self.fitting.columns.floor
        if whitening.clears(floor).all():
            return []
        gaussians = moments.Gaussians(NO_VALUES, *whitening.moments())
        return np.flatnonzero(moments.floored_columns(gaussians, floor).any(axis=1)).tolist()

    @cached_property
    def weights(self) -> Floats:
        """Each node's own."""
        return self.fitting.inference.weights(self.after.counts)


class Batch:
    """Nodes that were given one column summary. Its first E-step closes it to others."""

    def __init__(self, first: LocalData, columns: Floats) -> None:
        self.columns, self._settings, self._prior = ColumnSummary(columns), first.settings, first.prior
        self.tables: list[Floats] = []
        self.last: WaveStep | None = None

    @cached_property
    def _fitting(self) -> Fitting:
        return Fitting(LocalData(self.tables, self._settings, self._prior), self.columns)

    def step(self, request: WaveRequest, final: bool, held: Floats | None) -> WaveStep | None:
        """For a member that `held` these Cholesky factors, if the request builds on any.

        None if that member is out of step with the rest.
        """
        last = self.last
        if last and last.key == _key(request, final) and _factors(last.before) is held:
            return last
        before = last.after if last and held is not None else None
        if _factors(before) is not held:
            return None
        self.last = WaveStep(self._fitting, request, final, before)
        return self.last


def _key(request: WaveRequest, final: bool) -> tuple[bytes, int, int, bool]:
    return request.change, request.components, request.exponent, final


def _factors(standing: Standing | None) -> Floats | None:
    return standing.point.whitening.back if standing else None


class Batches:
    """A host's batches."""

    def __init__(self) -> None:
        self._newest = WeakValueDictionary[bytes, Batch]()

    def join(self, local: LocalData, columns: Floats) -> tuple[Batch, int]:
        """The node's batch, and its row there."""
        batch = self._newest.get(key := columns.tobytes())
        if batch is None or batch.last:
            batch = self._newest[key] = Batch(local, columns)
        batch.tables.append(local.tables[0])
        return batch, len(batch.tables) - 1
