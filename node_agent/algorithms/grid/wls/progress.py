"""What the root remembers between waves."""

import math

import msgspec

from node_agent.algorithms.grid.maths.data import BEGINNING
from node_agent.algorithms.grid.wls.messages import (
    Assumptions,
    BranchCandidate,
    Bridge,
    Doubts,
    Fault,
    Rival,
    Schedule,
    SuspectMeter,
)
from node_agent.algorithms.grid.wls.schedule import MAX_BATCH
from node_agent.arrays import NO_VALUES, Floats


class Steps(msgspec.Struct):
    """The steps since the assumptions last changed."""

    cold: bool = True  # far from the answer, so each step needs a new factorisation
    probing: bool = False
    steps: int = 0
    retreats: int = 0
    rises: int = 0  # in cost, that were let pass
    cost: float = math.inf
    falls: list[float] = []
    moves: list[float] = []


class Retrial(msgspec.Struct):
    """New assumptions that stand only if they bring the cost below `cost`. A rejection must blind no bus."""

    fallback: Assumptions
    cost: float = math.inf
    kept: list[int] = []  # the channels that it rejects
    alternatives: list[tuple[int, Assumptions]] = []  # to try next, each with the branch that it blames
    branch: int = -1  # that the assumptions in hand blame
    by_meter: Assumptions | None = None  # to try last, if a branch stands
    lines: list[BranchCandidate] = []  # closed ones whose charging could show
    if_open: float = math.inf  # the cost with that branch open at both ends, if that has been tried
    fits: list[tuple[float, Rival]] = []  # the costs of those tried
    freedom: float = 0.0  # their degrees of freedom


class Inquiry(msgspec.Struct):
    """The search for bad data and wrong topology in one snapshot."""

    assumptions: Assumptions = Assumptions()
    trial: Retrial | None = None
    restarted: bool = False  # so the islands and what is observable are those of its assumptions
    downdated: list[int] = []  # the channels rejected since the factorisation was made
    tried: list[tuple[int, Fault]] = []
    kept: list[int] = []  # channels that cannot be spared
    remembered: int = 0  # states
    rivals: list[Rival] = []
    without_forecasts: Rival | None = None
    without_meter: Rival | None = None  # the one real meter that the forecasts dispute
    weighing_meter: bool = False  # the last examination under these assumptions has begun
    corrected: int = 0  # the most branches that have been at once
    angles_doubted: bool = False
    shifters_tried: bool = False
    may_examine: bool = True  # before the descent has ended
    satisfied: bool = False  # the suspects that remain are to be kept
    tap_passes: int = 0  # left before the taps found count as fitted
    suspects: list[SuspectMeter] = []  # being examined
    candidates: list[BranchCandidate] | None = None  # being examined; None while taps are being fitted
    wild: bool = False  # some readings had lost weight
    cost: float = 0.0  # when the examination began
    traced: bool = False  # breaks have been looked for, under these assumptions
    bridges: list[Bridge] = []  # being examined
    breaks: list[Doubts] = []  # what each one that was taken as open left in doubt
    cut_off: list[int] = []  # the ids of the buses behind them
    doubts: Doubts = msgspec.field(default_factory=Doubts)  # about any further one


class WlsProgress(msgspec.Struct):
    members: int = 0  # the membership checksum
    warm: bool = False  # the next scan may start from the state in hand
    schedule: Schedule | None = None
    scan: int = BEGINNING
    turn: float = 0.0  # how far measured angles lie from the start
    references: list[int] = []
    regrouped: bool = False  # they were chosen by what is observable
    doubtful: bool = False  # some rows are unusable
    blind: int = 0
    schur: Floats = NO_VALUES
    has_covariance: bool = False
    light: list[int] = []  # branches
    light_weights: Floats = NO_VALUES
    freedom: float = 0.0
    descent: Steps = msgspec.field(default_factory=Steps)
    inquiry: Inquiry = msgspec.field(default_factory=Inquiry)
    set_aside: list[int] = []  # scans that are fitted, and so can be screened as soon as they are begun
    batch_size: int = MAX_BATCH
    batch_done: int = 0
    batch_falls: Floats = NO_VALUES
    batch_moves: Floats = NO_VALUES
