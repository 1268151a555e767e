"""Gauss–Newton control: from the whole grid's reply, the root's next command.

A cold start finds the islands, tests observability, takes one rough step, and then Gauss–Newton steps, each
with a new factorisation. Near the answer, and in later snapshots, the factorisation is kept for as long as
each step still gains a digit or so; the gradient is always exact, so the answer is too. Screening for bad
data rides on the last steps, and `inquiry` decides what to do about it. After a clean snapshot, those like it
are stepped together; any that is not clean as well goes back to wait for its own turn.
"""

import math
from dataclasses import dataclass

import numpy as np

from node_agent.algorithms.grid.maths.data import BEGINNING
from node_agent.algorithms.grid.maths.elimination import products
from node_agent.algorithms.grid.wls import downdate, inquiry, light_branches
from node_agent.algorithms.grid.wls.area import COLD
from node_agent.algorithms.grid.wls.identification import threshold_of
from node_agent.algorithms.grid.wls.islands import plan_islands
from node_agent.algorithms.grid.wls.messages import (
    Assumptions,
    BranchCandidate,
    Do,
    ScanOutcome,
    WlsCommand,
    WlsReply,
)
from node_agent.algorithms.grid.wls.progress import Inquiry, Steps, WlsProgress
from node_agent.algorithms.grid.wls.replies import COST, MOVED, SUSPECTS
from node_agent.arrays import NO_VALUES, Floats, Mask
from node_agent.status import Status
from node_agent.triangles import packed, symmetric

OBSERVE = Do.OBSERVE | Do.PROBE
ROUGH = Do.ROUGH | Do.PROBE
MAX_STEPS = 60  # between one change of assumptions and the next
MAX_RETREATS = 10  # in a row
MAX_BATCH_STEPS = 12
SLOW = 0.03  # a promised fall in cost above this share of the last one calls for a new factorisation
SLOW_IN_BATCH = 0.1  # and this sends a scan out of a batch


