"""The `[device]` table: the hardware whose energy a run accounts for."""

from node_agent.runtime.energy import Device
from orchestrator.scenario.section import Count, Positive, Section


class DeviceSpec(Section, frozen=True):
    frame_bytes: Count
    frame_overhead_bytes: int
    bit_rate: Positive
    awake_w: float
    asleep_w: float
    sending_w: float
    listening_w: float
    round_s: Positive
    battery_j: Positive | None = None

    def resolve(self) -> Device:
        return Device(**{name: getattr(self, name) for name in Device.__struct_fields__})
