"""The root's part in finding bad data and wrong topology: which explanation fits the residuals best.

Each explanation is a set of columns A (see `screening`). Freeing them would lower the cost by gᵀ S⁻¹ g, where
g = Aᵀr, and S = Aᵀ(I − J G⁻¹ Jᵀ)A is g's covariance. For one meter that is its normalised residual, squared.
"""

import math
from statistics import NormalDist

import msgspec
import numpy as np

from node_agent.algorithms.grid.wls.messages import MAX_SUSPECTS, BranchCandidate, BranchFinding, Fault
from node_agent.algorithms.grid.wls.screening import BRANCH_COLUMNS
from node_agent.arrays import Floats

CLUSTER = 6.0  # how much more than the best meter a branch must explain, unless its own meters accuse it
LONGEST_TAP_MOVE = 0.3
MAX_ALTERNATIVES = 6
WEAK = 0.05  # rejecting a measurement with less redundancy than this may leave a bus unobservable


class Hypothesis(msgspec.Struct):
    """A finding that stands if the cost falls by `needed`."""

    finding: BranchFinding
    needed: float
    blacked_out: bool = False  # the branch was only taken as open because of the voltmeters behind it
    alternatives: list[BranchFinding] = []  # that promise about as much, as branches in series do


class Identified(msgspec.Struct):
    """At most one of `hypothesis` and `bad` is given."""

    hypothesis: Hypothesis | None = None
    bad: list[int] = []  # channels
    may_blind: bool = False
    unexplained: int | None = None  # a branch that the bad meters cluster on


def threshold_of(rows: int, false_alarms: float) -> float:
    """The normalised residual that a clean snapshot's largest exceeds with at most this probability."""
    return -NormalDist().inv_cdf(false_alarms / (2 * max(rows, 1)))


