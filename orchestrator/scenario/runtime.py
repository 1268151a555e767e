"""The `[runtime]` table: how agents keep time, and how long the orchestrator waits for them."""

from typing import Annotated, Literal

from msgspec import Meta

from orchestrator.common.section import Section

DAY_S = 86_400


class RuntimeSpec(Section, frozen=True):
    mode: Literal["lockstep", "free"] = "lockstep"
    round_s: Annotated[float, Meta(ge=0.001, le=DAY_S)] = 0.05  # of a free-running agent's clock
    timeout_s: Annotated[float, Meta(ge=2, le=DAY_S)] = 30.0  # of silence from an agent or the broker
    wait_s: Annotated[float, Meta(gt=0, le=DAY_S)] = 120.0  # for an agent to start
    revive: bool = True  # start an agent again if it dies unplanned
