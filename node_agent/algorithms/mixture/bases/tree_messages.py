"""What travels in a refinement's waves: changes since the last wave, rounded to the precision that it needs.

Both directions measure a component against its own count, mean and covariance, so one precision suits narrow
and wide ones alike. A mixture goes down as a relative change of its Cholesky factors, which no rounding can
make invalid. What rounding leaves out of one answer goes into the next, so it never adds up.
"""

from math import isqrt

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths import moments, packing
from node_agent.algorithms.mixture.maths.curvature import DYING
from node_agent.algorithms.mixture.maths.moments import GHOST_ROWS, Components, Whitening
from node_agent.arrays import NO_VALUES, Floats
from node_agent.cooperation.tree import Payload


class WaveRequest(msgspec.Struct):
    """A broadcast. One without `components` asks for the cells."""

    columns: Floats = NO_VALUES  # only the first after a first wave has them
    components: int = 0
    exponent: int = 0  # each node rounds its sums to 2^exponent of a component's rows
    change: bytes = b""
    afresh: bool = False  # the mixture and its answers are whole, not changes
    choosing: bool = False  # other candidates may yet replace this mixture
    on_trial: bool = False  # a better one is known, which stays the estimate

    def payload(self, final: bool = False) -> Payload:
        flags = self.afresh + 2 * self.choosing + 4 * self.on_trial
        return Payload(self.columns, (self.components, flags, -self.exponent), final, self.change)

    @classmethod
    def of(cls, payload: Payload) -> "WaveRequest":
        components, flags, digits = payload.tags
        return cls(
            payload.values, components, -digits, payload.packed, flags & 1 > 0, flags & 2 > 0, flags & 4 > 0
        )


def packed_point(new: Components, old: Components | None, precision: Floats) -> bytes:
    """Each component to a `precision` (J,) in its own standard deviations.

    With no `old` mixture, the size of each count and spread leads the bytes, and the change is from those.
    """
    lead, counts = b"", np.maximum(new.counts, GHOST_ROWS)
    if old is None:
        sizes = np.column_stack([counts, moments.diagonal(new.whitening.back)[:, 1:]])
        lead = np.clip(np.frexp(sizes)[1] - 1, -127, 127).astype(np.int8).tobytes()
        old = _of_sizes(lead, *sizes.shape)
    relative, inverse = old.whitening.forward @ new.whitening.back, new.whitening.forward @ old.whitening.back
    change = moments.pack(relative.mT - moments.identity(relative.shape[-1]))
    change[:, 0] = np.log(counts / old.counts)
    return lead + packing.packed_to(change, precision / np.sqrt((inverse**2).sum(axis=2).max(axis=1)))


def unpacked_point(raw: bytes, old: Components | None, components: int, features: int) -> Components:
    if old is None:
        side = isqrt(2 * features)
        old, raw = _of_sizes(raw, components, side), raw[components * side :]
    change, back = packing.unpacked_from(raw, components, features), old.whitening.back
    return Components(old.counts * np.exp(change[:, 0]), Whitening(back + back @ moments.factor_part(change)))


def _of_sizes(raw: bytes, components: int, side: int) -> Components:
    sizes = np.ldexp(1.0, np.frombuffer(raw, np.int8, components * side)).reshape(components, side)
    back = sizes[:, None] * moments.identity(side)
    back[:, 0, 0] = 1
    return Components(sizes[:, 0], Whitening(back))


def relative_sums(point: Components, statistics: Floats) -> Floats:
    """Sufficient statistics in the form in which they are sent."""
    return moments.transformed(point.whitening.forward, statistics) / (point.counts + DYING)[:, None]


def absolute_sums(point: Components, relative: Floats, rounding: float) -> Floats:
    """The inverse, with no count or variance below the `rounding`, lest a component lose its rows."""
    values, axes = np.linalg.eigh(moments.unpack(relative))
    lift = axes * np.maximum(rounding - values, 0)[:, None] @ axes.mT
    raised = (relative + moments.pack(lift)) * (point.counts + DYING)[:, None]
    return moments.transformed(point.whitening.back, raised)
