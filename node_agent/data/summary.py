"""What every refresh of a stream's estimate carries, whatever the problem: each column's mean and spread."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.arrays import Floats

#: `slack` travels as a whole number of these steps of its logarithm.
SLACK_STEP = 0.04
SMALLEST_SLACK = math.exp(-63 * SLACK_STEP)


class _Packed(msgspec.Struct, array_like=True):
    rows: int
    nodes: int
    flags: int
    slack: int
    body: bytes
    outer: bytes = b""


_PACKED = msgspec.msgpack.Decoder(_Packed)


class Summary(msgspec.Struct):
    """Of some nodes' windows. Arrays follow the columns."""

    rows: int
    mean: Floats
    spread: Floats  # the standard deviation
    rate: Floats  # of the mean, in a unit of time; 0 where no trend is clear
    nodes: int = 0  # that have rows
    holding: int = 0  # nodes that are holding back a run of anomalies
    slack: float = 0.0  # down: see `Tracker`. Up: not 0 if some node had used its own up
    unfinished: bool = False  # some node's replay has readings to come, or some device's window is capped
    outer: "Summary | None" = None  # of those nodes among them that stand out; see `suspicion`

    @classmethod
    def of(cls, rows: Floats) -> "Summary":
        zeros = np.zeros(rows.shape[1])
        if not len(rows):
            return cls(0, zeros, zeros, zeros)
        mean = rows.mean(axis=0)
        offsets = rows - mean
        return cls(len(rows), mean, np.sqrt(np.einsum("ij,ij->j", offsets, offsets) / len(rows)), zeros, 1)

    @classmethod
    def merged(cls, parts: Sequence["Summary"]) -> "Summary":
        if len(parts) == 1:
            return parts[0]
        rows, outer = sum(part.rows for part in parts), [part.outer for part in parts if part.outer]
        shares = np.array([part.rows for part in parts]) / max(rows, 1)
        means = np.array([part.mean for part in parts])
        mean = (first := means[shares.argmax()]) + shares @ (means - first)
        return cls(
            rows,
            mean,
            np.sqrt(shares @ (np.square([part.spread for part in parts]) + np.square(means - mean))),
            shares @ np.array([part.rate for part in parts]),
            sum(part.nodes for part in parts),
            sum(part.holding for part in parts),
            max(part.slack for part in parts),
            any(part.unfinished for part in parts),
            cls.merged(outer) if outer else None,
        )

    def without(self, part: "Summary") -> "Summary":
        """The other nodes' means and spreads. They must have rows."""
        rows = self.rows - part.rows
        mean = self.mean + (self.mean - part.mean) * part.rows / rows
        own = part.rows * (part.spread**2 + (part.mean - self.mean) ** 2)
        variance = (self.rows * self.spread**2 - own) / rows - (mean - self.mean) ** 2
        rounding = 0.01 * self.spread**2
        return Summary(
            rows, mean, np.sqrt(np.maximum(variance, rounding)), self.rate, self.nodes - part.nodes
        )

    def pack(self) -> bytes:
        """The mean in double precision, and the rest in single. A rate of 0 is left out.

        A mean with a trend is never the last word, so it goes in half the bytes where that is precise enough.
        """
        singles = np.concatenate([self.spread, self.rate] if self.rate.any() else [self.spread]).astype("<f4")
        if self.rate.any() and (np.abs(self.mean) < 1000 * self.spread).all():
            upper_halves = (singles.view("<u4") + 0x8000) >> 16  # bfloat16
            body = self.mean.astype("<f4").tobytes() + upper_halves.astype("<u2").tobytes()
        else:
            body = self.mean.astype("<f8").tobytes() + singles.tobytes()
        slack = round(np.log(self.slack) / SLACK_STEP) + 64 if self.slack else 0
        flags, outer = 2 * self.holding + self.unfinished, [self.outer.pack()] if self.outer else []
        return msgspec.msgpack.encode((self.rows, self.nodes, flags, slack, body, *outer))

    @classmethod
    def unpack(cls, raw: bytes, columns: int) -> "Summary":
        rows, nodes, flags, slack, body, packed = msgspec.structs.astuple(_PACKED.decode(raw))
        if len(body) == 8 * columns:
            mean = np.frombuffer(body, "<f4", columns)
            singles = (np.frombuffer(body, "<u2", offset=4 * columns).astype("<u4") << 16).view("<f4")
        else:
            mean = np.frombuffer(body, "<f8", columns)
            singles = np.frombuffer(body.ljust(16 * columns, b"\0"), "<f4", offset=8 * columns)
        spread, rate = singles.astype(np.float64).reshape(2, columns)
        allowed = math.exp((slack - 64) * SLACK_STEP) if slack else 0.0
        outer = cls.unpack(packed, columns) if packed else None
        return cls(
            rows, mean.astype(np.float64), spread, rate, nodes, flags // 2, allowed, bool(flags % 2), outer
        )