@dataclass(frozen=True)
class GaussNewtonControl:
    """`progress` is the root's own memory, changed in place."""

    reject: bool
    false_alarms: float
    tolerance: float

    def next_command(self, progress: WlsProgress, asked: WlsCommand, total: WlsReply) -> WlsCommand:
        if total.restart:
            progress.warm = False
            return WlsCommand(Do.SCHEDULE)
        step = _eliminate_the_rest(progress, total, separately=Do.BATCH in asked.do)
        if Do.BEGIN in asked.do and total.schur:  # it was screened with another factorisation's redundancies
            total.screening = None
        if Do.WEIGH in asked.do:
            step = _weigh_light_branches(progress, total, step)
        blend = None
        if asked.channels and Do.EXAMINE not in asked.do:
            assert total.gains is not None and step is not None
            blend, total.gains = downdate.blend_of(np.nan_to_num(total.gains))
            step = step @ blend
        command = self._choose(progress, asked, total)
        if command.do & (Do.REFRESH | Do.ISLANDS | Do.BEGIN | Do.SCHEDULE | Do.REST):
            progress.inquiry.downdated = []
        command.channels = command.channels or progress.inquiry.downdated
        progress.set_aside += command.set_aside
        if Do.BEGIN in command.do and command.scans[0] in progress.set_aside:
            progress.set_aside.remove(command.scans[0])
            command.threshold = None if Do.ISLANDS in command.do else self._threshold(total)
        if (
            command.threshold
            and progress.light
            and (len(progress.light_weights) or not (Do.BATCH in command.do or command.channels))
        ):
            command.branches = progress.light
            if not len(progress.light_weights):
                command.do |= Do.WEIGH
        if Do.COVARIANCE in command.do:
            command.covariance = packed(np.linalg.inv(progress.schur).astype(float))
        if Do.STEP in command.do:
            command.step = step[:, :1] if step is not None and Do.EXAMINE in asked.do else step
            command.blend = blend
        return command

    def _choose(self, progress: WlsProgress, asked: WlsCommand, total: WlsReply) -> WlsCommand:
        do = asked.do
        if total.schedule and Do.BATCH not in do and (command := _begin(progress, do, total)):
            return command
        if Do.ISLANDS in do or Do.REGROUP in do:
            return _place_references(progress, do, total)
        assert total.gains is not None
        if Do.BATCH in do:
            return self._step_batch(progress, asked, total)
        if Do.OBSERVE in do or Do.ROUGH in do:
            return _observe(progress, do, total)
        if not math.isfinite(total.cost + total.gains.sum()):
            return inquiry.abandon_trial(progress) or self._finish(progress, total, Status.DIVERGED)
        if Do.EXAMINE in do:
            decided = inquiry.decide(progress, asked, total, self._threshold(total))
            return decided or self._finish(progress, total, Status.FAILED)
        descent = progress.descent
        worse = total.cost > descent.cost * 1.001 + 1e-6
        descent.steps, descent.retreats = descent.steps + 1, descent.retreats + 1 if worse else 0
        if descent.steps > MAX_STEPS or descent.retreats > MAX_RETREATS:
            return inquiry.abandon_trial(progress) or self._finish(progress, total, Status.STALLED)
        if worse:
            return WlsCommand(Do.REFRESH | do & Do.PROBE, retreat=0.5)
        if Do.STEP in do and (share := _overshoot(descent, total.cost)):
            return WlsCommand(Do.REFRESH | do & Do.PROBE, retreat=share)
        return self._descend(progress, do, total)

    def _threshold(self, total: WlsReply) -> float:
        return threshold_of(total.rows, self.false_alarms)

    def _may_be_open(self, progress: WlsProgress, total: WlsReply) -> Mask:
        """(light branches, scans)."""
        if total.on_light is None or not len(progress.light_weights):
            return np.zeros((0, 1), bool)
        return light_branches.may_be_open(progress.light_weights, total.on_light, self._threshold(total))

    def _descend(self, progress: WlsProgress, do: Do, total: WlsReply) -> WlsCommand:
        assert total.gains is not None
        descent, found, fall = progress.descent, total.screening, abs(float(total.gains[0, 0]))
        descent.cost, descent.falls = total.cost, [*descent.falls[-2:], fall]
        if found:
            named = {each.branch for each in found.candidates}
            found.candidates += [
                BranchCandidate(0.0, branch, closed=True, ratio=0.0, plausible=True)
                for branch, may in zip(progress.light, self._may_be_open(progress, total), strict=False)
                if may[0] and branch not in named
            ]
        descent.moves = [*descent.moves[-1:], total.moved]
        descent.probing = Do.PROBE in do and abs(float(total.gains[1, 1])) > 1e-6
        late = descent.steps >= MAX_STEPS // 2
        done = self._is_done(descent, total.rows) and not descent.probing
        ripe = found and (done or (found.suspects and (late or fall < 0.01 * found.suspects[0].score)))
        if found and ripe and (command := inquiry.pursue(progress, found, total.cost - fall, done)):
            return command
        if done and (found or not self.reject):
            unexplained = any(each.fault == "model" for each in progress.inquiry.assumptions.findings)
            return self._finish(
                progress, total, Status.FAILED if unexplained or (found and found.wild) else Status.CONVERGED
            )
        near = fall < max(1, 0.01 * total.cost) or bool(
            progress.inquiry.downdated and progress.has_covariance
        )
        step = Do.STEP | Do.PROBE if descent.probing else Do.STEP
        slow = not done and len(descent.falls) > 1 and fall > SLOW * descent.falls[-2]
        if slow or (descent.cold and not near):
            step |= Do.REFRESH
        if self.reject and (near or late):
            return WlsCommand(step | _covariance(progress), threshold=self._threshold(total))
        return WlsCommand(step)

    def _is_done(self, descent: Steps, rows: int) -> bool:
        """Whether the step in hand is the last that matters.

        `falls` end with what this step promises, and `moves` with the length of the one before. What will be
        left is within the tolerance, or is too small a part of any standard error to be told from rounding.
        """
        falls, moves = descent.falls, descent.moves
        rate = min(1, falls[-1] / falls[-2]) if len(falls) > 1 and falls[-2] else 1  # of squared lengths
        if falls[-1] * max(rate, 1e-4) < _rounding(rows):
            return True
        rate = max(rate, (moves[-1] / moves[0]) ** 2) if len(falls) > 2 and moves[0] else 1
        return rate < SLOW and moves[-1] * rate < self.tolerance

    def _finish(self, progress: WlsProgress, total: WlsReply, status: Status) -> WlsCommand:
        assert progress.schedule is not None
        schedule, case, sound = progress.schedule, progress.inquiry, status.sound
        progress.freedom = total.screening.freedom if total.screening else 0.0
        disputed = bool(total.screening and total.screening.suspects)
        rivals = case.rivals + ([case.without_forecasts] if disputed and case.without_forecasts else [])
        outcome = ScanOutcome(
            progress.scan, status, total.cost, progress.freedom, progress.members, schedule.late, rivals
        )
        if schedule.members != [progress.members] and schedule.newest > progress.scan:
            schedule.waiting.append(schedule.newest)  # areas have left or joined since its result
        progress.warm = sound and not case.restarted
        following = [scan for scan in schedule.waiting if scan != progress.scan]
        clean = progress.warm and case.assumptions == Assumptions() and not disputed
        if clean and schedule.alike and len(schedule.alike) > 1:
            command = WlsCommand(Do.BATCH, scans=schedule.alike[: progress.batch_size])
            progress.descent, progress.batch_done = Steps(), 0
        else:
            command = _turn_to(progress, following[0]) if following else WlsCommand(Do.REST)
        command.do |= _covariance(progress) | (Do.STEP if sound else Do.NOTHING)
        command.outcomes = [outcome]
        return command

    def _step_batch(self, progress: WlsProgress, asked: WlsCommand, total: WlsReply) -> WlsCommand:
        """As `_descend`, scan by scan. `moved` is at least the largest change in the step before."""
        assert total.gains is not None and total.evidence is not None
        falls, scans, moved = abs(total.gains), np.array(asked.scans), np.sqrt(total.evidence[MOVED])
        steps = progress.descent.steps = progress.descent.steps + 1
        rate = falls / (progress.batch_falls + 1e-300) if steps > 1 else np.ones(len(falls))
        settled = falls * rate.clip(1e-4, 1) < _rounding(total.rows)
        if steps > 2:
            rate = np.maximum(rate, (moved / (progress.batch_moves + 1e-300)) ** 2)
            settled |= (rate < SLOW_IN_BATCH) & (moved * rate < self.tolerance)
        ended = settled & (asked.threshold is not None or not self.reject)
        done = ended & (total.evidence[SUSPECTS] == 0) & ~self._may_be_open(progress, total).any(axis=0)
        going = ~ended & ((rate < SLOW_IN_BATCH) | settled | (steps == 1)) & (steps < MAX_BATCH_STEPS)
        progress.batch_falls, progress.batch_moves = falls[going], moved[going]
        progress.batch_done += int(done.sum())
        command = WlsCommand(
            Do.STEP | (Do.BATCH if going.any() else Do.SCHEDULE), scans=scans[going].tolist()
        )
        command.set_aside = scans[ended & ~done].tolist()
        if not going.any():
            self._leave_batch(progress, command, total, scans[~done].tolist())
        elif self.reject and steps > 1:
            command.threshold = self._threshold(total)
        command.outcomes = [
            ScanOutcome(scan, Status.CONVERGED, cost, progress.freedom, progress.members)
            for scan, cost in zip(scans[done].tolist(), total.evidence[COST, done].tolist(), strict=True)
        ]
        return command

    def _leave_batch(
        self, progress: WlsProgress, command: WlsCommand, total: WlsReply, left: list[int]
    ) -> None:
        """Save the wave that asks which scan is next, if nothing but these scans has been added to that."""
        progress.batch_size = max(4, 3 * progress.batch_done)
        if (
            (schedule := total.schedule)
            and schedule.reached is None
            and schedule.members == [progress.members]
        ):
            waiting = left + schedule.waiting
            command.do, command.scans = (
                (Do.STEP | Do.BEGIN, [min(waiting)]) if waiting else (Do.STEP | Do.REST, [])
            )


