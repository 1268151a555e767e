"""A mixture fitted on the self-healing tree: the root runs `search`, and each broadcast is a wave.

    census     up     the merged `Census`, tagged with how many nodes hold rows
    broadcast   down   the mixtures' statistics, tagged with the stage and their sizes. The first
                      broadcast after a census carries the whole network's census before them
    answer     up     for each mixture, the subtree's summed objective and statistics. In the polish
                      these are `abridged`, and followed by the totals of any rows that the census missed

Every node keeps the leading mixture in the data's units, so after any change of members the new root
goes on from it. If the members' rows have changed by much, it searches again, with that mixture as
one of the rivals.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.mixture.maths import compression, moments, search
from node_agent.algorithms.mixture.maths.column_summary import Census
from node_agent.algorithms.mixture.maths.local_data import Fitting, Site, Tolerance
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.network.topology import View

#: The change in the number of rows, since the last search, that calls for another.
SEARCH_AGAIN = 0.05


class TreeFit(TreeAlgorithm, frozen=True, kw_only=True):
    problem: ClassVar[str] = "mixture"

    tolerance: Tolerance = 1e-8

    def prior(self, data: Plain) -> float | None:
        return None

    def prepare(self, data: Plain, view: View) -> Site:
        return Site.of_nodes([data], view, self.prior(data))

    def remember(self, local: Site) -> Plain:
        start = local.settings["start"]
        return {"estimate": NO_VALUES if start is None else start, "weights": None, "searched_rows": 0.0}

    def convergecast(
        self,
        local: Site,
        memory: Plain,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        if broadcast is None:
            memory["counted"] = local.census.values
            census = Census.merged([local.census, *(Census(child.values) for child in answers.values())])
            holders = (len(local.tables[0]) > 0) + sum(child.tags[0] for child in answers.values())
            return Payload(census.values, (holders,))
        parts = [memory["own"], *(child.values for child in answers.values())]
        total = np.zeros(max(map(len, parts)))
        for part in parts:
            total[: len(part)] += part
        return Payload(total)

    def decide(self, local: Site, memory: Plain, broadcast: Payload | None, total: Payload) -> Payload:
        if broadcast is None:
            return self._after_census(local, memory, total)
        fitting, mixtures = local.under(memory["census"]), _mixtures(local, broadcast)
        objectives, sums = np.split(total.values, [len(mixtures)])
        if broadcast.tags[0] == search.POLISH:
            numbers, added = np.split(sums, [mixtures[0].size - local.features])
            everything = compression.totals(fitting.census, fitting.census) + (added if len(added) else 0)
            images = [compression.restored(mixtures[0], numbers, everything)]
        else:
            images = _split(local, sums, broadcast.tags[2:])
        searcher = fitting.searcher(self.tolerance, not self.once, memory["holders"])
        answers = list(zip(images, objectives.tolist(), strict=True))
        memory["search"] = fitting.advance(searcher, memory["search"], answers)
        return self._ask(memory["search"], NO_VALUES)

    def _after_census(self, local: Site, memory: Plain, total: Payload) -> Payload:
        fitting, memory["holders"] = local.under(total.values), total.tags[0]
        if not memory["holders"]:
            return Payload(tags=(search.DONE, 0), final=True)
        searcher = fitting.searcher(self.tolerance, not self.once, memory["holders"])
        known = fitting.statistics_behind(memory["estimate"]) if len(memory["estimate"]) else None
        changed = abs(memory["searched_rows"] / fitting.census.count - 1) > SEARCH_AGAIN
        again = changed and local.settings["start"] is None
        memory["search"] = searcher.explore(known) if known is None or again else search.polish(known)
        return self._ask(memory["search"], total.values)

    def _ask(self, state: search.Search, census: Floats) -> Payload:
        mixtures = search.question(state)
        values = np.concatenate([census, *(mixture.ravel() for mixture in mixtures)])
        final = state["stage"] >= (search.POLISH if self.once else search.DONE)
        return Payload(values, (state["stage"], len(census), *map(len, mixtures)), final)

    def descend(self, local: Site, memory: Plain, broadcast: Payload, children: Sequence[int]) -> Payload:
        stage, census_length, *sizes = broadcast.tags
        if census_length:
            memory["census"] = broadcast.values[:census_length]
        if sizes and stage < search.POLISH:
            memory["searched_rows"] = -1.0
        elif sizes and memory["searched_rows"] <= 0:
            memory["searched_rows"] = float(Census(memory["census"]).count)
        if sizes:
            self._take_in(local.under(memory["census"]), memory, stage, _mixtures(local, broadcast))
        return broadcast

    def _take_in(self, fitting: Fitting, memory: Plain, stage: int, mixtures: list[Floats]) -> None:
        """Work out this node's own answer, and hold the leading mixture.

        The estimate keeps the network's weights, since a node's own may leave a component out.
        """
        own, counts = fitting.answer(stage, mixtures)
        sums = [image.ravel() for image, _ in own]
        if stage == search.POLISH:
            sums = [own[0][0][compression.sent(mixtures[0])], _uncounted(fitting, Census(memory["counted"]))]
        memory["own"] = np.concatenate([[objective for _, objective in own], *sums])
        if stage != search.SURVEY:
            memory["estimate"] = fitting.common_estimate(mixtures[0])
            memory["weights"] = fitting.weights(mixtures[0], counts[0])
            memory["details"] = _on_floor(fitting, mixtures[0]) if stage == search.DONE else {}

    def estimate(self, local: Site, memory: Plain) -> Report:
        estimate = memory["estimate"]
        if memory["weights"] is not None:
            estimate = np.column_stack([memory["weights"], estimate[:, 1:]])
        return Report(estimate.ravel(), details=memory.get("details", {}))


class Initialiser(TreeFit, frozen=True, kw_only=True):
    """Finds the start that another algorithm runs from: a census and the survey's best, with no race.

    Its report's details hold `census` and `statistics`, unless no node within reach has a row.
    """

    once: ClassVar[bool] = True

    concentration: float | None = None

    def prior(self, data: Plain) -> float | None:
        return self.concentration

    def decide(self, local: Site, memory: Plain, broadcast: Payload | None, total: Payload) -> Payload:
        payload = super().decide(local, memory, broadcast, total)
        # A node that comes late hears only the final payload, so that one must hold the census.
        return self._ask(memory["search"], memory["census"]) if payload.final and broadcast else payload

    def _take_in(self, fitting: Fitting, memory: Plain, stage: int, mixtures: list[Floats]) -> None:
        if stage == search.SURVEY:
            super()._take_in(fitting, memory, stage, mixtures)
        else:
            memory["found"] = {"census": memory["census"], "statistics": mixtures[0]}

    def estimate(self, local: Site, memory: Plain) -> Report:
        return Report(NO_VALUES, details=memory.get("found", {}))


def _on_floor(fitting: Fitting, statistics: Floats) -> Plain:
    """So that a device, with no orchestrator to remark on it, names such components too."""
    floored = moments.floored_columns(fitting.rule.gaussians(statistics), fitting.census.floor).any(axis=1)
    return {"on_floor": np.flatnonzero(floored).tolist()} if floored.any() else {}


def _uncounted(fitting: Fitting, counted: Census) -> Floats:
    """The totals that new readings have added since this node's census, if any came."""
    now = fitting.site.census
    if np.array_equal(now.values, counted.values):
        return NO_VALUES
    return compression.totals(now, fitting.census) - compression.totals(counted, fitting.census)


def _mixtures(local: Site, broadcast: Payload) -> list[Floats]:
    return _split(local, broadcast.values[broadcast.tags[1] :], broadcast.tags[2:])


def _split(local: Site, values: Floats, sizes: Sequence[int]) -> list[Floats]:
    table, ends = values.reshape(-1, local.features), np.cumsum(sizes).tolist()
    return [table[end - size : end] for size, end in zip(sizes, ends, strict=True)]
