"""What the root does when a snapshot's measurements disagree.

1. Forecasts are discounted while suspects are examined, so that only real meters can convict a real meter.
   Whatever else disagrees is flagged and kept.
2. A branch that explains more than any one meter is tried as open at one end or both, closed or on
   another tap, from a cold start. The correction stands if the cost falls as promised, and no other branch
   does better. The standard errors allow for any that does about as well. Earlier suspects are tested again.
3. Otherwise the worst meters are rejected. A rejection that may blind a bus is tried too. If it does, the
   meters are kept, with sigmas as large as the error that one of them must have.
4. Measured angles that have no majority left are all rejected, and a reference bus takes their place.

Before each of these, `breaks` looks for trips that have cut off part of a feeder.
"""

import math
from itertools import chain

from msgspec.structs import astuple, replace

from node_agent.algorithms.grid.wls import breaks
from node_agent.algorithms.grid.wls.downdate import MAX_METERS, blend_of
from node_agent.algorithms.grid.wls.identification import Examination, Identified, other_openings
from node_agent.algorithms.grid.wls.messages import (
    CLOSE,
    MAX_SUSPECTS,
    Assumptions,
    BranchCorrection,
    Do,
    Doubts,
    Rival,
    Screening,
    SilentPart,
    WlsCommand,
    WlsReply,
)
from node_agent.algorithms.grid.wls.progress import Inquiry, Retrial, Steps, WlsProgress
from node_agent.algorithms.grid.wls.residuals import Residuals
from node_agent.arrays import Floats

EXAMINE = Do.EXAMINE | Do.REFRESH
MAX_FAILED_TRIALS = 12
MAX_BREAKS = 8  # taken as open
# Normalised residuals, squared: an older factorisation can settle a close case, or only a plain one.
SLIGHT, MODERATE = 50, 2500
IGNORED = 300.0  # times its sigma, so that a meter counts for nothing but blinds no bus
SHIFTER_SHARE = 0.9  # of the cost beyond noise, that a shifter must explain where it is tried on no promise
TAP_PASSES = 8
TAP_TOLERANCE = 1e-8


def pursue(progress: WlsProgress, found: Screening, cost: float, done: bool) -> WlsCommand | None:
    """The next step of the inquiry, or None to go on. `done` says that the descent has ended."""
    case = progress.inquiry
    if case.tap_passes and (
        taps := [each.branch for each in case.assumptions.corrections if each.fault == "tap"]
    ):
        case.suspects, case.candidates = [], None
        return WlsCommand(EXAMINE, branches=taps)
    if (trial := case.trial) and (trial.alternatives or trial.by_meter or trial.fits or cost > trial.cost):
        return _compare(progress, trial, cost, found.freedom)
    case.trial = None
    if command := _look_again(progress):
        return command
    if found.may_be_cut and not case.traced:
        case.traced = True
        return WlsCommand(Do.TRACE, idle_sigma=found.idle_sigma)
    if (found.suspects or found.candidates) and not case.satisfied and (done or case.may_examine):
        may_try = len(case.tried) < MAX_FAILED_TRIALS + case.corrected
        case.candidates, case.cost = found.candidates if may_try else [], cost
        case.may_examine, case.satisfied = False, done
        case.suspects = (found.suspects + found.near)[:MAX_SUSPECTS] if found.suspects else []
        case.wild = bool(found.wild)
        refresh = found.forecasts or case.wild or case.downdated or _largest(case) > MODERATE
        return _examine(case, bool(refresh), discounted=bool(found.forecasts))
    if done and 0 < found.good_angles <= found.bad_angles and not case.angles_doubted:
        case.angles_doubted = True
        return _restart(progress, replace(case.assumptions, without_angles=True), Retrial(case.assumptions))
    real = [each for each in found.suspects if not each.is_forecast]
    if done and found.forecasts and real and not case.weighing_meter:
        case.weighing_meter, case.suspects, case.candidates = True, found.suspects, []
        return _examine(case, refresh=True)
    return None


