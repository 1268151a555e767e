"""The root's decisions in exact least squares: from the whole grid's answer, the next question.

A cold start surveys what is observable, takes one rough step, and then Gauss–Newton steps, each with a new
factorisation. Near the answer, and in later snapshots, the factorisation is kept for as long as each step
still gains a digit or so; the gradient is always exact, so the answer is too. Screening for bad data rides
on the last steps.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from node_agent.algorithms.grid.maths.waves import (
    MAX_SUSPECTS,
    OUTCOMES,
    Answer,
    Do,
    Question,
    symmetric,
    triangle,
)
from node_agent.arrays import Floats, Plain

SURVEY = Do.SURVEY | Do.PROBE
COLD = Do.BEGIN | Do.FLAT | SURVEY
MAX_STEPS = 60  # between one rejection and the next
MAX_RETREATS = 10  # in a row
SLOW = 0.03  # a promised fall in cost above this share of the last one calls for a new factorisation


@dataclass(frozen=True)
class Steering:
    """`progress` is the root's own memory, changed in place."""

    snapshots: int
    reject: bool
    false_alarms: float
    tolerance: float

    def next_question(self, progress: Plain, asked: Question, total: Answer) -> Question:
        """Buses whose ties lead to absent areas are still open at the root. It eliminates them here."""
        if total.factored:
            progress.update(schur=symmetric(total.schur), spread=False)
        schur, columns = progress["schur"], math.isqrt(total.gains.size)
        sides = total.sides.reshape(len(schur), columns)
        step: Floats = sides
        total.gains = total.gains.reshape(columns, columns)
        if len(schur):
            step = np.linalg.solve(schur, sides).astype(float)
            total.gains = total.gains + sides.T @ step
        question = self._choose(progress, asked, total)
        if question.do & Do.SPREAD:
            question.covariance = triangle(np.linalg.inv(schur))
        if question.do & Do.STEP:
            question.step = step
        return question

    def _choose(self, progress: Plain, asked: Question, total: Answer) -> Question:
        if asked.do & Do.BEGIN:
            if total.earliest != total.latest:
                return Question(COLD, total.earliest)
            if question := self._begin(progress, asked.do, total):
                return question
        if asked.do & Do.ROUGH and total.unusable:
            progress["doubtful"] = True
            return Question(SURVEY)
        if asked.do & Do.SURVEY:
            return self._survey(progress, asked.do, total)
        if not math.isfinite(total.cost + total.gains.sum()):
            return self._finish(progress, "diverged")
        if asked.do & Do.EXAMINE:
            return self._reject(progress, asked, total)
        if asked.do & Do.ROUGH:
            _start_descent(progress, cold=True)
            return Question(Do.STEP | Do.PROBE)
        worse = total.cost > progress["cost"] * 1.001 + 1e-6
        progress.update(steps=progress["steps"] + 1, retreats=progress["retreats"] + 1 if worse else 0)
        if progress["steps"] > MAX_STEPS or progress["retreats"] > MAX_RETREATS:
            return self._finish(progress, "stalled")
        if worse:
            return Question(Do.RETREAT | Do.REFRESH | asked.do & Do.PROBE)
        return self._descend(progress, asked.do, total)

    def _begin(self, progress: Plain, do: int, total: Answer) -> Question | None:
        """What a new snapshot needs before it can go on from the state in hand, if anything."""
        changed = total.changed or progress.get("blinded")
        progress.update(
            snapshot=total.earliest, rejected=0, blinded=False, turn=math.atan2(total.north, total.east)
        )
        progress["doubtful"] = False
        _start_descent(progress, cold=False)
        if do & Do.SURVEY:
            return None
        if changed:
            return Question(SURVEY)
        return Question(0, turn=progress.pop("turn")) if abs(progress["turn"]) > 0.01 else None

    def _survey(self, progress: Plain, do: int, total: Answer) -> Question:
        """Drop the rows that involve an undetermined flow, and look again, until there are none.

        Mostly there are none at all, so the first look shares its wave with the rough step.
        """
        progress["steps"] = progress["steps"] + 1 if do & Do.STEP else 0
        if not progress["doubtful"] or (do & Do.STEP and not total.unusable):
            last_look = 0 if progress["doubtful"] else Do.STEP
            return Question(last_look | Do.ROUGH | Do.PROBE, turn=progress.pop("turn", 0.0))
        settled = do & Do.STEP and (abs(total.gains[1, 1]) < 1e-8 or progress["steps"] > 10)
        return Question(SURVEY | (Do.DROP if settled else Do.STEP))

    def _descend(self, progress: Plain, do: int, total: Answer) -> Question:
        fall, late = abs(float(total.gains[0, 0])), progress["steps"] >= MAX_STEPS // 2
        progress.update(
            cost=total.cost,
            falls=[*progress["falls"][-2:], fall],
            moves=[*progress["moves"][-1:], total.moved],
        )
        if len(total.suspects) and (late or fall < 0.01 * total.evidence[0] ** 2 / total.evidence[1]):
            progress.update(probing=do & Do.PROBE, residual=total.evidence[::2].copy())
            return Question(Do.EXAMINE, channels=total.suspects)
        probing = Do.PROBE if do & Do.PROBE and abs(total.gains[1, 1]) > 1e-6 else 0
        done = self._is_done(progress["falls"], progress["moves"], total.rows)
        if done and not probing and (do & Do.SCREEN or not self.reject):
            return self._finish(progress, "converged")
        near, step = fall < max(1, 0.01 * total.cost), Do.STEP | probing
        slow = not done and len(progress["falls"]) > 1 and fall > SLOW * progress["falls"][-2]
        if slow or (progress["cold"] and not near):
            step |= Do.REFRESH
        if self.reject and (near or late):
            threshold = threshold_of(total.rows, self.false_alarms)
            return Question(step | Do.SCREEN | _spread(progress), threshold=threshold)
        return Question(step)

    def _is_done(self, falls: list[float], moves: list[float], rows: int) -> bool:
        """Whether the step in hand is the last that matters.

        `falls` end with what this step promises, and `moves` with the length of the one before. What will be
        left is within the tolerance, or is too small a part of any standard error to be told from rounding.
        """
        rate = min(1, falls[-1] / falls[-2]) if len(falls) > 1 and falls[-2] else 1  # of squared lengths
        if falls[-1] * max(rate, 1e-4) < 1e-11 + 1e-14 * rows:
            return True
        rate = max(rate, (moves[-1] / moves[0]) ** 2) if len(falls) > 2 and moves[0] else 1
        return rate < SLOW and moves[-1] * rate < self.tolerance

    def _reject(self, progress: Plain, asked: Question, total: Answer) -> Question:
        residual = progress["residual"] - total.gains[0, 1:]  # as the step in hand would leave them
        covariance = np.eye(len(residual)) - total.gains[1:, 1:]
        bad, blinding = identify(residual, covariance, threshold_of(total.rows, self.false_alarms))
        progress["rejected"] += len(bad)
        if progress["rejected"] > max(10, total.rows / 8):
            return self._finish(progress, "failed")
        _start_descent(progress, cold=True)
        progress.update(blinded=progress["blinded"] or blinding, turn=0.0)
        again = SURVEY if blinding else progress["probing"]
        return Question(Do.REJECT | again, channels=asked.channels[bad])

    def _finish(self, progress: Plain, outcome: str) -> Question:
        following, sound = progress["snapshot"] + 1, outcome == "converged"
        then = Do.REST if following == self.snapshots else Do.BEGIN if sound else COLD
        do = Do.PUBLISH | _spread(progress) | Do.STEP * sound | then
        return Question(do, following, OUTCOMES.index(outcome))


