"""The `[runtime]` table: how agents keep time."""

from typing import Literal

from orchestrator.scenario.section import Section


class RuntimeSpec(Section, frozen=True):
    mode: Literal["lockstep", "free"] = "lockstep"
