"""What the batched algorithms share: every node talks to all its neighbours, from one common start.

The state holds each node's column summary, and arrays whose second axis, where they have one, follows the
components. Messages are in that summary's standard units.

A network that is split during the initialiser ends up with several summaries and starts. So one round in
`ROLL_CALL` goes to comparing them, and a node that hears of a summary of more rows starts again from it.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import BatchAlgorithm, BatchState, BatchTick, Broadcast, Report
from node_agent.algorithms.mixture.bases import migration
from node_agent.algorithms.mixture.bases.initialiser import Initialiser, Start
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.local_data import Fitting, LocalData, Settings
from node_agent.algorithms.mixture.traits import MixtureTraits
from node_agent.arrays import Floats, Mask, Plain
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View

ROLL_CALL = 53


class MeshEM(BatchAlgorithm, MixtureTraits, frozen=True, kw_only=True):
    """Write `state_at`, `speak`, `listen` and `report`.

    Under EM a scenario's `start` needs no initialiser, as it sets the units too.
    """

    problem: ClassVar[str] = "mixture"

    def state_at(self, local: LocalData, columns: ColumnSummary, statistics: Floats) -> BatchState:
        """Every node's first state, from its column summary and the start's statistics (nodes, J, F)."""
        raise NotImplementedError

    def speak(self, local: LocalData, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        raise NotImplementedError

    def listen(self, local: LocalData, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        raise NotImplementedError

    def initialiser(self, data: Plain) -> Initialiser | None:
        prior = self.prior(data)
        return Initialiser(concentration=prior) if _needs_initialiser(Settings.of(data), prior) else None

    def load(self, local: LocalData, saved: BatchState, format: int) -> BatchState:
        return migration.renamed(saved) if format == 1 else saved

    def prepare(self, data: Sequence[Plain], view: View) -> LocalData:
        return LocalData.of_nodes(data, view, self.prior(data[0]))

    def init(self, local: LocalData) -> BatchState:
        start, size = local.settings.start, local.settings.components
        if start is None:  # a stand-in until the initialiser ends
            unit = moments.pack(moments.identity(1 + local.dimension))
            start = np.tile(unit, (1 if size == "auto" else size, 1))
        gaussians = moments.from_table(start)
        columns = ColumnSummary(
            np.array([ColumnSummary.around(gaussians, rows).values for rows in local.tables])
        )
        return self._first(local, columns, Likelihood(columns).statistics(columns.to_standard(gaussians)))

    def start(self, local: LocalData, state: BatchState, initialisers: Mapping[int, Report]) -> BatchState:
        return self._restart(
            local, state, {row: start for row, one in initialisers.items() if (start := Start.of(one))}
        )

    def emit(self, local: LocalData, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        if _is_roll_call(local, tick):
            return state, Broadcast(np.column_stack([state["columns"], flat(state["origin"])]))
        return self.speak(local, state, tick)

    def absorb(self, local: LocalData, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        if not _is_roll_call(local, tick):
            return self.listen(local, state, inbox, tick)
        heard, length, receivers = inbox.values, state["columns"].shape[1], local.view.receivers
        better: dict[int, Start] = {}
        differing = inbox.arrived & (heard[:, :length] != state["columns"][receivers]).any(axis=1)
        for edge in differing.nonzero()[0]:
            row, columns = int(receivers[edge]), heard[edge, :length]
            if columns.tolist() > (better[row].columns if row in better else state["columns"][row]).tolist():
                better[row] = Start(columns, heard[edge, length:].reshape(-1, local.features))
        return self._restart(local, state, better)

    def _restart(self, local: LocalData, state: BatchState, found: Mapping[int, Start]) -> BatchState:
        if not found:
            return state
        size = max(state["counts"].shape[1], *(len(one.statistics) for one in found.values()))
        state = {name: array if name == "columns" else _widened(array, size) for name, array in state.items()}
        columns, statistics = state["columns"].copy(), np.zeros(state["origin"].shape)
        for row, one in found.items():
            columns[row], statistics[row, : len(one.statistics)] = one.columns, one.statistics
        starting = np.isin(np.arange(len(columns)), list(found))
        return updated(state, starting, **self._first(local, ColumnSummary(columns), statistics))

    def _first(self, local: LocalData, columns: ColumnSummary, statistics: Floats) -> BatchState:
        rows = np.array([len(table) for table in local.tables])
        counts = statistics[..., 0] * (rows / np.maximum(columns.count, 1))[:, None]
        common = {"columns": columns.values, "origin": statistics, "counts": counts}
        return common | self.state_at(local, columns, statistics)


def _is_roll_call(local: LocalData, tick: BatchTick) -> bool:
    return tick.round % ROLL_CALL == 0 and _needs_initialiser(local.settings, local.prior)


def _needs_initialiser(settings: Settings, prior: float | None) -> bool:
    """A prior rests on the column summary."""
    return settings.start is None or prior is not None


def fitting_of(local: LocalData, state: BatchState) -> Fitting:
    return local.under(state["columns"])


def updated(state: BatchState, rows: Mask, /, **arrays: Floats) -> BatchState:
    """The state with these rows taken from new arrays."""
    return state | {
        name: np.where(rows.reshape(-1, *[1] * (array.ndim - 1)), array, state[name])
        for name, array in arrays.items()
    }


def flat(arrays: Floats) -> Floats:
    return arrays.reshape(len(arrays), -1)


def _widened(array: Floats, components: int) -> Floats:
    """With empty components added, once the initialiser has chosen their number."""
    if array.ndim < 2:
        return array
    return np.pad(array, [(0, 0), (0, components - array.shape[1]), *[(0, 0)] * (array.ndim - 2)])
