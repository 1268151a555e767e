"""What the sources' algorithms share: one area's cost, and gossip in stages."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Generic, TypeVar

import numpy as np
from msgspec import Meta, Struct
from scipy import sparse

from node_agent.algorithm import Message, NodeAlgorithm, Report, Tick
from node_agent.algorithms.grid.bases.stored import area_data
from node_agent.algorithms.grid.maths.model import Linearisation, MeterModel, polar
from node_agent.algorithms.grid.maths.pattern import Pattern, states_of
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.network.topology import View

Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1, le=10_000)]


class Objective:
    """Half an area's sum of squared residuals, with weights relative to a typical measurement's.

    Its argument is the state of the area's buses less the flat start, flat. `states` are their places in the
    whole grid's vector, which has `size` entries.
    """

    def __init__(self, plain: Plain, view: View) -> None:
        self.data = data = area_data(plain)
        self.view, self._model = view, MeterModel(Pattern(data), data.reported(0)[0])
        self.states, self.size = states_of(data.bus), 2 * data.grid_buses
        self._flat, self._scan = self._model.pattern.flat(), self._model.scan(0)
        # The reference angle is met whatever its weight. One like its neighbours' suits these methods best.
        self._held = np.zeros(len(self.states))
        for bus in data.reference:
            branches = self._model.branches[(data.assets.ends == bus).any(axis=1)]
            self._held[2 * bus + 1] = max(1, np.linalg.norm(branches) / 2) ** 2

    def cost(self, local: Floats) -> float:
        residual = self._linearised(local).residual
        return float(residual @ residual + self._held @ local**2) / 2

    def gradient(self, local: Floats) -> Floats:
        linear = self._linearised(local)
        return self._held * local - linear.transposed_times(linear.residual)

    def gain(self, local: Floats) -> sparse.csc_array:
        """JᵀJ."""
        jacobian = self._linearised(local).jacobian()
        gain = jacobian.T @ jacobian
        return gain + sparse.diags_array(self._held) if len(self.data.reference) else gain

    def widened(self, local: Floats) -> Floats:
        whole = np.zeros(self.size)
        whole[self.states] = local
        return whole

    def voltages(self, local: Floats) -> Floats:
        return polar(self._state(local)).ravel()

    def _linearised(self, local: Floats) -> Linearisation:
        linear = Linearisation(self._model, self._state(local), self._scan)
        linear.weigh(self.data.typical_sigma)
        return linear

    def _state(self, local: Floats) -> Floats:
        return self._flat + local.reshape(-1, 2).clip(-20, 20)


class GridIterate(Struct, kw_only=True):
    x: Floats  # the estimate less the flat start
    moved: float = 1.0  # its last change
    iterations: int = 0

    def move(self, x: Floats) -> None:
        """Count an iteration that took the estimate to `x`."""
        self.x, self.moved, self.iterations = x, float(abs(x - self.x).max(initial=0)), self.iterations + 1


class Descent(NodeAlgorithm, frozen=True, kw_only=True):
    """One of the sources' methods. They minimise the plain cost, so they reject nothing."""

    problem: ClassVar[str] = "grid"

    #: A node is settled while an iteration changes no state by more than this, in per unit and radians.
    tolerance: Positive = 1e-10

    def numbers_held(self, states: int, area_states: int) -> int:
        """About how many numbers one node keeps, for a grid and a largest area of so many states."""
        return 6 * states

    def prepare(self, data: Plain, view: View) -> Objective:
        return Objective(data, view)

    def report(self, local: Objective, state: GridIterate) -> Report:
        estimate = np.concatenate([local.voltages(state.x[local.states]), state.x])
        return Report(estimate, state.moved < self.tolerance, state.iterations)


def mix(
    own: Floats, inbox: Sequence[Message], view: View, gain: float | None, tags: tuple[int, ...] = ()
) -> Floats:
    """Move towards each neighbour's newest values with these tags. A lost one's weight stays with us."""
    mixed = own.copy()
    for sender, values in {each.sender: each.values for each in inbox if each.tags == tags}.items():
        mixed += (gain or view.neighbours[sender]) * (values - own)
    return mixed


class StagedIterate(GridIterate, kw_only=True):
    stage: int = -1
    gossip: Floats = NO_VALUES


StateT = TypeVar("StateT", bound=StagedIterate)


class Gossiping(Descent, Generic[StateT], frozen=True, kw_only=True):
    """Rounds go in stages. In each, `state.gossip` is averaged; between them comes `advance`."""

    refuses: ClassVar[Mapping[str, str]] = {"free_running": "its stages need a common count of rounds"}

    #: Rounds of averaging in each stage.
    exchanges: Count = 10
    #: One weight for every neighbour, as in the thesis: I − gain × Laplacian. Left out: the network's.
    gain: Annotated[float, Meta(gt=0, le=1)] | None = None

    def advance(self, local: Objective, state: StateT, idle: bool) -> Floats:
        """Use the result of the stage before, if any, and return what is to be averaged in this one."""
        raise NotImplementedError

    def emit(self, local: Objective, state: StateT, tick: Tick) -> tuple[StateT, Sequence[Message]]:
        while state.stage < (tick.round - 1) // self.exchanges:  # more than once after a long sleep
            state.stage += 1
            state.gossip = self.advance(local, state, tick.idle)
        return state, [Message(state.gossip, (state.stage,))]

    def absorb(self, local: Objective, state: StateT, inbox: Sequence[Message], tick: Tick) -> StateT:
        state.gossip = mix(state.gossip, inbox, local.view, self.gain, (state.stage,))
        return state