def threshold_of(rows: int, false_alarms: float) -> float:
    """The normalised residual that a clean snapshot's largest exceeds with at most this probability."""
    return -NormalDist().inv_cdf(false_alarms / (2 * max(rows, 1)))


def identify(residual: Floats, covariance: Floats, threshold: float) -> tuple[list[int], bool]:
    """Take out the largest normalised residual, update the others as a new fit would, and repeat.

    Suspects that mostly check each other, and score alike, cannot be told apart. They all go, since keeping
    the wrong one would leave an error that nothing could show; the second result says that this happened.
    """
    bad: list[int] = []
    blinding, floor = False, threshold**2
    while True:
        before = covariance.diagonal()
        score = np.where(before > 1e-5, residual**2 / np.maximum(before, 1e-5), 0)
        score[bad] = 0
        worst = int(score.argmax())
        if bad and not score[worst] >= floor:
            return bad, blinding
        if not bad and len(score) == MAX_SUSPECTS:  # below the last suspect, the culprit may be unlisted
            floor = max(floor, score.min())
        floor = max(floor, score[worst] / 100)  # a large error bends the linearisation; look again without it
        share = covariance[worst] / max(before[worst], 1e-5)
        residual, covariance = (
            residual - share * residual[worst],
            covariance - np.outer(share, covariance[worst]),
        )
        alike = (covariance.diagonal() < 0.1 * before) & (score > max(0, 0.99 * score[worst] - 9))
        alike[worst] = True
        bad += np.flatnonzero(alike).tolist()
        blinding |= bool(alike.sum() > 1)


def _start_descent(progress: Plain, cold: bool) -> None:
    progress.update(steps=0, retreats=0, cost=math.inf, falls=[], moves=[], cold=cold)


def _spread(progress: Plain) -> int:
    """Ask for covariances, unless the areas have those of the factorisation in use."""
    known, progress["spread"] = progress["spread"], True
    return 0 if known else Do.SPREAD
