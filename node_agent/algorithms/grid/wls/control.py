"""Gauss–Newton control: from the whole grid's reply, the root's next command.

A cold start finds the islands, tests observability, takes one rough step, and then Gauss–Newton steps, each
with a new factorisation. Near the answer, and in later snapshots, the factorisation is kept for as long as
each step still gains a digit or so; the gradient is always exact, so the answer is too. Screening for bad
data rides on the last steps, and `inquiry` decides what to do about it. After a clean snapshot, those like it
are stepped together; any that is not clean as well goes back to wait for its own turn.
"""

import math
from dataclasses import dataclass
from itertools import compress

import numpy as np

from node_agent.algorithms.grid.maths.elimination import products
from node_agent.algorithms.grid.wls import downdate, inquiry, light_branches, starting
from node_agent.algorithms.grid.wls.batch_control import rounding, step_batch
from node_agent.algorithms.grid.wls.identification import threshold_of
from node_agent.algorithms.grid.wls.messages import (
    Assumptions,
    BranchCandidate,
    Do,
    ScanSummary,
    Screening,
    WlsCommand,
    WlsReply,
)
from node_agent.algorithms.grid.wls.progress import Steps, WlsProgress
from node_agent.algorithms.grid.wls.replies import with_all_columns
from node_agent.arrays import Floats
from node_agent.status import Status
from node_agent.triangles import packed, symmetric

MAX_STEPS = 60  # between one change of assumptions and the next
MAX_RETREATS = 10  # in a row
MAX_RISES = 6
MISFIT = 4.0  # times the cost that noise explains
SLOW = 0.03  # a promised fall in cost above this share of the last one calls for a new factorisation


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
        total = with_all_columns(total)
        step = _eliminate_the_rest(progress, total, separately=Do.BATCH in asked.do)
        if Do.BEGIN in asked.do and total.schur:  # it was screened with another factorisation's redundancies
            total.screening = None
        blend = _blend(progress, asked, total)
        command = self._choose(progress, asked, total)
        self._add_checks(progress, command, total)
        if Do.COVARIANCE in command.do:
            command.covariance = packed(np.linalg.inv(progress.schur).astype(float))
        if Do.STEP in command.do and step is not None:
            command.blend = blend if command.blend is None else command.blend
            command.step = step[:, : total.steps] if command.blend is None else step @ command.blend
        return command

    def _add_checks(self, progress: WlsProgress, command: WlsCommand, total: WlsReply) -> None:
        """What rides on any wave: the rejected meters' columns, screening, and the test of light branches."""
        if command.do & (Do.REFRESH | Do.ISLANDS | Do.BEGIN | Do.SCHEDULE | Do.REST):
            progress.inquiry.downdated = []
        command.channels = command.channels or progress.inquiry.downdated
        if Do.BEGIN in command.do and command.scans[0] in progress.set_aside:
            progress.set_aside.remove(command.scans[0])
            command.threshold = None if Do.ISLANDS in command.do else self._threshold(total)
        if command.threshold and len(progress.light_weights):
            command.branches = progress.light
        elif command.threshold and progress.light and not (Do.BATCH in command.do or command.channels):
            command.do, command.branches = command.do | Do.WEIGH, progress.light

    def _choose(self, progress: WlsProgress, asked: WlsCommand, total: WlsReply) -> WlsCommand:
        do = asked.do
        if total.schedule and Do.BATCH not in do and (command := starting.begin(progress, do, total)):
            return command
        if Do.ISLANDS in do or Do.REGROUP in do:
            return starting.place_references(progress, do, total)
        if total.silent:
            return inquiry.examine_bridges(progress, total.silent)
        assert total.gains is not None
        if Do.BATCH in do:
            return step_batch(
                progress, asked, total, self.tolerance, self._threshold(total) if self.reject else None
            )
        if Do.OBSERVE in do or Do.ROUGH in do:
            return starting.observe(progress, do, total)
        if not math.isfinite(total.cost + total.gains.sum()):
            return self._give_up(progress, total, Status.DIVERGED)
        if Do.EXAMINE in do:
            decided = inquiry.decide(progress, asked, total, self._threshold(total))
            return decided or self._finish(progress, total, Status.FAILED)
        descent = progress.descent
        if not total.schur and total.gains[0, 0] > 1.5 * total.cost + 1 and not asked.channels:
            return WlsCommand(Do.REFRESH | do & Do.PROBE)  # no fall can be so great, so the step is unsound
        worse = total.cost > descent.cost * 1.001 + 1e-6
        # Zero injections bend the valley so sharply that a good step climbs its side. The next comes down.
        passing = worse and descent.rises < MAX_RISES and total.cost - total.gains[0, 0] < descent.cost
        worse, descent.rises = worse and not passing, descent.rises + bool(passing)
        descent.steps, descent.retreats = descent.steps + 1, descent.retreats + 1 if worse else 0
        if descent.steps > MAX_STEPS or descent.retreats > MAX_RETREATS:
            return self._give_up(progress, total, Status.STALLED)
        if worse:
            return WlsCommand(Do.REFRESH | do & Do.PROBE, retreat=0.5)
        if Do.STEP in do and not passing and (share := _overshoot(descent, total.cost)):
            return WlsCommand(Do.REFRESH | do & Do.PROBE, retreat=share)
        return self._descend(progress, do, total)

    def _give_up(self, progress: WlsProgress, total: WlsReply, status: Status) -> WlsCommand:
        retry = inquiry.abandon_trial(progress) or inquiry.start_cold(progress)
        return retry or self._finish(progress, total, status)

    def _threshold(self, total: WlsReply) -> float:
        return threshold_of(total.rows, self.false_alarms)

    def _descend(self, progress: WlsProgress, do: Do, total: WlsReply) -> WlsCommand:
        assert total.gains is not None
        descent, found, fall = progress.descent, total.screening, abs(float(total.gains[0, 0]))
        descent.cost, descent.falls = total.cost, [*descent.falls[-2:], fall]
        if found and total.on_light is not None:
            may = light_branches.may_be_open(progress.light_weights, total.on_light, self._threshold(total))
            named = {each.branch for each in found.candidates}
            found.candidates += [
                BranchCandidate(0.0, branch, closed=True, ratio=0.0, plausible=True)
                for branch in compress(progress.light, may[:, 0])
                if branch not in named
            ]
        descent.moves = [*descent.moves[-1:], total.moved]
        descent.probing = Do.PROBE in do and abs(float(total.gains[1, 1])) > 1e-6
        late = descent.steps >= MAX_STEPS // 2
        done = self._is_done(descent, total.rows) and not descent.probing
        ripe = found and (done or (found.suspects and (late or fall < 0.01 * found.suspects[0].score)))
        if found and ripe and (command := inquiry.pursue(progress, found, total.cost - fall, done)):
            return command
        if done and (found or not self.reject):
            failed = found and _is_unexplained(progress, found, total.cost)
            return self._finish(progress, total, Status.FAILED if failed else Status.CONVERGED)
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
        if falls[-1] * max(rate, 1e-4) < rounding(rows):
            return True
        rate = max(rate, (moves[-1] / moves[0]) ** 2) if len(falls) > 2 and moves[0] else 1
        return rate < SLOW and moves[-1] * rate < self.tolerance

    def _finish(self, progress: WlsProgress, total: WlsReply, status: Status) -> WlsCommand:
        assert progress.schedule is not None
        schedule, case, sound = progress.schedule, progress.inquiry, status.sound
        progress.freedom = total.screening.freedom if total.screening else 0.0
        disputed = bool(total.screening and total.screening.suspects)
        rivals = case.rivals + [
            each for each in (case.without_forecasts, case.without_meter) if each and disputed
        ]
        summary = ScanSummary(
            progress.scan, status, total.cost, progress.freedom, progress.members, schedule.late, rivals
        )
        summary.doubts = inquiry.doubts_of(case, disputed)
        if schedule.members != [progress.members] and schedule.newest > progress.scan:
            schedule.waiting.append(schedule.newest)  # areas have left or joined since its result
        progress.warm = sound and not case.restarted
        following = [scan for scan in schedule.waiting if scan != progress.scan]
        clean = progress.warm and case.assumptions == Assumptions() and not (disputed or summary.doubts)
        if clean and schedule.alike and len(schedule.alike) > 1:
            command = WlsCommand(Do.BATCH, scans=schedule.alike[: progress.batch_size])
            progress.descent, progress.batch_done = Steps(), 0
        else:
            command = starting.turn_to(progress, following[0]) if following else WlsCommand(Do.REST)
        command.do |= _covariance(progress) | (Do.STEP if sound else Do.NOTHING)
        command.summaries = [summary]
        return command


