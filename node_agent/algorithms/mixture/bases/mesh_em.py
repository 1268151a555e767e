"""What the batched algorithms share: every node talks to all its neighbours, from one common start.

Messages are in the standard units of the node's column summary.

A network that is split during the initialiser ends up with several summaries and starts. So one round in
`ROLL_CALL` goes to comparing them, and a node that hears of a summary of more rows starts again from it.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, TypeVar

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from node_agent.algorithm import BatchAlgorithm, BatchTick, Broadcast, Report
from node_agent.algorithms.mixture.bases import migration
from node_agent.algorithms.mixture.bases.initialiser import Initialiser, Start
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData, Settings
from node_agent.algorithms.mixture.traits import MixtureTraits
from node_agent.arrays import Floats, Ints, Mask, Plain
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View

ROLL_CALL = 53


class MeshState(Struct):
    """But for `columns`, the second axis of any array that has one follows the components."""

    columns: Floats  # each node's column summary
    origin: Floats  # (nodes, J, F): the statistics of its start
    counts: Floats  # (nodes, J): its own rows in each component
    steps: Ints


StateT = TypeVar("StateT", bound=MeshState)
ScalarT = TypeVar("ScalarT", np.float64, np.int64)


class MeshEM(BatchAlgorithm[LocalData, StateT], MixtureTraits, frozen=True, kw_only=True):
    """Write `state_at`, `speak`, `listen` and `report`.

    Under EM a scenario's `start` needs no initialiser, as it sets the units too.
    """

    problem: ClassVar[str] = "mixture"

    def state_at(self, local: LocalData, columns: ColumnSummary, common: MeshState) -> StateT:
        """Every node's first state, from the part that all these algorithms have in `common`."""
        raise NotImplementedError

    def speak(self, local: LocalData, state: StateT, tick: BatchTick) -> tuple[StateT, Broadcast]:
        raise NotImplementedError

    def listen(self, local: LocalData, state: StateT, inbox: Inbox, tick: BatchTick) -> StateT:
        raise NotImplementedError

    def initialiser(self, data: Plain) -> Initialiser | None:
        prior = self.prior(data)
        return Initialiser(concentration=prior) if _needs_initialiser(Settings.of(data), prior) else None

    def load(self, local: LocalData, saved: Plain, format: int) -> StateT:
        return super().load(local, migration.renamed(saved) if format == 1 else saved, format)

    def prepare(self, data: Sequence[Plain], view: View) -> LocalData:
        return LocalData.of_nodes(data, view, self.prior(data[0]))

    def init(self, local: LocalData) -> StateT:
        start, size = local.settings.start, local.settings.components
        if start is None:  # a stand-in until the initialiser ends
            unit = moments.pack(moments.identity(1 + local.dimension))
            start = np.tile(unit, (1 if size == "auto" else size, 1))
        gaussians = moments.from_table(start)
        columns = ColumnSummary(
            np.array([ColumnSummary.around(gaussians, rows).values for rows in local.tables])
        )
        return self._first(local, columns, Likelihood(columns).statistics(columns.to_standard(gaussians)))

    def start(self, local: LocalData, state: StateT, initialisers: Mapping[int, Report]) -> StateT:
        return self._restart(
            local, state, {row: start for row, one in initialisers.items() if (start := Start.of(one))}
        )

    def emit(self, local: LocalData, state: StateT, tick: BatchTick) -> tuple[StateT, Broadcast]:
        if _is_roll_call(local, tick):
            return state, Broadcast(np.column_stack([state.columns, flat(state.origin)]))
        return self.speak(local, state, tick)

    def absorb(self, local: LocalData, state: StateT, inbox: Inbox, tick: BatchTick) -> StateT:
        if not _is_roll_call(local, tick):
            return self.listen(local, state, inbox, tick)
        heard, length, receivers = inbox.values, state.columns.shape[1], local.view.receivers
        better: dict[int, Start] = {}
        differing = inbox.arrived & (heard[:, :length] != state.columns[receivers]).any(axis=1)
        for edge in differing.nonzero()[0]:
            row, columns = int(receivers[edge]), heard[edge, :length]
            if columns.tolist() > (better[row].columns if row in better else state.columns[row]).tolist():
                better[row] = Start(columns, heard[edge, length:].reshape(-1, local.features))
        return self._restart(local, state, better)

    def _restart(self, local: LocalData, state: StateT, found: Mapping[int, Start]) -> StateT:
        if not found:
            return state
        size = max(state.counts.shape[1], *(len(one.statistics) for one in found.values()))
        arrays = {
            name: _widened(array, size) for name, array in structs.asdict(state).items() if name != "columns"
        }
        widened = structs.replace(state, **arrays)
        columns, statistics = state.columns.copy(), np.zeros(widened.origin.shape)
        for row, one in found.items():
            columns[row], statistics[row, : len(one.statistics)] = one.columns, one.statistics
        starting = np.isin(np.arange(len(columns)), list(found))
        return updated(starting, self._first(local, ColumnSummary(columns), statistics), widened)

    def _first(self, local: LocalData, columns: ColumnSummary, statistics: Floats) -> StateT:
        rows = np.array([len(table) for table in local.tables])
        counts = statistics[..., 0] * (rows / np.maximum(columns.count, 1))[:, None]
        common = MeshState(columns.values, statistics, counts, np.zeros(len(rows), np.int64))
        return self.state_at(local, columns, common)


def _is_roll_call(local: LocalData, tick: BatchTick) -> bool:
    return tick.round % ROLL_CALL == 0 and _needs_initialiser(local.settings, local.prior)


def _needs_initialiser(settings: Settings, prior: float | None) -> bool:
    """A prior rests on the column summary."""
    return settings.start is None or prior is not None


def fitting_of(local: LocalData, state: MeshState) -> Fitting:
    return local.under(state.columns)


def where(rows: Mask, new: NDArray[ScalarT], old: NDArray[ScalarT]) -> NDArray[ScalarT]:
    return np.where(rows.reshape(-1, *[1] * (new.ndim - 1)), new, old)


def updated(rows: Mask, new: StateT, old: StateT) -> StateT:
    """The `old` state, with these rows taken from the `new`."""
    pairs = zip(structs.astuple(new), structs.astuple(old), strict=True)
    return type(old)(*(kept if fresh is kept else where(rows, fresh, kept) for fresh, kept in pairs))


def flat(arrays: Floats) -> Floats:
    return arrays.reshape(len(arrays), -1)


def _widened(array: NDArray[ScalarT], components: int) -> NDArray[ScalarT]:
    """With empty components added, once the initialiser has chosen their number."""
    if array.ndim < 2:
        return array
    return np.pad(array, [(0, 0), (0, components - array.shape[1]), *[(0, 0)] * (array.ndim - 2)])
