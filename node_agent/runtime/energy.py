"""What each node has spent: messages, bytes, airtime and energy."""

import msgspec
import numpy as np

from node_agent.arrays import Floats, Ints, Mask


class Device(msgspec.Struct, frozen=True, kw_only=True):
    """A node's hardware. The radio's power is on top of the board's; it listens whenever it is awake."""

    frame_bytes: int  # the most payload in one radio frame
    frame_overhead_bytes: int
    bit_rate: float
    awake_w: float
    asleep_w: float
    sending_w: float
    listening_w: float
    round_s: float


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
        return Meter(*(totals.copy() for totals in msgspec.structs.astuple(self)))

    def count_sent(self, rows: Ints | Mask | int, size: int, device: Device | None) -> None:
        """One message of `size` bytes from each of these rows."""
        self.messages[rows] += 1
        self.bytes[rows] += size
        if device:
            frames = -(-size // device.frame_bytes)
            airtime_s = 8 * (size + frames * device.frame_overhead_bytes) / device.bit_rate
            self.airtime_s[rows] += airtime_s
            self.joules[rows] += airtime_s * (device.sending_w - device.listening_w)

    def count_round(self, alive: Mask, awake: Mask, device: Device) -> None:
        watts = np.where(awake, device.awake_w + device.listening_w, device.asleep_w)
        self.joules += alive * watts * device.round_s
