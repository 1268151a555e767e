"""What the sources' algorithms share: one area's cost, and gossip in stages."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta
from scipy import sparse

from node_agent.algorithm import Message, NodeAlgorithm, Report, Tick
from node_agent.algorithms.grid.maths.elimination import states_of
from node_agent.algorithms.grid.maths.model import Model, Tangent, polar
from node_agent.arrays import Floats, Plain
from node_agent.network.topology import View

Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1, le=10_000)]


class Objective:
    """Half an area's sum of squared residuals, with weights relative to a typical measurement's.

    Its argument is the state of the area's buses less the flat start, flat. `states` are their places in the
    whole grid's vector, which has `size` entries.
    """

    def __init__(self, data: Plain, view: View) -> None:
        self.data, self.view, self.model = data, view, Model(data)
        self.states, self.size = states_of(data["bus"]), 2 * data["grid_buses"]
        self._flat, self._unit = self.model.flat(), data["typical_sigma"]
        self._readings = self.model.readings(0)
        # The reference angle is met whatever its weight. One like its neighbours' suits these methods best.
        for row in np.flatnonzero(data["channel"] < 0):
            branches = data["admittance"][(data["ends"] == data["at"][row]).any(axis=1)]
            self._readings.sigma[row] = self._unit / max(1, np.linalg.norm(branches) / 2)

    def tangent(self, local: Floats) -> Tangent:
        tangent = Tangent(self.model, self._state(local), self._readings)
        tangent.weigh(self._unit)
        return tangent

    def cost(self, local: Floats) -> float:
        residual = self.tangent(local).residual
        return float(residual @ residual) / 2

    def gradient(self, local: Floats) -> Floats:
        tangent = self.tangent(local)
        return -tangent.pull(tangent.residual)

    def gain(self, local: Floats) -> sparse.csc_array:
        """JᵀJ."""
        jacobian = self.tangent(local).jacobian()
        return jacobian.T @ jacobian

    def widened(self, local: Floats) -> Floats:
        whole = np.zeros(self.size)
        whole[self.states] = local
        return whole

    def voltages(self, local: Floats) -> Floats:
        return polar(self._state(local)).ravel()

    def _state(self, local: Floats) -> Floats:
        return self._flat + local.reshape(-1, 2).clip(-20, 20)


class Descent(NodeAlgorithm, frozen=True, kw_only=True):
    """One of the sources' methods. They minimise the plain cost, so they reject nothing.

    A state has `x`, the estimate less the flat start; `moved`, its last change; and `iterations`.
    """

    problem: ClassVar[str] = "grid"

    #: A node is settled while an iteration changes no state by more than this, in per unit and radians.
    tolerance: Positive = 1e-10

    def numbers_held(self, states: int, area_states: int) -> int:
        """About how many numbers one node keeps, for a grid and a largest area of so many states."""
        return 6 * states

    def prepare(self, data: Plain, view: View) -> Any:
        return Objective(data, view)

    def init(self, local: Objective) -> Plain:
        return {"x": np.zeros(local.size), "moved": 1.0, "iterations": 0}

    def report(self, local: Objective, state: Plain) -> Report:
        estimate = np.concatenate([local.voltages(state["x"][local.states]), state["x"]])
        return Report(estimate, state["moved"] < self.tolerance, state["iterations"])


def move(state: Plain, x: Floats) -> None:
    """Count an iteration that took the estimate to `x`."""
    moved = float(abs(x - state["x"]).max(initial=0))
    state.update(x=x, moved=moved, iterations=state["iterations"] + 1)


def mix(
    own: Floats, inbox: Sequence[Message], view: View, gain: float | None, tags: tuple[int, ...] = ()
) -> Floats:
    """Move towards each neighbour's newest values with these tags. A lost one's weight stays with us."""
    mixed = own.copy()
    for sender, values in {each.sender: each.values for each in inbox if each.tags == tags}.items():
        mixed += (gain or view.neighbours[sender]) * (values - own)
    return mixed


class Gossiping(Descent, frozen=True, kw_only=True):
    """Rounds go in stages. In each, `state["gossip"]` is averaged; between them comes `advance`."""

    refuses: ClassVar[Mapping[str, str]] = {"free_running": "its stages need a common count of rounds"}

    #: Rounds of averaging in each stage.
    exchanges: Count = 10
    #: One weight for every neighbour, as in the thesis: I − gain × Laplacian. Left out: the network's.
    gain: Annotated[float, Meta(gt=0, le=1)] | None = None

    def advance(self, local: Objective, state: Plain, stage: int) -> Floats:
        """Use the outcome of the stage before, if any, and return what is to be averaged in this one."""
        raise NotImplementedError

    def init(self, local: Objective) -> Plain:
        return {**super().init(local), "stage": -1, "gossip": np.empty(0)}

    def emit(self, local: Objective, state: Plain, tick: Tick) -> tuple[Plain, Sequence[Message]]:
        while state["stage"] < (tick.round - 1) // self.exchanges:  # more than once after a long sleep
            state["stage"] += 1
            state["gossip"] = self.advance(local, state, state["stage"])
        return state, [Message(state["gossip"], (state["stage"],))]

    def absorb(self, local: Objective, state: Plain, inbox: Sequence[Message], tick: Tick) -> Plain:
        state["gossip"] = mix(state["gossip"], inbox, local.view, self.gain, (state["stage"],))
        return state
