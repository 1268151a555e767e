"""What one area is given: its part of the grid, its meters and its scans.

Buses are counted within the area: its own come first, then the far ends of its ties. Quantities are in per
unit and radians.
"""

import msgspec
import numpy as np
from numpy.typing import NDArray

from node_agent.arrays import NO_VALUES, Floats, Ints, Mask

Complexes = NDArray[np.complex128]

KINDS = ("p", "q", "pf", "qf", "vm", "va", "im", "ia")  # an area's rows come in this order
P, Q, PF, QF, VM, VA, IM, IA = range(8)
SLACK_BUS, GENERATOR_BUS, OTHER_BUS = range(3)  # in order of preference as the angle reference
#: A branch's status: as one end reports it, or as both do. OPEN keeps the end that the case leaves connected.
OPEN, CLOSED, ONLY_AT_FROM, ONLY_AT_TO, OPEN_AT_BOTH = range(5)

NO_INDICES: Ints = np.empty(0, np.int64)
NO_FLAGS: Mask = np.empty(0, bool)
BEGINNING = -(2**62)  # as a scan


class Assets(msgspec.Struct, kw_only=True):
    """Buses and branches as their operator knows them: all that reading a scan and reporting on it need."""

    case: str
    base_mva: float
    number: Ints  # (buses,)
    bus_name: list[str] = []  # empty where the case has no names
    base_kv: Floats  # (buses,); NaN where it is not given
    vm_limits: Floats  # (buses, 2); NaN likewise
    ends: Ints  # (branches, 2)
    circuit: Ints  # (branches,) from 1, among those that join the same buses
    branch_name: list[str] = []
    closed: Mask  # (branches,) as the case has them
    ratio: Floats  # (branches,) a transformer's tap ratio in the case; 0 for a line or a switch
    rating: Floats  # (branches, 2) at each end; NaN where there is none
    max_loading: Floats  # (branches,) per cent of the rating
    tap_steps: Floats  # (branches, TAP_COLUMNS); see `taps`
    rated_by_current: bool = False  # otherwise by apparent power


class Switching(msgspec.Struct):
    """Changes of status and tap, in order of time. Each holds from its scan onwards."""

    scan: Ints = NO_INDICES
    branch: Ints = NO_INDICES
    is_tap: Mask = NO_FLAGS
    value: Floats = NO_VALUES  # a status, or a tap's setting


class GridTopology(msgspec.Struct):
    """The network of one snapshot."""

    closed: Mask  # (branches,)
    ratio: Floats  # (branches,) the taps' settings; see `taps`
    dead: Mask  # (buses,)
    references: Ints  # the own buses whose angles are held at `start`
    half_open: Mask  # (branches, 2) the end at which an open branch is still connected

    def switched(self) -> bytes:
        """Its statuses and taps, for a checksum."""
        return self.closed.tobytes() + self.half_open.tobytes() + self.ratio.tobytes()


class Live(msgspec.Struct):
    """What an area that takes its own scans knows of their arrival."""

    revision: Ints = NO_INDICES  # (scans,) changes when a scan gains a reading
    edition: int = 0  # changes when the meters do
    due: int = BEGINNING  # scans up to this one have waited long enough for other areas
    oldest: int = BEGINNING  # earlier ones are forgotten
    model: int = 0  # a checksum of the operator's own network


class Conventions(msgspec.Struct):
    """How the operator's exports are to be read."""

    tags: dict[str, dict[str, str]] = {}  # for each tag, the cells that its rows leave out
    good_quality: list[str] = []  # flags; empty for the usual words
    loads_positive: bool = False
    day_first: bool | None = None
    empty_buses: Ints = NO_INDICES  # their injections are zero unless they are measured
    sources: Ints = NO_INDICES  # buses inside network equivalents, which hold a voltage with no active power
    source_vm: Floats = NO_VALUES
    scan_interval: float = 60.0  # seconds; live readings belong to the nearest multiple
    wait: float = 5.0  # seconds that a live scan waits for other areas'


