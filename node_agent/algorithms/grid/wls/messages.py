"""What areas say to each other: a command goes down the tree, and a reply comes up."""

from enum import Flag, auto
from typing import Literal

import msgspec

from node_agent.algorithms.grid.maths.data import BEGINNING
from node_agent.algorithms.grid.maths.frontal import SchurComplement
from node_agent.arrays import Floats
from node_agent.status import Status

MAX_SUSPECTS = 32  # measurements examined together; more bad ones take further passes
MAX_CANDIDATES = 10  # branches likewise, of each kind
CLOSE = 9.0  # explanations whose costs differ by less could have been swapped by noise
CRITICAL = 1e-4  # a measurement with less redundancy than this cannot be checked

Fault = Literal["open", "half-open", "closed", "tap", "model"]


class Do(Flag):
    """What a command asks of every area, in the order it is done."""

    NOTHING = 0
    COVARIANCE = auto()  # work out covariances, from the boundary's
    STEP = auto()  # complete the step, from the boundary's, and take it
    REMEMBER = auto()  # keep the state, as that of a rival
    REST = auto()  # nothing more, once the results named are kept
    BEGIN = auto()  # take up the scan named, with no assumptions
    ISLANDS = auto()  # start flat, and report how the buses are connected
    REGROUP = auto()  # report how they are connected by determined flows
    DROP = auto()  # leave out the rows that the test of observability found unusable
    OBSERVE = auto()  # probe the decoupled model; without STEP or DROP, from the start
    ROUGH = auto()  # linearise as suits a poor state, with a new probe
    REFRESH = auto()  # factorise again, though no weight has changed
    PROBE = auto()  # carry the probe of observability beside the step
    EXAMINE = auto()  # find how the residuals of those listed are correlated
    WEIGH = auto()  # find the covariance of the statistics on the light branches
    TRACE = auto()  # report the buses at which no reading shows life
    BATCH = auto()  # step several scans at once, on the factorisation in hand
    SCHEDULE = auto()  # report only which scans wait


COLD = Do.BEGIN | Do.ISLANDS


