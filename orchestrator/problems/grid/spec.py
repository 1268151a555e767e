"""The `[problem]` table of a grid."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from node_agent.algorithms.grid.maths.data import Conventions
from orchestrator.common.section import Count, Positive, Section
from orchestrator.problems.grid.case import GridCase
from orchestrator.problems.grid.exports import read_tag_map
from orchestrator.problems.grid.generation import Sensors


class GridSpec(Section, frozen=True, kw_only=True):
    case: str = "ieee14"
    measurements: str | None = None
    areas: int | str | list[list[int]] = "case"
    ties: str | None = None  # in place of those three, where each area keeps its own network
    bad_data: Literal["reject", "keep"] = "reject"
    zero_injections: bool = False
    # These say how exports are read.
    tags: str | None = None
    good_quality: tuple[str | int, ...] = ()
    load_sign: Literal["negative", "positive"] | None = None
    day_first: bool | None = None
    scan_interval: Annotated[float, Meta(ge=1e-3, le=1e7)] | None = None
    wait: Annotated[float, Meta(ge=0, le=1e7)] = 5.0
    # The rest describe generated measurements.
    sensors: Sensors = "scada"
    sigma: Annotated[float, Meta(ge=1e-12, le=1)] | None = None
    dispatch: Literal["case", "optimal"] = "case"
    gross_errors: Annotated[int, Meta(ge=0)] = 0
    gross_error_size: Positive = 20.0
    gross_error_shape: Literal["fixed", "normal"] = "fixed"
    snapshots: Count = 1
    load_change: Annotated[float, Meta(ge=0, le=1)] = 0.02

    def changed_keys(self) -> set[str]:
        defaults = GridSpec()
        return {key for key in self.__struct_fields__ if getattr(self, key) != getattr(defaults, key)}

    def generating_keys(self) -> list[str]:
        """The keys for generated measurements that are not at their defaults."""
        keys = self.__struct_fields__
        return [key for key in keys[keys.index("sensors") :] if key in self.changed_keys()]

    def conventions(self, case: GridCase, folder: Path) -> Conventions:
        sources, source_vm = case.equivalent_sources()
        return Conventions(
            tags=read_tag_map(folder / self.tags) if self.tags else {},
            good_quality=[str(flag) for flag in self.good_quality],
            loads_positive=self.load_sign == "positive",
            empty_buses=case.empty_buses(self.zero_injections),
            sources=sources,
            source_vm=source_vm,
            scan_interval=self.scan_interval or Conventions().scan_interval,
            wait=self.wait,
            day_first=self.day_first,
        )
