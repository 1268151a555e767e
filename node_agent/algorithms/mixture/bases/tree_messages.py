"""What travels in a refinement's waves: changes since the last wave, rounded to the precision that it needs.

A change is whitened by the last mixture, so one precision suits narrow and wide components alike. Whatever
rounding leaves out of one message goes into the next, so it never adds up.
"""

from enum import IntFlag
from math import isqrt

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths import moments, packing
from node_agent.algorithms.mixture.maths.curvature import DYING
from node_agent.algorithms.mixture.maths.moments import Whitening
from node_agent.arrays import NO_VALUES, Floats
from node_agent.cooperation.tree import Payload


class Mode(IntFlag):
    NONE = 0
    AFRESH = 1  # the mixture and its answers are whole, not changes
    CHOOSING = 2  # other candidates may yet replace this mixture
    ON_TRIAL = 4  # a better one is known, which stays the estimate


class Request(msgspec.Struct):
    """A broadcast. One without `components` asks for the cells."""

    columns: Floats = NO_VALUES  # only the first after a first wave has them
    components: int = 0
    mode: Mode = Mode.NONE
    exponent: int = 0  # each node rounds its sums to 2^exponent of a component's rows
    change: bytes = b""

    def payload(self, final: bool = False) -> Payload:
        return Payload(self.columns, (self.components, int(self.mode), -self.exponent), final, self.change)

    @classmethod
    def of(cls, payload: Payload) -> "Request":
        components, mode, digits = payload.tags
        return cls(payload.values, components, Mode(mode), -digits, payload.packed)

    def statistics(self, features: int, last: Floats, whitening: Whitening | None) -> Floats:
        """The mixture's, given the `last` one and its `whitening` unless this one is sent afresh."""
        if whitening is not None:
            return last + moments.transformed(whitening.back, packing.unpacked(self.change, *last.shape))
        exponents = np.frombuffer(self.change, np.int8, self.components * isqrt(2 * features))
        scaled = packing.unpacked(self.change[len(exponents) :], self.components, features)
        return scaled * moments.pack(
            moments.outer(packing.powers_of_two(exponents).reshape(self.components, -1))
        )


def packed_mixture(
    new: Floats, whitening: Whitening, precision: float, last: tuple[Floats, Whitening] | None
) -> bytes:
    """To a `precision` in the new components' own standard deviations.

    With no `last` mixture, each component's columns are first scaled by powers of two, which lead the bytes.
    """
    if last:
        lead, stretch = b"", whitening.forward @ last[1].back
        change = moments.transformed(last[1].forward, new - last[0])
    else:
        exponents = np.clip(np.frexp(np.abs(whitening.back).max(axis=2))[1] - 1, -127, 127)
        lead, stretch = exponents.astype(np.int8).tobytes(), whitening.forward * 2.0 ** exponents[:, None]
        change = new / moments.pack(moments.outer(2.0**exponents))
    steps = precision * new[:, 0] / (stretch**2).sum(axis=2).max(axis=1)
    return lead + packing.packed(change, steps)[0]


def rounding_steps(statistics: Floats, exponent: int) -> Floats:
    return (statistics[:, 0] + DYING) * 2.0**exponent


def above_rounding(sums: Floats, whitening: Whitening, rounding: Floats) -> Floats:
    """The sums, with no count or variance below their `rounding` (J,), lest a component lose its rows."""
    values, axes = np.linalg.eigh(moments.unpack(moments.transformed(whitening.forward, sums)))
    lift = axes * np.maximum(rounding[:, None] - values, 0)[:, None] @ axes.mT
    return sums + moments.transformed(whitening.back, moments.pack(lift))
