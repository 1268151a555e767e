"""Weighted least squares on the pooled measurements: the reference for every grid algorithm."""

from collections.abc import Sequence
from typing import ClassVar

from node_agent.algorithm import Message, Report, Tick
from node_agent.algorithms.grid.bases.least_squares import LeastSquares, Local, first_question, report_of
from node_agent.algorithms.grid.maths.waves import Do, Question, pack, unpack
from node_agent.arrays import Plain
from node_agent.cooperation.tree import Payload


class CentralWls(LeastSquares, frozen=True, kw_only=True):
    """Gauss–Newton on the thesis's cost (5.3), with standard errors, bad data and observability.

    Update: x += (JᵀJ)⁻¹ Jᵀr, for residuals r and Jacobian J divided by sigma. It is `tree-wls` on a tree of
    one area, a wave each round. It sends nothing, so nothing can be lost.
    """

    name: ClassVar[str] = "central-wls"
    central: ClassVar[bool] = True

    def default_rounds(self, nodes: int) -> int:
        return 1_000_000  # it always ends by itself

    def init(self, local: Local) -> Plain:
        state = {"work": local.area.start(), "progress": {}}
        return _ask(local, state, first_question(local, state["work"]))

    def absorb(self, local: Local, state: Plain, inbox: Sequence[Message], tick: Tick) -> Plain:
        asked = unpack(Question, Payload(state["values"], tuple(state["tags"])))
        if asked.do & Do.REST:
            return state
        total = local.area.answer(state["work"], asked, [])
        return _ask(local, state, local.steering.next_question(state["progress"], asked, total))

    def report(self, local: Local, state: Plain) -> Report:
        return report_of(local, state["work"], state["tags"][0])


def _ask(local: Local, state: Plain, question: Question) -> Plain:
    local.area.obey(state["work"], question)
    parcel = pack(question)
    return {**state, "values": parcel.values, "tags": list(parcel.tags)}
