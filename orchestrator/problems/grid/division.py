"""Hands each area its own part of a grid: its buses, its branches and ties, and its measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.data import AreaData, Assets, Conventions, Switching, is_angle
from node_agent.algorithms.grid.scans.meters import Measurements
from node_agent.algorithms.grid.scans.rows import Categories, bus_places
from node_agent.arrays import Ints, Mask
from orchestrator.problems.grid.case import GridCase


@dataclass(frozen=True)
class Division:
    """`owner` is each bus's node, or -1 if it is not modelled. A channel is a column of `measurements`."""

    case: GridCase
    measurements: Measurements
    owner: Ints
    reject: bool = True
    ids: Sequence[str] = ()  # the nodes'
    labels: Sequence[str] = ()  # the snapshots', where they are not simply counted
    conventions: Conventions = field(default_factory=Conventions)
    first_scan: int = 0

    @classmethod
    def whole(cls, case: GridCase, measurements: Measurements, reject: bool = True) -> "Division":
        return cls(case, measurements, np.where(case.modelled, 0, -1), reject)

    @property
    def snapshots(self) -> list[str]:
        return [
            label or str(at + 1)
            for at, label in enumerate(self.labels or [""] * len(self.measurements.value))
        ]

    def pooled(self, nodes: Ints | None = None) -> AreaData:
        """The data of these areas, or of all, as if they were one."""
        return self._data(self.owner >= 0 if nodes is None else np.isin(self.owner, nodes), "")

    def area(self, node: int) -> AreaData:
        return self._data(self.owner == node, self.ids[node] if node < len(self.ids) else "")

    def with_scans(self, data: AreaData) -> AreaData:
        """An area's data with this division's readings and switching, for the same meters."""
        given, events = self.measurements, self.measurements.switching
        own = np.flatnonzero(np.isin(events.branch, data.branch)) if len(events.branch) else events.branch
        branch = data.branch.searchsorted(events.branch[own])
        return replace(
            data,
            scan=self.first_scan + np.arange(len(given.value)),
            value=given.value.take(data.channel, axis=1),
            sigma=given.sigma.take(data.channel, axis=1),
            switching=Switching(events.scan[own], branch, events.is_tap[own], events.value[own]),
        )

    @cached_property
    def _typical_sigma(self) -> float:
        sigma = self.measurements.sigma[:1]
        return float(np.median(sigma[sigma < np.inf])) if (sigma < np.inf).any() else 1.0

    @cached_property
    def _references(self) -> Mask:
        """The case's own, in the islands that have no measured angle."""
        case, given = self.case, self.measurements
        mask = np.zeros(len(self.owner), bool)
        mask[case.reference] = True
        mask[case.reference[given.bus[is_angle(given.kind) & (given.sigma < np.inf).any(axis=0)]]] = False
        return mask

    @cached_property
    def _tag_buses(self) -> Ints:
        return bus_places(
            Categories.of(cells.get("bus", "") for cells in self.conventions.tags.values()), self.case.assets
        )

    def _data(self, mine: Mask, name: str) -> AreaData:
        case, given, own = self.case, self.measurements, np.flatnonzero(mine)
        branches = np.flatnonzero(case.usable & mine[case.ends].any(axis=1))
        ends = case.ends[branches]
        bus = np.concatenate([own, np.unique(ends[~mine[ends]])])
        local = np.zeros(len(mine), np.int64)
        local[bus] = np.arange(len(bus))
        tied, channel = ends[~mine[ends].all(axis=1)].ravel(), np.flatnonzero(mine[given.bus])
        tags = zip(self.conventions.tags.items(), np.append(mine, False)[self._tag_buses], strict=True)
        empty, sources = self.conventions.empty_buses, self.conventions.sources

        def terminals(of_case: Ints) -> Ints:
            return np.where(of_case < 0, -1, 2 * branches.searchsorted(of_case // 2) + of_case % 2)

        data = AreaData(
            name=name,
            assets=_part_of(case.assets, bus, branches, local[ends]),
            bus=bus,
            owner=self.owner[bus],
            owned=len(own),
            ties=np.bincount(local[tied], minlength=len(bus)) * np.where(mine[bus], 1, -1),
            rank=case.rank[own],
            reference=np.flatnonzero(self._references[own]),
            shunt=case.shunts[own, None].view(float),
            start=case.no_load_angles[bus],
            branch=branches,
            admittance=case.admittances[branches].view(float),
            switches=np.flatnonzero(case.is_switch[branches]),
            half_open=terminals(case.half_open[np.isin(case.half_open // 2, branches)]),
            tapped_at_to=np.flatnonzero(np.isin(branches, case.tapped_at_to)),
            kind=given.kind[channel],
            at=local[given.bus[channel]],
            terminal=terminals(given.terminal[channel]),
            channel=channel,
            tag=[given.tag[at] for at in channel] if any(given.tag) else [],
            pseudo=given.pseudo[channel],
            zero_sigma=given.zero_sigma[channel],
            labels=self.snapshots if any(self.labels) else [],
            conventions=replace(
                self.conventions,
                tags={tag: cells for (tag, cells), kept in tags if kept},
                empty_buses=local[empty[mine[empty]]],
                sources=local[sources[mine[sources]]],
                source_vm=self.conventions.source_vm[mine[sources]],
            ),
            grid_buses=len(mine),
            typical_sigma=self._typical_sigma,
            reject=self.reject,
        )
        return self.with_scans(data)


def _part_of(assets: Assets, buses: Ints, branches: Ints, ends: Ints) -> Assets:
    by_bus = {name: getattr(assets, name)[buses] for name in ("number", "base_kv", "vm_limits")}
    by_branch = {
        name: getattr(assets, name)[branches]
        for name in ("circuit", "closed", "ratio", "rating", "max_loading", "tap_steps")
    }
    return replace(
        assets,
        **by_bus,
        **by_branch,
        case="this area's model",
        ends=ends,
        bus_name=assets.bus_name and [assets.bus_name[at] for at in buses],
        branch_name=assets.branch_name and [assets.branch_name[at] for at in branches],
    )
