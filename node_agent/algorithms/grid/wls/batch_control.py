"""Gauss–Newton control of many scans at once, on one factorisation. Arrays have an entry for each scan."""

import numpy as np

from node_agent.algorithms.grid.wls.light_branches import may_be_open
from node_agent.algorithms.grid.wls.messages import Do, ScanSummary, WlsCommand, WlsReply
from node_agent.algorithms.grid.wls.progress import WlsProgress
from node_agent.algorithms.grid.wls.replies import COST, MOVED, SUSPECTS
from node_agent.arrays import Floats, Mask
from node_agent.status import Status

MAX_STEPS = 12
SLOW = 0.1  # a promised fall in cost above this share of the last one sends a scan out of the batch


def rounding(rows: int) -> float:
    """A fall in cost that is too small a part of any standard error to be told from rounding."""
    return 1e-11 + 1e-14 * rows


def step_batch(
    progress: WlsProgress, asked: WlsCommand, total: WlsReply, tolerance: float, threshold: float | None
) -> WlsCommand:
    """`threshold` is None where bad data are kept."""
    assert total.gains is not None and total.statistics is not None
    scans, suspect = np.array(asked.scans), total.statistics[SUSPECTS] > 0
    if threshold and total.on_light is not None:
        suspect |= may_be_open(progress.light_weights, total.on_light, threshold).any(axis=0)
    falls, moved = abs(total.gains), np.sqrt(total.statistics[MOVED])
    settled, brisk = _pace(progress, falls, moved, total.rows, tolerance)
    ended = settled & (asked.threshold is not None or not threshold)
    done, going = ended & ~suspect, ~ended & (brisk | settled) & (progress.descent.steps < MAX_STEPS)
    progress.batch_falls, progress.batch_moves = falls[going], moved[going]
    progress.batch_done += int(done.sum())
    if going.any():
        command = WlsCommand(Do.BATCH, scans=scans[going].tolist())
        command.threshold = threshold if progress.descent.steps > 1 else None
    else:
        command = _leave(progress, total, scans[~done].tolist())
    command.do, command.set_aside = command.do | Do.STEP, scans[ended & suspect].tolist()
    progress.set_aside += command.set_aside
    command.summaries = [
        ScanSummary(scan, Status.CONVERGED, cost, progress.freedom, progress.members)
        for scan, cost in zip(scans[done].tolist(), total.statistics[COST, done].tolist(), strict=True)
    ]
    return command


def _pace(
    progress: WlsProgress, falls: Floats, moved: Floats, rows: int, tolerance: float
) -> tuple[Mask, Mask]:
    """The scans for which this step is the last that matters, and those that still converge quickly.

    `moved` is at least the largest change in the step before.
    """
    steps = progress.descent.steps = progress.descent.steps + 1
    rate = falls / (progress.batch_falls + 1e-300) if steps > 1 else np.ones(len(falls))
    settled = falls * rate.clip(1e-4, 1) < rounding(rows)
    if steps > 2:
        rate = np.maximum(rate, (moved / (progress.batch_moves + 1e-300)) ** 2)
        settled |= (rate < SLOW) & (moved * rate < tolerance)
    return settled, (rate < SLOW) | (steps == 1)


def _leave(progress: WlsProgress, total: WlsReply, unfinished: list[int]) -> WlsCommand:
    """Where the areas have had all their scans from the start, there is no need to ask which is next."""
    progress.batch_size, schedule = max(4, 3 * progress.batch_done), total.schedule
    if not schedule or schedule.reached is not None or schedule.members != [progress.members]:
        return WlsCommand(Do.SCHEDULE)
    waiting = unfinished + schedule.waiting
    return WlsCommand(Do.BEGIN, scans=[min(waiting)]) if waiting else WlsCommand(Do.REST)
