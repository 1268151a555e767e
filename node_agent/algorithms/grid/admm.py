"""The alternating direction method of multipliers, between areas that share buses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from msgspec import Meta
from scipy import sparse

from node_agent.algorithm import Message, Report, Tick
from node_agent.algorithms.grid.bases.objective import Descent, GridIterate, Objective, Positive
from node_agent.algorithms.grid.bases.traits import GridTraits
from node_agent.algorithms.grid.maths.elimination import factorise
from node_agent.algorithms.grid.maths.pattern import states_of
from node_agent.arrays import Floats, Ints, Plain
from node_agent.network.topology import View

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

RELINEARISE_EVERY = 25  # iterations, and at each of the first so many


class SharedObjective(Objective):
    """An area's cost, and the states it shares: `shared` lists them neighbour by neighbour, in `spans`."""

    def __init__(self, plain: Plain, view: View, penalty: float) -> None:
        super().__init__(plain, view)
        self.penalty = penalty
        data, ends = self.data, self.data.assets.ends
        lists: list[Ints] = []
        self.spans: dict[int, slice] = {}
        for neighbour in np.unique(data.owner[data.owned :]).tolist():
            buses = np.unique(ends[(data.owner[ends] == neighbour).any(axis=1)])
            begin = sum(map(len, lists))
            lists.append(states_of(buses[np.argsort(data.bus[buses])]))
            self.spans[neighbour] = slice(begin, begin + len(lists[-1]))
        self.shared = np.concatenate([np.empty(0, np.int64), *lists])
        self.solver: tuple[Floats, SuperLU, Floats] | None = None  # for one point of linearisation


class AdmmState(GridIterate, kw_only=True):
    """Here `x` covers only the area's buses and the far ends of its ties."""

    about: Floats  # the point of linearisation
    z: Floats
    apart: Floats  # how far z was from each neighbour's last message


class Admm(Descent, frozen=True, kw_only=True):
    """Kekatos and Giannakis, in the relaxed form of Bastianello, Carli, Schenato and Todescato.

    Update: each area holds its own buses and the far ends of its ties, and a vector z for each neighbour.
    x minimises the linearised cost plus Σ (penalty |x|² / 2 − z·x) over the states shared with each; it sends
    q = 2 penalty x − z, and the receiver takes z += step_size × (q − z). Classic ADMM has step_size 0.5.
    Sends: to each neighbour, the states of both ends of their ties.
    A lost message leaves z as it was, which slows the method but does not bias it. A dead neighbour does.
    """

    name: ClassVar[str] = "admm"
    traits: ClassVar[GridTraits] = GridTraits(needs_tie_links=True)

    #: On a disagreement, relative to a typical measurement's weight. Left out: 50, less past 18 areas.
    penalty: Positive | None = None
    step_size: Annotated[float, Meta(gt=0, lt=1)] = 0.9

    def numbers_held(self, states: int, area_states: int) -> int:
        return 100 * area_states

    def default_rounds(self, nodes: int) -> int:
        return 10_000

    def prepare(self, data: Plain, view: View) -> SharedObjective:
        return SharedObjective(data, view, self.penalty or min(50, 900 / view.size))

    def init(self, local: SharedObjective) -> AdmmState:
        x, z = np.zeros(len(local.states)), np.zeros(len(local.shared))
        return AdmmState(x=x, about=x, z=z, apart=np.ones(len(z)))

    def emit(
        self, local: SharedObjective, state: AdmmState, tick: Tick
    ) -> tuple[AdmmState, Sequence[Message]]:
        if not tick.idle:
            if state.iterations < RELINEARISE_EVERY or state.iterations % RELINEARISE_EVERY == 0:
                state.about = state.x
            _, solver, rhs = self._linearised(local, state.about)
            state.move(solver.solve(rhs + np.bincount(local.shared, state.z, len(rhs))))
        sent = 2 * local.penalty * state.x[local.shared] - state.z
        return state, [Message(sent[span], to=neighbour) for neighbour, span in local.spans.items()]

    def absorb(
        self, local: SharedObjective, state: AdmmState, inbox: Sequence[Message], tick: Tick
    ) -> AdmmState:
        for sender, values in {message.sender: message.values for message in inbox}.items():
            span = local.spans[sender]
            state.apart[span] = values - state.z[span]
            state.z[span] += self.step_size * state.apart[span]
        return state

    def report(self, local: SharedObjective, state: AdmmState) -> Report:  # type: ignore[override]
        unsettled = max(state.moved, abs(state.apart).max(initial=0) / local.penalty)
        linear = abs(state.x - state.about).max(initial=0) < 1e-6
        return Report(local.voltages(state.x), bool(unsettled < self.tolerance and linear), state.iterations)

    def _linearised(self, local: SharedObjective, about: Floats) -> tuple[Floats, "SuperLU", Floats]:
        if local.solver is None or local.solver[0] is not about:
            gain = local.gain(about)
            damping = 1e-12 * gain.diagonal() + 1e-12  # holds an unobservable state where it is
            diagonal = local.penalty * np.bincount(local.shared, minlength=len(about)) + damping
            solver = factorise(gain + sparse.diags_array(diagonal), "MMD_AT_PLUS_A")
            local.solver = about, solver, gain @ about + damping * about - local.gradient(about)
        return local.solver