class Wire(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Sent without the fields' names, or the defaults at its end."""


class BranchCorrection(msgspec.Struct, array_like=True, frozen=True):
    """The measurements contradict what was reported of this branch."""

    branch: int
    fault: Fault
    ratio: float = 0.0  # the tap that fits
    end: int = 0  # at which a half-open line is still connected


class Assumptions(msgspec.Struct, array_like=True, omit_defaults=True, frozen=True):
    """How the snapshot in hand departs from what was reported."""

    rejected: tuple[int, ...] = ()  # channels
    corrections: tuple[BranchCorrection, ...] = ()
    doubted: tuple[tuple[int, float], ...] = ()  # channels that must be kept, and what multiplies each sigma
    discounted: bool = False  # forecasts count for little
    without_angles: bool = False  # every measured angle is rejected
    doubt_blackouts: bool = False  # a bus that reads dead behind a closed branch has bad meters


class IslandPiece(Wire):
    """Connected buses of one area."""

    label: int  # the id of its best bus for an angle reference
    rank: int  # that bus's
    size: int
    live_readings: int
    dead_voltmeters: int = 0
    idle_meters: int = 0
    dark: bool = False  # every bus reads dead
    measured_angles: int = 0
    metered: bool = True  # branches with both flows measured join all its buses
    has_voltmeter: bool = True
    precedence: int = 0  # among the slacks of areas that each have their own case


class BranchEnd(Wire):
    """Where a tie, or a branch between two pieces, meets a piece."""

    branch: int
    piece: int
    closed: bool = True
    metered: bool = True  # both its flows are measured at this end
    carrying: int = 0  # by the meters at this end: 1 if it carries a flow, -1 if it is idle
    ratio: float = 0.0
    determined: bool = True  # its flow is
    closed_since: int = BEGINNING
    ratio_since: int = BEGINNING
    end: int = 0  # which of the branch's
    half_open: tuple[bool, bool] = (False, False)


class TieSetting(Wire):
    branch: int
    closed: bool
    ratio: float
    dead_pieces: list[int]  # at its ends
    half_open: tuple[bool, bool] = (False, False)


class IslandPlan(Wire):
    references: list[int]  # bus ids
    observable: bool = False  # plainly so: in each island, measured flows lead from a voltmeter to every bus
    dead: list[int] = []  # pieces
    ties: list[TieSetting] = []  # those that one end has wrong, or that touch a dead piece


class Rival(Wire):
    """Other assumptions that the measurements cannot rule out."""

    place: int  # of its state, among those remembered
    branch: int = -1  # that it blames


class SilentBus(Wire):
    """No reading shows life at it. Its forecasts are told only as multiples of their sigmas."""

    bus: int
    excess: float  # their products with their residuals
    weight: float  # their squares, less what is too small for an idle meter to show
    dead_voltmeters: int
    blackouts: int  # closed branches that lead from it to dead buses


class SilentBranch(Wire):
    branch: int
    start: int  # bus ids
    end: int
    flowing_meters: int
    idle_meters: int


class SilentPart(Wire):
    buses: list[SilentBus]
    branches: list[SilentBranch]


class Bridge(Wire):
    """A branch, the span of the silent buses behind it, and their sums."""

    branch: int
    start: int
    stop: int
    weight: float
    dead_voltmeters: int
    blackouts: int
    idle: bool  # its own meters show nothing of several loads

    @property
    def signs(self) -> int:
        return self.dead_voltmeters + self.blackouts


class Doubts(Wire):
    """What an unreported break may have cut off."""

    unknown: list[int] = []  # bus ids
    maybe_dead: list[int] = []  # bus ids that keep their estimate
    branches: list[int] = []  # where else it may be, the likeliest first


class ScanSummary(Wire):
    scan: int
    status: Status
    chi_square: float
    freedom: float  # its degrees of freedom; 0 where they are not known
    members: int  # the membership checksum
    late: list[str] = []  # areas whose scans it lacks
    rivals: list[Rival] = []  # the standard errors must allow for these
    doubts: Doubts | None = None


class WlsCommand(Wire):
    """`step` (states, columns) and `covariance` (a triangle) are on the boundary of the subtree asked."""

    do: Do
    step: Floats | None = None
    threshold: float | None = None  # if given, name the rows whose normalised residuals are larger
    covariance: Floats | None = None
    summaries: list[ScanSummary] = []  # of the snapshots whose results are to be kept
    scans: list[int] = []  # to begin, or to go on with in a batch
    set_aside: list[int] = []  # scans that leave a batch fitted but suspect, to begin from that state
    assumptions: Assumptions | None = None  # new ones
    plan: IslandPlan | None = None
    channels: list[int] = []  # to examine; or else those rejected since the factorisation was made
    branches: list[int] = []  # to examine; or, with a threshold, the light ones to give statistics on
    turn: float | None = None  # radians to add to every angle
    blend: Floats | None = None  # takes the last reply's columns to `step`'s; see `downdate`
    retreat: float = 0.0  # the share of the last step to go back
    oldest: int = BEGINNING  # some area has forgotten the scans before this
    idle_sigma: float = 0.0  # the largest in any area
    order: list[int] = []  # bus ids
    spans: list[tuple[int, int]] = []  # of `order`, whose forecasts are to be examined


class Schedule(Wire):
    """Which scans a subtree holds. Areas with no buses have no say."""

    in_hand: list[int]  # one scan, unless the areas disagree
    waiting: list[int]  # the earliest that has no result, and the next
    newest: int  # the newest scan that has a result
    members: list[int]  # the membership checksums of the areas' newest results
    alike: list[int] | None = None  # later ones that wait, with the same meters and topology
    changed: bool = False  # the scan in hand has other meters or topology than the one before
    east: float = 0.0  # the sum of the cosines of the voltage angles' residuals
    north: float = 0.0  # and of their sines
    late: list[str] = []  # the areas that lack the scan in hand
    reached: int | None = None  # every area has this scan or a later one; None if all have all
    due: int = BEGINNING
    oldest: int = BEGINNING


class SuspectMeter(Wire):
    score: float  # its normalised residual, squared
    channel: int
    branch: int = -1  # that it is on
    is_forecast: bool = False


class LightBranch(Wire):
    load: float  # its largest reading, in sigmas
    branch: int


class BranchCandidate(Wire):
    """A branch near the suspects."""

    score: float
    branch: int
    closed: bool
    ratio: float
    plausible: bool  # its own meters allow the other status
    is_switch: bool = False
    blacked_out: bool = False  # taken as open because the buses behind it read dead
    shifts: bool = False  # its tap turns the phase
    charged: bool = False  # a meter could see its charging
    live_end: int = -1  # at which it is taken as still connected, though open


class Screening(Wire):
    freedom: float
    suspects: list[SuspectMeter] = []
    candidates: list[BranchCandidate] = []
    forecasts: int = 0
    wild: int = 0  # real meters that had to be given less weight
    good_angles: int = 0  # buses with a measured angle in use
    bad_angles: int = 0  # buses whose measured angles are all rejected
    near: list[SuspectMeter] = []  # just below the threshold, where a slight suspect's twin may be
    may_be_cut: bool = False  # see `breaks`
    idle_sigma: float = 0.0


class Observability(Wire):
    unusable: int = 0  # rows that would be dropped
    blind: int = 0  # buses with an undetermined magnitude or angle


class WlsReply(Wire):
    """A whole subtree's equations, reduced to the points that something outside it touches.

    The columns of `rhs` are Jᵀr, then the probe or whatever is examined. `gains` is Bᵀ G⁻¹ B for those
    columns over the points eliminated so far; its first entry is the fall in cost that the step promises.
    In a batch there is a column for each scan, and `gains` is only the diagonal.
    """

    rhs: Floats | None = None
    gains: Floats | None = None
    cost: float = 0.0
    moved: float = 0.0  # the largest change of any state in the last step
    rows: int = 0
    schur: SchurComplement | None = None  # left out while the last one stands
    screening: Screening | None = None
    observability: Observability | None = None
    #: Examining, for each branch: its columns' squared lengths, and its meters that show a flow and none.
    #: In a batch, for each scan: its cost, its last step's squared length, and its suspects.
    statistics: Floats | None = None
    schedule: Schedule | None = None
    pieces: list[IslandPiece] = []
    branch_ends: list[BranchEnd] = []
    light: list[LightBranch] = []
    on_light: Floats | None = None  # (statistics, scans); see `light_branches`
    steps: int | None = None  # the columns that come before those tested, if any are
    tested: int = 0
    columns: list[int] | None = None  # those that `rhs` and `gains` hold, where the rest are zero
    restart: bool = False  # an area's data changed under it
    silent: SilentPart | None = None