def _rounding(rows: int) -> float:
    return 1e-11 + 1e-14 * rows


def _overshoot(descent: Steps, cost: float) -> float:
    """The share of the last step that went past the lowest cost along it, if that is much.

    Where little determines a state, the curvature that Gauss–Newton ignores can make it swing for ever.
    """
    if descent.steps < 4 or not 1e-8 + 1e-11 * cost < descent.falls[-1] < 10:
        return 0.0
    achieved = (descent.cost - cost) / descent.falls[-1]
    return min(0.9, 1 - 1 / (2 - achieved)) if achieved < 0.5 else 0.0


def _eliminate_the_rest(progress: WlsProgress, total: WlsReply, separately: bool) -> Floats | None:
    """Points whose ties lead to absent areas are still open at the root. Returns their step."""
    if total.schur:
        progress.schur, progress.has_covariance = symmetric(total.schur.triangle), False
    if total.rhs is None or total.gains is None or not len(total.rhs):
        return total.rhs
    step = np.linalg.solve(progress.schur, total.rhs).astype(float)
    total.gains = total.gains + products(total.rhs, step, separately)
    return step


def _weigh_light_branches(progress: WlsProgress, total: WlsReply, step: Floats | None) -> Floats:
    """Take their columns off the reply, and return the step without them."""
    assert total.gains is not None and total.evidence is not None and step is not None
    steps = len(total.gains) - len(total.evidence)
    if np.isfinite(total.gains).all():
        progress.light_weights = light_branches.weights_of(-total.gains[steps:, steps:], total.evidence)
    total.gains = total.gains[:steps, :steps]
    return step[:, :steps]


