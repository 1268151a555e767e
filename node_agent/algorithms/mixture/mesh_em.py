"""What the batched algorithms share: every node talks to all its neighbours, from one common start.

The state holds each node's `census`, and arrays whose second axis, where they have one, follows the
components. Messages are in the census's standard units.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import BatchAlgorithm, BatchState, Report
from node_agent.algorithms.mixture import moments
from node_agent.algorithms.mixture.census import Census
from node_agent.algorithms.mixture.inference import Likelihood
from node_agent.algorithms.mixture.site import Fitting, Site
from node_agent.algorithms.mixture.tree_fit import Opening
from node_agent.arrays import Floats, Mask, Plain
from node_agent.runtime.topology import View


class MeshEM(BatchAlgorithm, frozen=True, kw_only=True):
    """Write `state_at`, and the steps. A scenario's `start` needs no opening: it sets the units too."""

    problem: ClassVar[str] = "mixture"

    def state_at(self, site: Site, census: Census, statistics: Floats) -> BatchState:
        """Every node's first state, from its census and the start's statistics (nodes, J, F)."""
        raise NotImplementedError

    def prior(self, data: Plain) -> float | None:
        return None

    def opening(self, data: Plain) -> Opening | None:
        prior = self.prior(data)  # which rests on a census
        return Opening(concentration=prior) if data["start"] is None or prior else None

    def prepare(self, data: Sequence[Plain], view: View) -> Site:
        return Site.of_nodes(data, view, self.prior(data[0]))

    def init(self, local: Site) -> BatchState:
        start, size = local.settings["start"], local.settings["components"]
        if start is None:  # a stand-in until the opening ends
            unit = moments.pack(moments.identity(1 + local.dimension))
            start = np.tile(unit, (1 if size == "auto" else size, 1))
        gaussians = moments.from_table(start)
        census = Census(np.array([Census.around(gaussians, rows).values for rows in local.tables]))
        return self._first(local, census, Likelihood(census).statistics(census.to_standard(gaussians)))

    def start(self, local: Site, state: BatchState, openings: Mapping[int, Report]) -> BatchState:
        found = {row: report.details for row, report in openings.items() if report.details}
        if not found:
            return state
        size = max(state["counts"].shape[1], *(len(one["statistics"]) for one in found.values()))
        state = {name: array if name == "census" else _widened(array, size) for name, array in state.items()}
        census, statistics = state["census"].copy(), np.zeros((len(local.tables), size, local.features))
        for row, one in found.items():
            census[row], statistics[row, : len(one["statistics"])] = one["census"], one["statistics"]
        starting = np.isin(np.arange(len(census)), list(found))
        return updated(state, starting, **self._first(local, Census(census), statistics))

    def _first(self, site: Site, census: Census, statistics: Floats) -> BatchState:
        rows = np.array([len(table) for table in site.tables])
        counts = statistics[..., 0] * (rows / np.maximum(census.count, 1))[:, None]
        return {"census": census.values, "counts": counts} | self.state_at(site, census, statistics)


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
    """With empty components added, once the opening has chosen their number."""
    if array.ndim < 2:
        return array
    return np.pad(array, [(0, 0), (0, components - array.shape[1]), *[(0, 0)] * (array.ndim - 2)])