def _look_again(progress: WlsProgress) -> WlsCommand | None:
    """A new correction undoes what was concluded of meters and other branches without it."""
    case, assumptions = progress.inquiry, progress.inquiry.assumptions
    corrected = {each.branch for each in assumptions.corrections if each.fault != "model"}
    if len(corrected) <= case.corrected:
        return None
    case.corrected, case.kept = len(corrected), []
    case.tried = [(branch, fault) for branch, fault in case.tried if branch in corrected]
    blamed = assumptions.rejected or assumptions.doubted
    return _restart(progress, replace(assumptions, rejected=(), doubted=())) if blamed else None


def start_cold(progress: WlsProgress) -> WlsCommand | None:
    """Where the last snapshot's state has led nowhere."""
    return _restart(progress, Assumptions()) if progress.warm and not progress.inquiry.restarted else None


def examine_bridges(progress: WlsProgress, silent: SilentPart) -> WlsCommand:
    order, progress.inquiry.bridges = breaks.candidates(silent)
    spans = [(each.start, each.stop) for each in progress.inquiry.bridges[: breaks.MAX_BRIDGES]]
    return WlsCommand(EXAMINE, order=order, spans=spans) if spans else _resume(progress)


def _locate_break(progress: WlsProgress, test: breaks.BridgeTest) -> WlsCommand:
    case = progress.inquiry
    opened, doubts, behind = test.locate(may_open=len(case.breaks) < MAX_BREAKS)
    if opened is None:
        case.doubts = doubts
        return _resume(progress)
    case.breaks, case.cut_off = [*case.breaks, doubts], case.cut_off + behind
    case.tried.append((opened, "closed"))
    return _restart(progress, _with_correction(case.assumptions, BranchCorrection(opened, "open")))


def doubts_of(case: Inquiry, disputed: bool) -> Doubts | None:
    """Where the breaks leave the readings `disputed`, some buses behind them may be fed another way."""
    refed = Doubts(unknown=case.cut_off if disputed else [])
    parts = zip(*map(astuple, [*case.breaks, case.doubts, refed]), strict=True)
    doubts = Doubts(*(list(dict.fromkeys(chain(*part))) for part in parts))
    return doubts if doubts != Doubts() else None


def _examine(case: Inquiry, refresh: bool, discounted: bool = False) -> WlsCommand:
    return WlsCommand(
        EXAMINE if refresh else Do.EXAMINE,
        assumptions=replace(case.assumptions, discounted=True) if discounted else None,
        channels=[each.channel for each in case.suspects],
        branches=[each.branch for each in case.candidates or []],
    )


def _largest(case: Inquiry) -> float:
    return max((suspect.score for suspect in case.suspects), default=0.0)


def decide(progress: WlsProgress, asked: WlsCommand, total: WlsReply, threshold: float) -> WlsCommand | None:
    """Act on an examination. None if too many measurements disagree to be single faults."""
    assert total.gains is not None
    case, residuals = progress.inquiry, Residuals(-total.gains[0, 1:], -total.gains[1:, 1:])
    if asked.spans:
        return _locate_break(progress, breaks.BridgeTest(asked.order, case.bridges, residuals, threshold))
    if case.weighing_meter:
        return _note_disputed_meter(progress, residuals, total.gains, threshold)
    assert total.statistics is not None
    stale = Do.REFRESH not in asked.do
    examination = Examination(
        residuals, case.suspects, case.candidates or [], total.statistics, threshold, stale
    )
    if case.candidates is None:
        moves, fall = examination.tap_moves()
        fitted = abs(moves).max() < TAP_TOLERANCE or fall < 1e-7 * total.cost
        return _move_taps(progress, {} if fitted else dict(zip(asked.branches, moves.tolist(), strict=True)))
    shifters = [] if case.shifters_tried else examination.shifters()
    found = examination.identify(case.kept, case.tried)
    if shifters and (case.wild or found.may_blind):
        case.shifters_tried = True  # the state may be too far out to tell how much a shift would explain
        worst = case.suspects[0].channel if case.suspects else None
        return _try(progress, shifters, max(threshold**2, SHIFTER_SHARE * (case.cost - total.rows)), worst)
    if stale and _largest(case) > SLIGHT and (found.hypothesis or found.may_blind or found.has_rivals):
        return _examine(case, refresh=True)
    if found.hypothesis:
        corrections = [found.hypothesis.correction, *found.hypothesis.alternatives]
        case.tried += [(correction.branch, correction.fault) for correction in corrections]
        if found.hypothesis.blacked_out:
            return _restart(progress, replace(case.assumptions, doubt_blackouts=True))
        return _try(progress, corrections, found.hypothesis.needed, found.hypothesis.meter)
    blamed = len(case.assumptions.rejected) + len(case.kept) + len(found.bad) * (not found.may_blind)
    if blamed > max(10, total.rows / 8):
        return None
    if found.bad:
        return _reject(progress, found, None if asked.assumptions or case.wild else total.gains, threshold)
    if asked.assumptions is None:
        return _resume(progress)
    command, case.without_forecasts = _note_step(progress)  # and the forecasts count again
    return command


