"""Exact weighted least squares across control areas, on the self-healing tree."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from node_agent.algorithm import Report, Tick
from node_agent.algorithms.grid.bases.least_squares import LeastSquares, Local, first_question, report_of
from node_agent.algorithms.grid.maths.gauss_newton import COLD
from node_agent.algorithms.grid.maths.waves import Answer, Do, Question, pack, unpack
from node_agent.arrays import Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm


class TreeWls(LeastSquares, TreeAlgorithm, frozen=True, kw_only=True):
    """Ours. Gauss–Newton by nested elimination, so every step is the centralised step.

    Update: each area adds its rows to its children's equations, eliminates the buses that nothing outside its
    subtree touches, and passes up the Schur complement. The root solves; steps and covariances flow down.
    Sends: matrices and vectors on those boundary buses, and the residuals of suspect measurements.
    A lost message is sent again. When areas die, part or return, the new tree starts the snapshot afresh,
    and marks the buses that its members' measurements no longer determine.
    """

    name: ClassVar[str] = "tree-wls"

    def remember(self, local: Local) -> Plain:
        return {"work": local.area.start(), "progress": {}, "asked": 0}

    def convergecast(
        self,
        local: Local,
        memory: Plain,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        if broadcast is None:  # the census is the first wave of a cold start
            asked = first_question(local, memory["work"])
            local.area.obey(memory["work"], asked)
            memory["asked"] = asked.do
        else:
            asked = unpack(Question, broadcast)
        children = [unpack(Answer, answer) for answer in answers.values()]
        return pack(local.area.answer(memory["work"], asked, children))

    def decide(self, local: Local, memory: Plain, broadcast: Payload | None, total: Payload) -> Payload:
        asked = Question(COLD) if broadcast is None else unpack(Question, broadcast)
        following = local.steering.next_question(memory["progress"], asked, unpack(Answer, total))
        return pack(following, final=bool(following.do & Do.REST))

    def descend(
        self, local: Local, memory: Plain, broadcast: Payload, children: Sequence[int]
    ) -> Payload | Mapping[int, Payload]:
        asked = unpack(Question, broadcast)
        parcels = local.area.obey(memory["work"], asked)
        memory["asked"] = asked.do
        if not parcels:
            return broadcast
        return {
            child: pack(payload, broadcast.final) for child, payload in zip(children, parcels, strict=True)
        }

    def estimate(self, local: Local, memory: Plain) -> Report:
        return report_of(local, memory["work"], memory["asked"])
