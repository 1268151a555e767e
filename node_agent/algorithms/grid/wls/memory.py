"""What an area remembers. Arrays are replaced and never altered, so results may share them."""

import msgspec
import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.data import (
    BEGINNING,
    NO_FLAGS,
    NO_INDICES,
    AreaData,
    GridTopology,
    is_angle,
)
from node_agent.algorithms.grid.maths.frontal import SchurComplement
from node_agent.algorithms.grid.wls.messages import Assumptions, BranchCorrection, Do, ScanSummary
from node_agent.arrays import NO_VALUES, Floats, Ints, Mask, Plain, convert
from node_agent.status import Status

DISCOUNT = 10  # a forecast's sigma grows at least so much while real meters are being judged


class ScanSetup(msgspec.Struct, frozen=True):
    """All that decides an area's equations, but the state."""

    scan: int
    reported: GridTopology  # with what the root said of ties, dead buses and references
    assumptions: Assumptions = Assumptions()
    dropped: Ints = NO_INDICES  # rows that involve an undetermined flow


def own_corrections(data: AreaData, setup: ScanSetup) -> list[BranchCorrection]:
    """Those on this area's branches, which are counted within the area."""
    return [
        replace(correction, branch=branch)
        for correction in setup.assumptions.corrections
        for branch in np.flatnonzero(data.branch == correction.branch).tolist()
    ]


def assumed_topology(data: AreaData, setup: ScanSetup) -> GridTopology:
    closed, ratio = setup.reported.closed.copy(), setup.reported.ratio.copy()
    half_open = setup.reported.half_open.copy()
    for correction in own_corrections(data, setup):
        if correction.fault == "tap":
            ratio[correction.branch] = correction.ratio
        elif correction.fault != "model":
            closed[correction.branch] = correction.fault == "closed"
            half_open[correction.branch] = False
            half_open[correction.branch, correction.end] = correction.fault == "half-open"
    return replace(setup.reported, closed=closed, ratio=ratio, half_open=half_open)


def rejected_rows(data: AreaData, setup: ScanSetup) -> Ints:
    assumptions = setup.assumptions
    if not (assumptions.rejected or assumptions.without_angles):
        return NO_INDICES
    rejected = np.isin(data.channel, assumptions.rejected, kind="sort")  # the quickest for a few
    return np.flatnonzero(rejected | is_angle(data.kind) if assumptions.without_angles else rejected)


def loosening(data: AreaData, setup: ScanSetup) -> Floats | float:
    """What multiplies each row's sigma. Discounted forecasts may all be wrong by half, at once."""
    assumptions = setup.assumptions
    if not (assumptions.discounted or assumptions.doubted):
        return 1.0
    value, sigma = data.readings(setup.scan)
    discount = np.maximum(DISCOUNT, np.sqrt(data.grid_buses) / 2 * abs(value) / sigma)
    factors = np.where(data.pseudo & assumptions.discounted, discount, 1.0)
    for channel, factor in assumptions.doubted:
        factors[data.channel == channel] *= factor
    return factors


class Basis(msgspec.Struct):
    """How the factorisation in hand was made, so that the same one can be made after a restart."""

    setup: ScanSetup
    state: Floats
    sigma: Floats
    stage: Do  # OBSERVE, ROUGH or NOTHING
    children: list[SchurComplement]


class Diagnostics(msgspec.Struct):
    """What a result says beside its voltages. The scans of a batch share it."""

    topology: GridTopology
    corrections: list[BranchCorrection]  # with `branch` counted within the area
    errors: Floats  # (points, 2) standard errors of the state; NaN where it is not determined
    unknown_flows: Ints  # branches
    dropped: Ints  # rows
    redundancy: Floats  # (rows,)
    rejected: Ints  # channels
    suspect: Ints  # channels that disagree with the estimate, but were kept
    rival_branches: list[int]  # that fit about as well as one in `corrections`
    live: Mask  # (buses,) a source, or a reading shows life there
    blind: bool  # an own bus is not determined


class SnapshotResult(msgspec.Struct, gc=False):
    summary: ScanSummary
    revision: int  # of the area's scan
    voltage: Floats  # (points, 2) magnitudes and angles
    diagnostics: Diagnostics

    @property
    def status(self) -> Status:
        unobservable = self.diagnostics.blind and self.summary.status.sound
        return Status.UNOBSERVABLE if unobservable else self.summary.status

    def known(self) -> Floats:
        """`voltage`, with NaN for what is not determined and 0 at dead buses."""
        known = self.voltage + 0 * self.diagnostics.errors
        known[np.flatnonzero(self.dead())] = 0
        return known

    def dead(self) -> Mask:
        """The buses that were left out of the fit as dead, unless that is in doubt."""
        dead = self.diagnostics.topology.dead
        return dead & ~np.isnan(self.diagnostics.errors[: len(dead), 0])

    def errors(self) -> Floats:
        """Its standard errors."""
        return self.diagnostics.errors * np.column_stack([self.voltage[:, 0], np.ones(len(self.voltage))])


class AreaMemory(msgspec.Struct, kw_only=True):
    setup: ScanSetup
    model: int = 0  # the checksum of the network that it is of
    edition: tuple[int, int] = (0, 0)  # of the meters and the scan that `setup` refers to
    state: Floats  # (points, 2), as are the next three
    step: Floats
    probe: Floats
    errors: Floats
    redundancy: Floats = NO_VALUES
    downdate: Floats = NO_VALUES  # (states, meters) for those rejected since the factorisation was made
    unusable: Ints = NO_INDICES  # rows
    blind: int = 0  # own buses that the decoupled model does not determine
    determined: Mask = NO_FLAGS  # the branches whose flows it does
    suspect: Ints = NO_INDICES  # channels
    piece: Ints = NO_INDICES  # (owned,) each bus's label
    rivals: list[Floats] = []  # states of the scan in hand, under other assumptions
    signature: int = 0  # of the scan's meters and topology
    changed: bool = False  # the scan in hand has other meters or topology than the one before
    basis: Basis | None = None
    partial: Floats = NO_VALUES  # the step, as far as it is known without the boundary's
    batch_scans: list[int] = []
    batch_revisions: list[int] = []
    batch: Floats = NO_VALUES  # (states, scans)
    batch_moved: Floats = NO_VALUES
    set_aside: dict[int, Floats] = {}  # the states of scans that a batch found suspect
    results: dict[int, SnapshotResult] = {}
    newest: int = BEGINNING  # of the results
    oldest: int = BEGINNING  # scans before this are given up
    steps: int = 0
    obeying: Do = Do.NOTHING


def results_in(details: Plain, last: int = 0) -> list[SnapshotResult]:
    """The results in a report's details, which are plain data once they have been sent. 0 gives them all."""
    return convert(details.get("snapshots", [])[-last:], list[SnapshotResult])