class Examination:
    """`residual` is g and `covariance` is S, for the channels and then the candidates' columns."""

    def __init__(
        self,
        residual: Floats,
        covariance: Floats,
        channels: list[int],
        candidates: list[BranchCandidate],
        evidence: Floats,
    ) -> None:
        self._residual, self._covariance, self._channels = residual, covariance, channels
        self._candidates, self._evidence = candidates, evidence

    def identify(self, threshold: float, kept: list[int], tried: list[tuple[int, Fault]]) -> Identified:
        """Take out the largest normalised residual, update the others as a new fit would, and repeat.

        It stops for a branch that explains more. Suspects that mostly check each other, and score alike,
        cannot be told apart, and go together. Those in `kept` are known to be needed.
        """
        found, count, floor = Identified(), len(self._channels), threshold**2
        falls = [self._branch_fall(index) for index in range(len(self._candidates))]
        gone, scores = np.zeros(count, bool), []
        while True:
            before = self._covariance.diagonal()[:count]
            score = np.where(
                (before > 1e-5) & ~gone, self._residual[:count] ** 2 / np.maximum(before, 1e-5), 0
            )
            best = float(score.max(initial=0))
            if hypothesis := self._hypothesis(threshold**2, best, tried):
                found.hypothesis = None if found.bad else hypothesis
                break
            if (
                not gone.any() and count == MAX_SUSPECTS
            ):  # below the last suspect, the culprit may be unlisted
                floor = max(floor, score.min())
            if not best >= floor:
                break
            worst = int(score.argmax())
            self._free(worst)
            alike = (self._covariance.diagonal()[:count] < 0.1 * before) & (score > max(0, 0.99 * best - 9))
            alike[worst] = True
            gone |= alike
            group, may_blind = (
                [self._channels[at] for at in np.flatnonzero(alike)],
                alike.sum() > 1 or before[worst] < WEAK,
            )
            if self._channels[worst] in kept:
                continue
            if may_blind:
                return found if found.bad else Identified(bad=group, may_blind=True)
            found.bad += group
            scores.append(best)
            floor = max(floor, best / 100)  # a large error bends the linearisation; look again without it
        if (
            len(found.bad) > 2
            and max(falls, default=0) > scores[0] + 0.8 * sum(scores[1:])
            and not hypothesis
        ):
            found.unexplained = self._candidates[int(np.argmax(falls))].branch
        return found

    def tap_moves(self) -> Floats:
        """The changes of log(ratio) that fit best, for all the branches together."""
        at = len(self._channels) + BRANCH_COLUMNS * np.arange(len(self._evidence)) + BRANCH_COLUMNS - 1
        moves = np.linalg.lstsq(self._covariance[np.ix_(at, at)], self._residual[at])[0]
        return moves.clip(-LONGEST_TAP_MOVE, LONGEST_TAP_MOVE)

    def _free(self, column: int) -> None:
        share = self._covariance[column] / max(self._covariance[column, column], 1e-5)
        self._residual = self._residual - share * self._residual[column]
        self._covariance = self._covariance - np.outer(share, self._covariance[column])

    def _fall(self, index: int, columns: slice) -> float:
        lengths = np.sqrt(self._evidence[index, columns]) + 1e-100
        at = len(self._channels) + BRANCH_COLUMNS * index + np.arange(BRANCH_COLUMNS)[columns]
        variances, directions = np.linalg.eigh(self._covariance[np.ix_(at, at)] / np.outer(lengths, lengths))
        seen = variances > max(1e-9, 1e-5 * variances[-1])
        return float((((self._residual[at] / lengths) @ directions)[seen] ** 2 / variances[seen]).sum())

    def _branch_fall(self, index: int) -> float:
        return self._fall(index, slice(BRANCH_COLUMNS - 1))

    def _hypothesis(
        self, significant: float, meter: float, tried: list[tuple[int, Fault]]
    ) -> Hypothesis | None:
        """The untried finding that promises most, if it is a better explanation than the best meter."""
        offers = [
            (promise, hypothesis)
            for index in range(len(self._candidates))
            for promise, hypothesis in self._offers(index, significant, meter)
            if promise >= hypothesis.needed
            and (hypothesis.finding.branch, hypothesis.finding.fault) not in tried
        ]
        if not offers:
            return None
        (most, best), *others = sorted(offers, key=lambda offer: -offer[0])
        close = [other for promise, other in others if promise > 0.9 * most and not other.blacked_out]
        best.alternatives = [other.finding for other in close[:MAX_ALTERNATIVES]]
        return best

    def _offers(self, index: int, significant: float, meter: float) -> list[tuple[float, Hypothesis]]:
        candidate, (flowing, idle) = self._candidates[index], self._evidence[index, BRANCH_COLUMNS:]
        shows_open, fall, offers = idle and not flowing, self._branch_fall(index), []
        accused, cleared = (shows_open, flowing) if candidate.closed else (flowing, shows_open)
        needed = max(significant, meter - significant if accused else meter + CLUSTER)
        needed = max(needed, fall / 2 if accused else 0.85 * fall - significant)
        if candidate.is_switch and candidate.closed:  # its current is a state, so only a trial can tell
            fall = self._fall_of_all_meters()
            needed, fall = max(significant, meter + CLUSTER, 0.8 * fall), 0.81 * fall
        by_tap = self._fall(index, slice(BRANCH_COLUMNS - 1, BRANCH_COLUMNS))
        if candidate.ratio and by_tap > 0.8 * fall - significant and by_tap:
            at = len(self._channels) + BRANCH_COLUMNS * (index + 1) - 1
            if abs(move := self._residual[at] / self._covariance[at, at]) < LONGEST_TAP_MOVE:
                finding = BranchFinding(candidate.branch, "tap", candidate.ratio * math.exp(move))
                offers.append((by_tap, Hypothesis(finding, max(significant, meter + CLUSTER, by_tap / 2))))
                needed = max(needed, 0.9 * by_tap - significant)
        if not cleared or candidate.blacked_out:
            finding = BranchFinding(candidate.branch, "open" if candidate.closed else "closed")
            offers.append((fall, Hypothesis(finding, needed, candidate.blacked_out)))
        return offers

    def _fall_of_all_meters(self) -> float:
        count = len(self._channels)
        residual = self._residual[:count]
        return float(
            residual @ np.linalg.pinv(self._covariance[:count, :count], 1e-4, hermitian=True) @ residual
        )
