"""Hands each area its own part of a grid: its buses, its branches and ties, and its measurements."""

from functools import cached_property

import numpy as np

from node_agent.algorithms.grid.maths.model import REFERENCE_SIGMA, VA
from node_agent.arrays import Ints, Mask, Plain
from orchestrator.problems.grid.case import Case
from orchestrator.problems.grid.measurements import Measurements, is_angle


class Division:
    """`owner` is each bus's node, or -1 for a bus out of service. A channel is a column of `measurements`."""

    def __init__(self, case: Case, measurements: Measurements, owner: Ints, reject: bool = True) -> None:
        self.case, self.measurements, self.owner, self.reject = case, measurements, owner, reject
        self.start = case.no_load_angles
        references = np.unique(case.reference[case.energised])
        snapshot, channel = np.nonzero((measurements.sigma < np.inf) & is_angle(measurements.kind))
        measured = np.zeros((len(measurements.labels), len(references)), bool)
        measured[snapshot, np.searchsorted(references, case.reference[measurements.bus[channel]])] = True
        self._floating = np.isin(case.reference, references[measured.any(axis=0)])
        needed = ~measured.all(axis=0)
        self._references = references[needed]
        self._reference_sigma = np.where(measured[:, needed], np.inf, REFERENCE_SIGMA)

    def pooled(self, nodes: Ints | None = None) -> Plain:
        """The data of these areas, or of all, as if they were one."""
        return self._data(self.owner >= 0 if nodes is None else np.isin(self.owner, nodes))

    def area(self, node: int) -> Plain:
        return self._data(self.owner == node)

    def _branches(self, mine: Mask) -> Ints:
        """The branches in service with an end at one of these buses."""
        ends = self.case.ends
        return np.flatnonzero(self.case.closed & (mine[ends[:, 0]] | mine[ends[:, 1]]))

    @cached_property
    def _typical_sigma(self) -> float:
        sigma = self.measurements.sigma
        return float(np.median(sigma[sigma < np.inf]))

    def _data(self, mine: Mask) -> Plain:
        case, branches, own = self.case, self._branches(mine), np.flatnonzero(mine)
        ends = case.ends[branches]
        bus = np.concatenate([own, np.unique(ends[~mine[ends]])])
        local = np.zeros(len(mine), np.int64)
        local[bus] = np.arange(len(bus))
        tied = ends[~mine[ends].all(axis=1)].ravel()
        rows = self._rows(mine)
        terminal = rows["terminal"]
        return {
            **rows,
            "at": local[rows["at"]],
            "terminal": np.where(
                terminal < 0, -1, 2 * np.searchsorted(branches, terminal // 2) + terminal % 2
            ),
            "bus": bus,
            "number": case.numbers[bus],
            "owner": self.owner[bus],
            "owned": len(own),
            "ties": np.bincount(local[tied], minlength=len(bus)) * np.where(mine[bus], 1, -1),
            "shunt": case.shunts[own, None].view(float),
            "branch": branches,
            "ends": local[ends],
            "admittance": case.admittances[branches].view(float),
            "start": self.start[bus],
            "floating": self._floating[bus],
            "grid_buses": len(mine),
            "typical_sigma": self._typical_sigma,
            "reject": self.reject,
        }

    def _rows(self, mine: Mask) -> Plain:
        given, held = self.measurements, mine[self._references]
        channel, references = np.flatnonzero(mine[given.bus]), self._references[held]
        at = np.searchsorted(given.kind[channel], VA)
        added = np.full(len(references), at)
        return {
            "kind": np.insert(given.kind[channel], added, VA),
            "at": np.insert(given.bus[channel], added, references),
            "terminal": np.insert(given.terminal[channel], added, -1),
            "channel": np.insert(channel, added, -1),
            "value": np.insert(given.value[:, channel], added, self.start[references], axis=1),
            "sigma": np.insert(given.sigma[:, channel], added, self._reference_sigma[:, held], axis=1),
        }
