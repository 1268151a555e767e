"""What the root does when a snapshot's measurements disagree.

1. Forecasts are discounted while suspects are examined, so that only real meters can convict a real meter.
   Whatever else disagrees is flagged and kept.
2. A branch that explains more than any one meter is tried as open, closed or on another tap, from a cold
   start. The correction stands if the cost falls as promised, and no other branch does better. The standard
   errors allow for any that does about as well.
3. Otherwise the worst meters are rejected. A rejection that may blind a bus is tried too. If it does, the
   meters are kept, with sigmas as large as the error that one of them must have.
4. Measured angles that have no majority left are all rejected, and a reference bus takes their place.
"""

import math

from msgspec.structs import replace

from node_agent.algorithms.grid.wls.downdate import MAX_METERS, blend_of
from node_agent.algorithms.grid.wls.identification import CLOSE, Examination, Identified
from node_agent.algorithms.grid.wls.messages import (
    Assumptions,
    BranchCorrection,
    Do,
    Rival,
    Screening,
    WlsCommand,
    WlsReply,
)
from node_agent.algorithms.grid.wls.progress import Inquiry, Retrial, Steps, WlsProgress
from node_agent.algorithms.grid.wls.residuals import Residuals
from node_agent.arrays import Floats

EXAMINE = Do.EXAMINE | Do.REFRESH
MAX_FAILED_TRIALS = 12
# Normalised residuals, squared: an older factorisation can settle a close case, or only a plain one.
SLIGHT, MODERATE = 50, 2500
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
    if (trial := case.trial) and (trial.alternatives or trial.fits or cost > trial.cost):
        return _compare(progress, trial, cost, found.freedom)
    case.trial = None
    if (found.suspects or found.candidates) and not case.satisfied and (done or case.may_examine):
        may_try = len(case.tried) < MAX_FAILED_TRIALS + len(case.assumptions.corrections)
        case.candidates, case.cost = found.candidates if may_try else [], cost
        case.may_examine, case.satisfied = False, done
        case.suspects, case.wild = found.suspects, bool(found.wild)
        refresh = found.forecasts or case.wild or case.downdated or _largest(case) > MODERATE
        return _examine(case, bool(refresh), discounted=bool(found.forecasts))
    if done and 0 < found.good_angles <= found.bad_angles and not case.angles_doubted:
        case.angles_doubted = True
        return _restart(progress, replace(case.assumptions, without_angles=True), Retrial(case.assumptions))
    return None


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
    assert total.gains is not None and total.statistics is not None
    case, residuals = progress.inquiry, Residuals(-total.gains[0, 1:], -total.gains[1:, 1:])
    stale = Do.REFRESH not in asked.do
    examination = Examination(
        residuals, case.suspects, case.candidates or [], total.statistics, threshold, stale
    )
    if case.candidates is None:
        moves, fall = examination.tap_moves()
        fitted = abs(moves).max() < TAP_TOLERANCE or fall < 1e-7 * total.cost
        return _move_taps(progress, {} if fitted else dict(zip(asked.branches, moves.tolist(), strict=True)))
    found = examination.identify(case.kept, case.tried)
    if stale and _largest(case) > SLIGHT and (found.hypothesis or found.may_blind or found.has_rivals):
        return _examine(case, refresh=True)
    if found.hypothesis:
        corrections = [found.hypothesis.correction, *found.hypothesis.alternatives]
        case.tried += [(correction.branch, correction.fault) for correction in corrections]
        if found.hypothesis.blacked_out:
            return _restart(progress, replace(case.assumptions, doubt_blackouts=True))
        each = [(one.branch, _with_correction(case.assumptions, one)) for one in corrections]
        trial = Retrial(case.assumptions, case.cost - found.hypothesis.needed, alternatives=each)
        command = _try_next(progress, trial)
        if (meter := found.hypothesis.meter) is not None and case.trial:  # note the step without that meter
            command.do, command.blend = command.do | Do.STEP, blend_of(total.gains, [meter])
            case.trial.fits = [
                (case.cost - float(residuals.scores(meter + 1)[meter]), _remember(case, command))
            ]
        return command
    if len(case.assumptions.rejected) + len(found.bad) > max(10, total.rows / 8) and not found.may_blind:
        return None
    if found.bad:
        return _reject(progress, found, None if asked.assumptions or case.wild else total.gains, threshold)
    if asked.assumptions is None:
        return _resume(progress)
    command = _resume(progress, case.assumptions)  # the forecasts count again, but note the step without them
    command.do, command.retreat, progress.descent.cold = command.do | Do.STEP, 1.0, False
    case.without_forecasts = _remember(case, command)
    return command


def check_blindness(progress: WlsProgress, blind: int) -> WlsCommand | None:
    """After the test of observability: undo a rejection that has left more buses undetermined."""
    if progress.inquiry.trial and progress.inquiry.trial.branch < 0 and blind > progress.blind:
        return abandon_trial(progress)
    progress.blind = blind
    return None


def abandon_trial(progress: WlsProgress) -> WlsCommand | None:
    case = progress.inquiry
    if case.trial is None:
        return None
    case.kept += case.trial.kept
    return (
        _try_next(progress, case.trial)
        if case.trial.alternatives
        else _restart(progress, case.trial.fallback)
    )


def _try_next(progress: WlsProgress, trial: Retrial) -> WlsCommand:
    (branch, assumptions), *rest = trial.alternatives
    return _restart(progress, assumptions, replace(trial, branch=branch, alternatives=rest))


def _compare(progress: WlsProgress, trial: Retrial, cost: float, freedom: float) -> WlsCommand:
    """A branch has been tried. After the last, the best stands, and any that came close is a rival."""
    case = progress.inquiry
    trial = replace(trial, fits=[*trial.fits, (cost, Rival(case.remembered, trial.branch))])
    if cost < trial.cost:
        trial = replace(trial, fallback=case.assumptions, cost=cost)
    command = _try_next(progress, trial) if trial.alternatives else _restart(progress, trial.fallback)
    _remember(case, command)
    if not trial.alternatives:
        close = CLOSE + 2 * math.sqrt(max(0, trial.cost - freedom))  # errors still to be found blur the costs
        case.rivals += [
            rival for each, rival in trial.fits if each != trial.cost and each < trial.cost + close
        ]
    return command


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


def _go_on(progress: WlsProgress, assumptions: Assumptions) -> WlsCommand:
    _assume(progress, assumptions)
    return _resume(progress, assumptions)


def _restart(progress: WlsProgress, assumptions: Assumptions, trial: Retrial | None = None) -> WlsCommand:
    _assume(progress, assumptions)
    progress.inquiry.trial, progress.inquiry.restarted = trial, True
    return WlsCommand(Do.ISLANDS, assumptions=assumptions)
