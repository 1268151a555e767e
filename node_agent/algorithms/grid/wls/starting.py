"""How the root starts a snapshot: which scan is next, the islands and their references, and observability."""

import math

from node_agent.algorithms.grid.maths.data import BEGINNING
from node_agent.algorithms.grid.wls import inquiry
from node_agent.algorithms.grid.wls.islands import plan_islands
from node_agent.algorithms.grid.wls.messages import COLD, Do, WlsCommand, WlsReply
from node_agent.algorithms.grid.wls.progress import Inquiry, Steps, WlsProgress
from node_agent.arrays import NO_VALUES

OBSERVE = Do.OBSERVE | Do.PROBE
ROUGH = Do.ROUGH | Do.PROBE


def turn_to(progress: WlsProgress, scan: int) -> WlsCommand:
    """Begin a scan, or rest if it has not yet waited long enough for a late area."""
    schedule = progress.schedule
    assert schedule is not None
    if schedule.reached is not None and scan > max(schedule.reached, schedule.due):
        return WlsCommand(Do.REST)
    return WlsCommand(Do.BEGIN if progress.warm else COLD, scans=[scan])


def begin(progress: WlsProgress, do: Do, total: WlsReply) -> WlsCommand | None:
    """What is needed before the scan in hand can go on from the state in hand, if anything."""
    schedule = progress.schedule = total.schedule
    assert schedule is not None
    if schedule.waiting and schedule.waiting[0] < schedule.oldest:
        return WlsCommand(Do.SCHEDULE, oldest=schedule.oldest)
    if schedule.waiting:
        command = turn_to(progress, schedule.waiting[0])
    elif schedule.members != [progress.members] and schedule.newest > max(BEGINNING, schedule.oldest - 1):
        command = turn_to(progress, schedule.newest)  # areas have left or joined since
    else:
        return WlsCommand(Do.REST)
    if Do.REST in command.do or command.scans != schedule.in_hand:
        progress.warm &= Do.BEGIN not in do
        return turn_to(progress, command.scans[0]) if command.scans else command
    progress.scan, progress.inquiry, progress.descent = command.scans[0], Inquiry(), Steps(cold=False)
    progress.turn = math.atan2(schedule.north, schedule.east)
    if Do.ISLANDS in do:
        return None
    if schedule.changed:
        return WlsCommand(COLD, scans=command.scans)
    return WlsCommand(Do.NOTHING, turn=progress.turn) if abs(progress.turn) > 0.01 else None


def place_references(progress: WlsProgress, do: Do, total: WlsReply) -> WlsCommand:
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


def observe(progress: WlsProgress, do: Do, total: WlsReply) -> WlsCommand:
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