def _note_disputed_meter(
    progress: WlsProgress, residuals: Residuals, gains: Floats, threshold: float
) -> WlsCommand:
    """Forecasts cannot convict a meter. But if it alone explains the dispute, the errors must cover that."""
    if residuals.without(residuals.directions([0])).scores(len(residuals.value)).max() > threshold**2:
        return _resume(progress)
    command, progress.inquiry.without_meter = _note_step(progress)
    command.blend = blend_of(gains, [0])
    return command


def _note_step(progress: WlsProgress) -> tuple[WlsCommand, Rival]:
    """Remember where the examination's step leads, and go on from where it began."""
    command = _resume(progress, progress.inquiry.assumptions)
    command.do, command.retreat, progress.descent.cold = command.do | Do.STEP, 1.0, False
    return command, _remember(progress.inquiry, command)


def check_blindness(progress: WlsProgress, blind: int) -> WlsCommand | None:
    """After the test of observability: undo a rejection that has left more buses undetermined."""
    if progress.inquiry.trial and progress.inquiry.trial.kept and blind > progress.blind:
        return abandon_trial(progress)
    progress.blind = blind
    return None


def abandon_trial(progress: WlsProgress) -> WlsCommand | None:
    case = progress.inquiry
    if case.trial is None:
        return None
    case.kept += case.trial.kept
    return _try_next(progress, case.trial) if case.trial.alternatives else _conclude(progress, case.trial)


def _try(
    progress: WlsProgress, corrections: list[BranchCorrection], fall: float, meter: int | None
) -> WlsCommand:
    """The best stands if the cost falls by so much, unless ignoring the meter does clearly better."""
    case = progress.inquiry
    each = [(one.branch, _with_correction(case.assumptions, one)) for one in corrections]
    trial = Retrial(case.assumptions, case.cost - fall, alternatives=each)
    trial.lines = [one for one in case.candidates or [] if one.closed and one.charged]
    if meter is not None:
        trial.by_meter = replace(case.assumptions, doubted=(*case.assumptions.doubted, (meter, IGNORED)))
    return _try_next(progress, trial)


def _try_next(progress: WlsProgress, trial: Retrial) -> WlsCommand:
    (branch, assumptions), *rest = trial.alternatives
    if_open = trial.if_open if branch == trial.branch else math.inf
    return _restart(progress, assumptions, replace(trial, branch=branch, alternatives=rest, if_open=if_open))


def _with_one_end_open(case: Inquiry, trial: Retrial, cost: float) -> Retrial:
    """Where a line has just been tried as open, its charging may yet decide between it and its rivals."""
    opened = BranchCorrection(trial.branch, "open") in case.assumptions.corrections
    ends = [
        (trial.branch, _with_correction(case.assumptions, correction))
        for each in trial.lines
        if opened and each.branch == trial.branch
        for correction in other_openings(each)
    ]
    return replace(trial, alternatives=ends + trial.alternatives, if_open=cost) if ends else trial


def _compare(progress: WlsProgress, trial: Retrial, cost: float, freedom: float) -> WlsCommand:
    """A branch has been tried. After the last, the best stands, and any that came close is a rival.

    So is a bad meter, which is tried last. If it does clearly better, no branch stands.
    """
    case = progress.inquiry
    trial = replace(trial, fits=[*trial.fits, (cost, Rival(case.remembered, trial.branch))], freedom=freedom)
    if trial.branch < 0 and cost < trial.cost - CLOSE:
        return _restart(progress, replace(case.assumptions, doubted=case.assumptions.doubted[:-1]))
    if trial.branch >= 0 and cost < min(trial.cost, trial.if_open - CLOSE):
        last = [(-1, trial.by_meter)] if trial.by_meter else []
        trial = replace(
            trial, fallback=case.assumptions, cost=cost, alternatives=trial.alternatives + last, by_meter=None
        )
    trial = _with_one_end_open(case, trial, cost)
    command = _try_next(progress, trial) if trial.alternatives else _conclude(progress, trial)
    _remember(case, command)
    return command


