"""What each node has spent: messages, bytes, airtime and energy.

In a round that it is awake, a node listens for `window_s` and sleeps for the rest. Sending and receiving
each cost their airtime, at the power by which they exceed that background.
"""

import msgspec
import numpy as np

from node_agent.arrays import Floats, Ints, Mask


class Device(msgspec.Struct, frozen=True, kw_only=True):
    """A node's hardware. The radio's power is on top of the board's."""

    frame_bytes: int  # the most payload in one radio frame
    frame_overhead_bytes: int
    bit_rate: float
    awake_w: float
    asleep_w: float
    sending_w: float
    listening_w: float
    round_s: float
    window_s: float  # of each round, in which the board is awake and the radio listens

    def airtime_s(self, size: int) -> float:
        frames = -(-size // self.frame_bytes)
        return 8 * (size + frames * self.frame_overhead_bytes) / self.bit_rate

    @property
    def background_w(self) -> float:
        """The mean power over a waking round with no traffic."""
        share = min(self.window_s / self.round_s, 1.0)
        return share * (self.awake_w + self.listening_w) + (1.0 - share) * self.asleep_w

    def traffic_j(self, size: int, radio_w: float) -> float:
        return self.airtime_s(size) * max(self.awake_w + radio_w - self.background_w, 0.0)


class Meter(msgspec.Struct):
    """Running totals, one entry a node."""

    messages: Ints
    bytes: Ints
    airtime_s: Floats
    joules: Floats
    drained_at: Ints  # the last round that the battery lasted, or 0

    @classmethod
    def zero(cls, nodes: int) -> "Meter":
        counts, amounts = np.zeros(nodes, np.int64), np.zeros(nodes)
        return cls(counts, counts, amounts, amounts, counts).copy()

    def copy(self) -> "Meter":
        return Meter(*map(np.ndarray.copy, msgspec.structs.astuple(self)))

    def count_sent(self, rows: Mask, size: int, device: Device | None) -> None:
        """One message of `size` bytes from each row where the mask is true."""
        counts = rows.astype(np.int64)
        self.messages += counts
        self.bytes += counts * size
        if device:
            self.airtime_s += rows * device.airtime_s(size)
            self.joules += rows * device.traffic_j(size, device.sending_w)

    def count_message(self, row: int, size: int, device: Device | None) -> None:
        self.messages[row] += 1
        self.bytes[row] += size
        if device:
            self.airtime_s[row] += device.airtime_s(size)
            self.joules[row] += device.traffic_j(size, device.sending_w)

    def count_heard(self, rows: Ints | int, size: int, device: Device) -> None:
        """One message of `size` bytes at each of these rows, which may repeat."""
        np.add.at(self.joules, rows, device.traffic_j(size, device.listening_w))

    def count_round(self, alive: Mask, awake: Mask, device: Device) -> None:
        self.joules += alive * np.where(awake, device.background_w, device.asleep_w) * device.round_s
