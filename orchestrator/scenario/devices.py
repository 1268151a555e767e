"""The `[device]` table: the hardware whose energy a run accounts for.

docs/faults.md says which of the profiles' figures are published and which are assumptions.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from node_agent.runtime.energy import Device
from orchestrator.common.section import Count, Positive, Section

Watts = Annotated[float, Meta(ge=0, le=1e6)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]

PROFILES = {
    "pi-zero": Device(  # Raspberry Pi Zero W at 5 V. It has no sleep state, so only its radio rests.
        frame_bytes=1460,
        frame_overhead_bytes=100,
        bit_rate=6e6,
        awake_w=0.75,
        asleep_w=0.5,
        sending_w=0.9,
        listening_w=0.2,
        round_s=0.1,
        window_s=0.1,
    ),
    "mote": Device(  # Tmote Sky (IEEE 802.15.4) at 3 V
        frame_bytes=116,
        frame_overhead_bytes=17,
        bit_rate=250e3,
        awake_w=5.4e-3,
        asleep_w=15.3e-6,
        sending_w=53.1e-3,
        listening_w=60e-3,
        round_s=1.0,
        window_s=0.01,
    ),
    "lora": Device(  # SX1276 at 3.3 V; spreading factor 7, 125 kHz, coding rate 4/5
        frame_bytes=255,
        frame_overhead_bytes=17,
        bit_rate=5469.0,
        awake_w=10e-3,
        asleep_w=6.6e-6,
        sending_w=95.7e-3,
        listening_w=32.7e-3,
        round_s=60.0,
        window_s=0.1,
    ),
}


class DeviceSpec(Section, frozen=True):
    """A profile with any of its figures replaced; or, with no profile, all of them."""

    profile: Literal["pi-zero", "mote", "lora"] | None = None
    frame_bytes: Count | None = None
    frame_overhead_bytes: Annotated[int, Meta(ge=0, le=2**20)] | None = None
    bit_rate: Annotated[float, Meta(ge=1e-3)] | None = None
    awake_w: Watts | None = None
    asleep_w: Watts | None = None
    sending_w: Watts | None = None
    listening_w: Watts | None = None
    round_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    window_s: Seconds | None = None  # with no profile, left out: the whole round
    battery_j: Positive | None = None

    def __post_init__(self) -> None:
        missing = [name for name in Device.__struct_fields__ if name not in self._figures()]
        if missing:
            raise ValueError(f"give a profile ({', '.join(PROFILES)}), or else also {', '.join(missing)}")
        if self.window_s is not None and self.window_s > self.resolve().round_s:
            raise ValueError(f"window_s is {self.window_s:g}, but a round lasts {self.resolve().round_s:g} s")

    def resolve(self) -> Device:
        return msgspec.convert(self._figures(), Device)

    def _figures(self) -> dict[str, float]:
        own = {name: value for name in Device.__struct_fields__ if (value := getattr(self, name)) is not None}
        if self.profile is None:
            return {"window_s": self.round_s or 0.0} | own
        profile = PROFILES[self.profile]
        if profile.window_s == profile.round_s:  # a radio that is always on stays so
            own.setdefault("window_s", own.get("round_s", profile.round_s))
        return msgspec.structs.asdict(profile) | own