def _conclude(progress: WlsProgress, trial: Retrial) -> WlsCommand:
    close = CLOSE + 2 * math.sqrt(max(0, trial.cost - trial.freedom))  # errors still to be found blur costs
    progress.inquiry.rivals += [
        rival for cost, rival in trial.fits if cost != trial.cost and cost < trial.cost + close
    ]
    return _restart(progress, trial.fallback)


def _remember(case: Inquiry, command: WlsCommand) -> Rival:
    command.do, case.remembered = command.do | Do.REMEMBER, case.remembered + 1
    return Rival(case.remembered - 1)


def _with_correction(assumptions: Assumptions, correction: BranchCorrection) -> Assumptions:
    """A correction replaces any earlier one on its branch. Open and closed cancel."""
    others = tuple(each for each in assumptions.corrections if each.branch != correction.branch)
    faults = {each.fault for each in assumptions.corrections if each.branch == correction.branch} | {
        correction.fault
    }
    return replace(assumptions, corrections=others if faults == {"open", "closed"} else (*others, correction))


def _reject(progress: WlsProgress, found: Identified, gains: Floats | None, threshold: float) -> WlsCommand:
    """`gains` are the examination's, if its factorisation can be kept."""
    before = progress.inquiry.assumptions
    after = replace(before, rejected=(*before.rejected, *found.bad))
    if found.unexplained is not None:
        after = _with_correction(after, BranchCorrection(found.unexplained, "model"))
    if found.may_blind:
        doubted = [(channel, found.error / 2) for channel in found.bad if not progress.inquiry.wild]
        fallback = replace(before, doubted=(*before.doubted, *doubted))
        return _restart(progress, after, Retrial(fallback, kept=found.bad))
    probing, command = progress.descent.probing, _go_on(progress, after)
    if gains is None or probing or len(found.bad) > MAX_METERS or after.corrections != before.corrections:
        return command
    channels = [suspect.channel for suspect in progress.inquiry.suspects]
    blend = blend_of(gains, [channels.index(channel) for channel in found.bad])
    progress.inquiry.downdated = found.bad
    progress.descent = Steps(cold=False)
    return WlsCommand(
        Do.STEP, threshold=threshold if progress.has_covariance else None, assumptions=after, blend=blend
    )


def _move_taps(progress: WlsProgress, moves: dict[int, float]) -> WlsCommand:
    case = progress.inquiry
    if not moves:
        case.tap_passes = 0
        return _resume(progress)
    case.tap_passes -= 1
    corrections = [
        replace(each, ratio=each.ratio * math.exp(moves.get(each.branch, 0)))
        for each in case.assumptions.corrections
    ]
    case.assumptions = replace(case.assumptions, corrections=tuple(corrections))
    return _resume(progress, case.assumptions)


def _resume(progress: WlsProgress, assumptions: Assumptions | None = None) -> WlsCommand:
    """Descend from the state in hand."""
    probe = Do.PROBE if progress.descent.probing else Do.NOTHING
    progress.descent = Steps(cold=assumptions is not None)
    return WlsCommand(probe | Do.REFRESH if assumptions else probe, assumptions=assumptions)


def _assume(progress: WlsProgress, assumptions: Assumptions) -> None:
    case = progress.inquiry
    case.assumptions, case.may_examine, case.satisfied, case.tap_passes = assumptions, True, False, TAP_PASSES
    case.traced, case.doubts, case.weighing_meter, case.without_meter = False, Doubts(), False, None


def _go_on(progress: WlsProgress, assumptions: Assumptions) -> WlsCommand:
    _assume(progress, assumptions)
    return _resume(progress, assumptions)


def _restart(progress: WlsProgress, assumptions: Assumptions, trial: Retrial | None = None) -> WlsCommand:
    _assume(progress, assumptions)
    progress.inquiry.trial, progress.inquiry.restarted = trial, True
    return WlsCommand(Do.ISLANDS, assumptions=assumptions)