def _is_unexplained(progress: WlsProgress, found: Screening, cost: float) -> bool:
    """Whether real meters that had to be kept still contradict the estimate. Forecasts may."""
    if found.wild or any(each.fault == "model" for each in progress.inquiry.assumptions.corrections):
        return True
    return bool(found.suspects) and not found.forecasts and cost > MISFIT * (found.freedom + 10)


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


def _blend(progress: WlsProgress, asked: WlsCommand, total: WlsReply) -> Floats | None:
    """Take in the columns that rode beside the step's, and leave only the gains of the step itself."""
    if total.gains is None or not total.tested or Do.EXAMINE in asked.do:
        return None
    gains, steps, blend = np.nan_to_num(total.gains), total.steps, None
    if Do.WEIGH in asked.do:
        lengths = np.zeros(total.tested) if total.statistics is None else total.statistics
        progress.light_weights = light_branches.weights_of(-gains[steps:, steps:], lengths)
        total.gains = total.gains[:steps, :steps]
    else:
        blend = downdate.blend_of(gains, list(range(total.tested)))
        total.gains = total.gains[:1] @ blend[:, :1]
    return blend


def _covariance(progress: WlsProgress) -> Do:
    """Ask for covariances, unless the areas have those of the factorisation in use."""
    known, progress.has_covariance = progress.has_covariance, True
    return Do.NOTHING if known else Do.COVARIANCE