def _covariance(progress: WlsProgress) -> Do:
    """Ask for covariances, unless the areas have those of the factorisation in use."""
    known, progress.has_covariance = progress.has_covariance, True
    return Do.NOTHING if known else Do.COVARIANCE


def _turn_to(progress: WlsProgress, scan: int) -> WlsCommand:
    """Begin a scan, or rest if it has not yet waited long enough for a late area."""
    schedule = progress.schedule
    assert schedule is not None
    if schedule.reached is not None and scan > max(schedule.reached, schedule.due):
        return WlsCommand(Do.REST)
    return WlsCommand(Do.BEGIN if progress.warm else COLD, scans=[scan])


def _begin(progress: WlsProgress, do: Do, total: WlsReply) -> WlsCommand | None:
    """What is needed before the scan in hand can go on from the state in hand, if anything."""
    schedule = progress.schedule = total.schedule
    assert schedule is not None
    if schedule.waiting and schedule.waiting[0] < schedule.oldest:
        return WlsCommand(Do.SCHEDULE, oldest=schedule.oldest)
    if schedule.waiting:
        command = _turn_to(progress, schedule.waiting[0])
    elif schedule.members != [progress.members] and schedule.newest > max(BEGINNING, schedule.oldest - 1):
        command = _turn_to(progress, schedule.newest)  # areas have left or joined since
    else:
        return WlsCommand(Do.REST)
    if Do.REST in command.do or command.scans != schedule.in_hand:
        progress.warm &= Do.BEGIN not in do
        return _turn_to(progress, command.scans[0]) if command.scans else command
    progress.scan, progress.inquiry, progress.descent = command.scans[0], Inquiry(), Steps(cold=False)
    progress.turn = math.atan2(schedule.north, schedule.east)
    if Do.ISLANDS in do:
        return None
    if schedule.changed:
        return WlsCommand(COLD, scans=command.scans)
    return WlsCommand(Do.NOTHING, turn=progress.turn) if abs(progress.turn) > 0.01 else None


def _place_references(progress: WlsProgress, do: Do, total: WlsReply) -> WlsCommand:
    plan = plan_islands(total.pieces, total.branch_ends, progress.inquiry.assumptions)
    progress.regrouped, progress.light = Do.REGROUP in do, [each.branch for each in total.light]
    progress.light_weights = NO_VALUES
    if progress.regrouped and plan.references == progress.references:
        return WlsCommand(ROUGH)
    progress.references, progress.doubtful = plan.references, False
    turn = None if progress.regrouped else progress.turn or None
    return WlsCommand(
        Do.ROUGH if plan.observable and not progress.regrouped else OBSERVE, plan=plan, turn=turn
    )


def _observe(progress: WlsProgress, do: Do, total: WlsReply) -> WlsCommand:
    """Drop the rows that involve an undetermined flow, and look again, until there are none.

    Mostly there are none at all, so the first look shares its wave with the rough step.
    """
    assert total.observability is not None and total.gains is not None
    seen, descent = total.observability, progress.descent
    if Do.ROUGH in do:
        if seen.unusable:
            progress.doubtful = True
            return WlsCommand(OBSERVE)
        if seen.blind and not progress.regrouped:
            return WlsCommand(Do.REGROUP)
        if undone := inquiry.check_blindness(progress, seen.blind):
            return undone
        progress.descent = Steps()
        return WlsCommand(Do.STEP | do & Do.PROBE)
    descent.steps = descent.steps + 1 if Do.STEP in do else 0
    if not progress.doubtful:
        return WlsCommand(Do.STEP | ROUGH)
    settled = Do.STEP in do and (abs(total.gains[1, 1]) < 1e-8 or descent.steps > 10)
    if Do.STEP in do and not seen.unusable:
        return WlsCommand(ROUGH)
    return WlsCommand(OBSERVE | (Do.DROP if settled else Do.STEP))
