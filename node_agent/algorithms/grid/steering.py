"""The root's decisions in exact least squares: from the whole grid's answer, the next question.

A cold start takes one rough step and then Gauss–Newton steps, each with a new factorisation. Near the answer,
and in later snapshots, the factorisation is kept for as long as each step still gains a digit or so; the
gradient is always exact, so the answer is too. Screening for bad data rides on the last steps.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from node_agent.algorithms.grid.waves import MAX_SUSPECTS, OUTCOMES, Answer, Do, Question, symmetric, triangle
from node_agent.arrays import Floats, Plain

COLD = Do.BEGIN | Do.FLAT | Do.ROUGH | Do.PROBE
MAX_STEPS = 60  # between one rejection and the next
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
            progress["schur"] = total.schur
        schur, columns = symmetric(progress["schur"]), math.isqrt(total.gains.size)
        sides = total.sides.reshape(len(schur), columns)
        step = np.linalg.solve(schur, sides)
        total = replace(total, gains=total.gains.reshape(columns, columns) + sides.T @ step)
        question = self._choose(progress, asked, total)
        if question.do & Do.SPREAD:
            question = replace(question, covariance=triangle(np.linalg.inv(schur)))
        return replace(question, step=step) if question.do & Do.STEP else question

    def _choose(self, progress: Plain, asked: Question, total: Answer) -> Question:
        do = Do(asked.do)
        if Do.BEGIN in do:
            if total.earliest != total.latest:
                return Question(COLD, total.earliest)
            progress.update(snapshot=total.earliest, rejected=0, spread=progress.get("spread", False))
            _start_descent(progress, cold=False)
            turn = float(np.arctan2(total.pointer[1], total.pointer[0]))
            if abs(turn) > 1 or (total.changed and Do.ROUGH not in do):
                return Question(Do.ROUGH | Do.PROBE, turn=turn)
        progress["spread"] &= not total.factored
        if not np.isfinite(total.cost + total.gains.sum()):
            return self._finish(progress, "diverged", Do(0))
        if Do.EXAMINE in do:
            return self._reject(progress, asked, total)
        if Do.ROUGH in do:
            _start_descent(progress, cold=True)
            return Question(Do.STEP | Do.PROBE)
        return self._descend(progress, do, total)

    def _descend(self, progress: Plain, do: Do, total: Answer) -> Question:
        progress["steps"] += 1
        fall, probing = abs(total.gains[0, 0]), do & Do.PROBE
        if progress["steps"] > MAX_STEPS:
            return self._finish(progress, "stalled", Do(0))
        if total.cost > progress["cost"] * 1.001 + 1e-6:
            return Question(Do.RETREAT | Do.REFRESH | probing)
        rate = fall / progress["fall"] if progress["fall"] else 1.0
        slow = progress["fall"] > 0 and rate > SLOW
        progress.update(cost=total.cost, fall=fall)
        if probing and abs(total.gains[1, 1]) < 1e-6:
            probing = Do(0)
        if len(total.suspects):
            residual, redundancy = total.evidence.flat[:2]
            if fall < 0.01 * residual**2 / redundancy or progress["steps"] > MAX_STEPS // 2:
                progress.update(probing=int(do & Do.PROBE), residual=total.evidence.reshape(-1, 2)[:, 0])
                return Question(Do.EXAMINE, channels=total.suspects)
        # What will be left after this step, against what was asked for and what rounding allows.
        done = fall * np.clip(rate, 1e-4, 1) < self.tolerance**2 + 1e-14 * total.rows
        if done and not probing and (Do.SCREEN in do or not self.reject):
            return self._finish(progress, "converged", Do.STEP)
        near = fall < max(1, 0.01 * total.cost)
        step = Do.STEP | probing
        if (slow and not done) or (progress["cold"] and not near):
            step |= Do.REFRESH
        if self.reject and (near or progress["steps"] >= MAX_STEPS // 2):
            return Question(
                step | Do.SCREEN | _spread(progress), threshold=threshold_of(total.rows, self.false_alarms)
            )
        return Question(step)

    def _reject(self, progress: Plain, asked: Question, total: Answer) -> Question:
        gains = total.gains
        residual = progress["residual"] - gains[0, 1:]
        bad, blinding = identify(
            residual, np.eye(len(residual)) - gains[1:, 1:], threshold_of(total.rows, self.false_alarms)
        )
        progress["rejected"] += len(bad)
        if progress["rejected"] > max(10, total.rows / 8):
            return self._finish(progress, "failed", Do(0))
        _start_descent(progress, cold=True)
        again = Do.ROUGH | Do.PROBE if blinding else Do(progress["probing"])
        return Question(Do.REJECT | again, channels=asked.channels[bad])

    def _finish(self, progress: Plain, outcome: str, last: Do) -> Question:
        following = progress["snapshot"] + 1
        done = Question(last | Do.PUBLISH, following, OUTCOMES.index(outcome))
        if outcome == "converged":
            done = replace(done, do=done.do | _spread(progress))
        then = Do.REST if following == self.snapshots else Do.BEGIN if outcome == "converged" else COLD
        return replace(done, do=done.do | then)


def threshold_of(rows: int, false_alarms: float) -> float:
    """The normalised residual that a clean snapshot's largest exceeds with at most this probability."""
    return -NormalDist().inv_cdf(false_alarms / (2 * max(rows, 1)))


def identify(residual: Floats, covariance: Floats, threshold: float) -> tuple[list[int], bool]:
    """Take out the largest normalised residual, update the others as a new fit would, and repeat.

    Suspects that only check each other cannot be told apart. They all go, since keeping the wrong one would
    leave an error that nothing could show; the second result says that this happened.
    """
    bad: list[int] = []
    blinding, floor = False, threshold**2
    while True:
        score = np.where(
            covariance.diagonal() > 1e-5, residual**2 / np.maximum(covariance.diagonal(), 1e-5), 0
        )
        worst = int(score.argmax())
        if (
            not bad and len(score) == MAX_SUSPECTS
        ):  # below the last suspect, the culprit may not be among them
            floor = max(floor, score.min())
        if score[worst] < floor * (0.999 if bad else 0):
            return bad, blinding
        floor = max(floor, score[worst] / 100)  # a large error bends the linearisation; look again without it
        before = covariance.diagonal()
        share = covariance[worst] / covariance[worst, worst]
        residual, covariance = (
            residual - share * residual[worst],
            covariance - np.outer(share, covariance[worst]),
        )
        alike = (covariance.diagonal() < 1e-3 * before) & (score > max(0, 0.99 * score[worst] - 9))
        alike[worst] = True
        bad += np.flatnonzero(alike).tolist()
        blinding |= bool(alike.sum() > 1)
        residual[alike] = 0


def _start_descent(progress: Plain, cold: bool) -> None:
    progress.update(steps=0, cost=np.inf, fall=0.0, cold=cold)


def _spread(progress: Plain) -> Do:
    """Ask for covariances, unless the areas have those of the factorisation in use."""
    known, progress["spread"] = progress["spread"], True
    return Do(0) if known else Do.SPREAD
