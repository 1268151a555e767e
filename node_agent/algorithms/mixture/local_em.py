"""Every node goes it alone."""

from collections.abc import Sequence
from typing import ClassVar

from node_agent.algorithm import NEVER, Message, NodeAlgorithm, Report, Tick
from node_agent.algorithms.mixture.maths import search
from node_agent.algorithms.mixture.maths.local_data import Fitting, Site, Tolerance
from node_agent.arrays import NO_VALUES, Plain
from node_agent.network.topology import View


class LocalEM(NodeAlgorithm, frozen=True, kw_only=True):
    """The thesis's baseline without cooperation: the initialiser's seeding and then accelerated EM, on a
    node's own rows, one step a round.

    It sends nothing. A node without rows has no estimate.
    """

    name: ClassVar[str] = "local-em"
    problem: ClassVar[str] = "mixture"

    tolerance: Tolerance = 1e-8

    def prepare(self, data: Plain, view: View) -> Fitting:
        site = Site([data["rows"]], data | {"mixing": "shared"})
        return site.alone()

    def init(self, local: Fitting) -> Plain:
        return {
            "search": local.begin(local.searcher(self.tolerance, race=False)) if local.census.count else None
        }

    def absorb(self, local: Fitting, state: Plain, inbox: Sequence[Message], tick: Tick) -> Plain:
        if tick.new_data:
            return self.init(local)
        if tick.idle or _finished(state):
            return state
        return {"search": local.step_alone(local.searcher(self.tolerance, race=False), state["search"])}

    def wake_at(self, local: Fitting, state: Plain, tick: Tick) -> int:
        return NEVER if _finished(state) else tick.round + 1

    def report(self, local: Fitting, state: Plain) -> Report:
        own = state["search"]
        if own is None or own["stage"] == search.SURVEY:
            return Report(NO_VALUES, _finished(state), 0)
        return Report(local.estimate(search.leader(own)).ravel(), _finished(state), own["waves"])


def _finished(state: Plain) -> bool:
    return state["search"] is None or state["search"]["stage"] == search.DONE