class AreaData(msgspec.Struct, kw_only=True):
    name: str = ""
    assets: Assets

    bus: Ints  # (buses,) an id that all areas share
    owner: Ints  # (buses,) the node that owns it
    owned: int  # how many are the area's own
    ties: Ints  # (buses,) the ties that end at an own bus, or minus this area's ties that end at a far one
    rank: Ints  # (owned,) SLACK_BUS, GENERATOR_BUS or OTHER_BUS
    reference: Ints  # the own buses that are angle references, with the case as it stands
    shunt: Floats  # (owned, 2) conductance and susceptance
    start: Floats  # (buses,) the angle of a flat start

    branch: Ints  # (branches,) an id that all areas share
    admittance: Floats  # (branches, 2, 4) the complex 2 × 2 matrix from voltages to currents, when closed
    switches: Ints  # the branches that have no impedance
    half_open: Ints = NO_INDICES  # the terminals that stay connected when their branch is open
    tapped_at_to: Ints = NO_INDICES  # the transformers whose taps are at their `to` end

    kind: Ints  # (rows,) an index into KINDS
    at: Ints  # (rows,) the meter's bus
    terminal: Ints  # (rows,) 2 × branch + end for a flow or a current, else -1
    channel: Ints  # (rows,) an id that is unique in the grid
    tag: list[str] = []  # (rows,); empty where there are none
    pseudo: Mask  # (rows,) a forecast, not a meter
    zero_sigma: Floats  # (rows,) finite for a zero injection, which holds even where no scan has come

    scan: Ints = NO_INDICES  # (scans,) rising; all areas give one instant the same number
    labels: list[str] = []  # (scans,) as the table has them; empty where they are only counted
    value: Floats = NO_VALUES  # (scans, rows)
    sigma: Floats = NO_VALUES  # (scans, rows) infinite where the scan lacks the row
    switching: Switching = msgspec.field(default_factory=Switching)
    conventions: Conventions = msgspec.field(default_factory=Conventions)
    live: Live | None = None

    only_ties: bool = False  # its operator is to add the network
    grid_buses: int
    typical_sigma: float
    reject: bool  # whether to look for bad data and wrong topology

    def place_of(self, scan: int) -> int | None:
        place = int(self.scan.searchsorted(scan))
        return place if place < len(self.scan) and self.scan[place] == scan else None

    def readings(self, scan: int) -> tuple[Floats, Floats]:
        """Values and sigmas."""
        place = self.place_of(scan)
        if place is None:
            return np.zeros(len(self.kind)), self.zero_sigma
        return self.value[place], self.sigma[place]

    def revision_of(self, scan: int) -> int:
        place = self.place_of(scan)
        if place is None:
            return -1
        return int(self.live.revision[place]) if self.live else 0

    def reported(self, scan: int) -> tuple[GridTopology, Ints]:
        """The network as this area has been told it, and the scans (branches, 2) that set status and tap."""
        events, assets = self.switching, self.assets
        count = events.scan.searchsorted(scan, "right")
        where = events.branch[:count], events.is_tap[:count].astype(np.int64)
        settings = np.column_stack([assets.closed, assets.ratio])
        since = np.full(settings.shape, BEGINNING)
        settings[where], since[where] = events.value[:count], events.scan[:count]  # the last one stands
        status, half_open = settings[:, 0], np.zeros(settings.shape, bool)
        if count or len(self.half_open):
            half_open = status[:, None] == (ONLY_AT_FROM, ONLY_AT_TO)
            half_open.flat[self.half_open] |= status[self.half_open // 2] == OPEN
        dead = np.zeros(len(self.bus), bool)
        return GridTopology(status == CLOSED, settings[:, 1], dead, self.reference, half_open), since


def is_flow(kind: Ints) -> Mask:
    return (kind == PF) | (kind == QF) | (kind >= IM)


def is_angle(kind: Ints) -> Mask:
    return (kind == VA) | (kind == IA)


def occurrences(keys: Ints) -> Ints:
    """How many times each key has appeared before."""
    order = np.argsort(keys, kind="stable")
    result = np.empty(len(keys), np.int64)
    result[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return result
