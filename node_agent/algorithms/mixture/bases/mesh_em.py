"""What the batched algorithms share: every node talks to all its neighbours, from one common start.

The state holds each node's `census`, and arrays whose second axis, where they have one, follows the
components. Messages are in the census's standard units.

A network that is split during the initialiser ends up with several censuses and starts. So one round in
`ROLL_CALL` goes to comparing them, and a node that hears of a census of more rows starts again from it.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import BatchAlgorithm, BatchState, BatchTick, Broadcast, Report
from node_agent.algorithms.mixture.bases.tree_fit import Initialiser
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.column_summary import Census
from node_agent.algorithms.mixture.maths.inference import Likelihood
from node_agent.algorithms.mixture.maths.local_data import Fitting, Site
from node_agent.arrays import Floats, Mask, Plain
from node_agent.network.inbox import Inbox
from node_agent.network.topology import View

ROLL_CALL = 53


class MeshEM(BatchAlgorithm, frozen=True, kw_only=True):
    """Write `state_at`, `speak`, `listen` and `report`.

    Under EM a scenario's `start` needs no initialiser, as it sets the units too.
    """

    problem: ClassVar[str] = "mixture"

    def state_at(self, site: Site, census: Census, statistics: Floats) -> BatchState:
        """Every node's first state, from its census and the start's statistics (nodes, J, F)."""
        raise NotImplementedError

    def speak(self, local: Site, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        raise NotImplementedError

    def listen(self, local: Site, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        raise NotImplementedError

    def prior(self, data: Plain) -> float | None:
        return None

    def initialiser(self, data: Plain) -> Initialiser | None:
        return (
            Initialiser(concentration=self.prior(data))
            if _needs_initialiser(data, self.prior(data))
            else None
        )

    def prepare(self, data: Sequence[Plain], view: View) -> Site:
        return Site.of_nodes(data, view, self.prior(data[0]))

    def init(self, local: Site) -> BatchState:
        start, size = local.settings["start"], local.settings["components"]
        if start is None:  # a stand-in until the initialiser ends
            unit = moments.pack(moments.identity(1 + local.dimension))
            start = np.tile(unit, (1 if size == "auto" else size, 1))
        gaussians = moments.from_table(start)
        census = Census(np.array([Census.around(gaussians, rows).values for rows in local.tables]))
        return self._first(local, census, Likelihood(census).statistics(census.to_standard(gaussians)))

    def start(self, local: Site, state: BatchState, initialisers: Mapping[int, Report]) -> BatchState:
        return self._restart(
            local, state, {row: one.details for row, one in initialisers.items() if one.details}
        )

    def emit(self, local: Site, state: BatchState, tick: BatchTick) -> tuple[BatchState, Broadcast]:
        if _is_roll_call(local, tick):
            return state, Broadcast(np.column_stack([state["census"], flat(state["origin"])]))
        return self.speak(local, state, tick)

    def absorb(self, local: Site, state: BatchState, inbox: Inbox, tick: BatchTick) -> BatchState:
        if not _is_roll_call(local, tick):
            return self.listen(local, state, inbox, tick)
        heard, length, receivers = inbox.values, state["census"].shape[1], local.view.receivers
        better: dict[int, Plain] = {}
        for edge in (inbox.arrived & (heard[:, :length] != state["census"][receivers]).any(axis=1)).nonzero()[
            0
        ]:
            row, census = int(receivers[edge]), heard[edge, :length]
            if census.tolist() > (better[row]["census"] if row in better else state["census"][row]).tolist():
                better[row] = {
                    "census": census,
                    "statistics": heard[edge, length:].reshape(-1, local.features),
                }
        return self._restart(local, state, better)

    def _restart(self, site: Site, state: BatchState, found: Mapping[int, Plain]) -> BatchState:
        if not found:
            return state
        size = max(state["counts"].shape[1], *(len(one["statistics"]) for one in found.values()))
        state = {name: array if name == "census" else _widened(array, size) for name, array in state.items()}
        census, statistics = state["census"].copy(), np.zeros(state["origin"].shape)
        for row, one in found.items():
            census[row], statistics[row, : len(one["statistics"])] = one["census"], one["statistics"]
        starting = np.isin(np.arange(len(census)), list(found))
        return updated(state, starting, **self._first(site, Census(census), statistics))

    def _first(self, site: Site, census: Census, statistics: Floats) -> BatchState:
        rows = np.array([len(table) for table in site.tables])
        counts = statistics[..., 0] * (rows / np.maximum(census.count, 1))[:, None]
        common = {"census": census.values, "origin": statistics, "counts": counts}
        return common | self.state_at(site, census, statistics)


def _is_roll_call(site: Site, tick: BatchTick) -> bool:
    return tick.round % ROLL_CALL == 0 and _needs_initialiser(site.settings, site.prior)


def _needs_initialiser(settings: Plain, prior: float | None) -> bool:
    """A prior rests on a census."""
    return settings["start"] is None or prior is not None


def fitting_of(site: Site, state: BatchState) -> Fitting:
    return site.under(state["census"])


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
