"""The root's part in finding bad data and wrong topology: which explanation fits the residuals best."""

import math
from statistics import NormalDist

import msgspec
import numpy as np

from node_agent.algorithms.grid.wls.messages import (
    CLOSE,
    MAX_SUSPECTS,
    BranchCandidate,
    BranchCorrection,
    Fault,
    SuspectMeter,
)
from node_agent.algorithms.grid.wls.residuals import Explanation, Residuals, whitened
from node_agent.algorithms.grid.wls.screening import BRANCH_COLUMNS
from node_agent.arrays import Floats, Ints

CLUSTER = 9.0  # how much more than the meters a branch must explain, unless its own meters accuse it
# The share of a large fall in cost that a linearisation may have wrong: a new one, and an older one.
BENDING, STALE_BENDING = 0.01, 0.1
METER_BENDING = 0.25  # likewise for a weakly checked meter, whose error throws the state far
LONGEST_TAP_MOVE = 0.3
MAX_ALTERNATIVES = 6
WEAK = 0.05  # rejecting measurements with less redundancy than this may leave a bus unobservable
_STATUS, _TAP = slice(BRANCH_COLUMNS - 1), slice(BRANCH_COLUMNS - 1, BRANCH_COLUMNS)
_ALL = slice(BRANCH_COLUMNS)


class Hypothesis(msgspec.Struct):
    """A correction that stands if the cost falls by `needed`."""

    correction: BranchCorrection
    needed: float
    blacked_out: bool = False  # the branch was only taken as open because of the voltmeters behind it
    alternatives: list[BranchCorrection] = []  # that promise about as much, as branches in series do
    meter: int | None = None  # the channel of a suspect elsewhere that does so too


class Identified(msgspec.Struct):
    """At most one of `hypothesis` and `bad` is given."""

    hypothesis: Hypothesis | None = None
    bad: list[int] = []  # channels
    has_rivals: bool = False  # some of them could not be told apart
    may_blind: bool = False
    error: float = 0.0  # if so, the largest that one of them could have, in sigmas
    unexplained: int | None = None  # a branch that the bad meters cluster on


def threshold_of(rows: int, false_alarms: float) -> float:
    """The normalised residual that a clean snapshot's largest exceeds with at most this probability."""
    return -NormalDist().inv_cdf(false_alarms / (2 * max(rows, 1)))


def other_openings(candidate: BranchCandidate) -> list[BranchCorrection]:
    """Open at either end alone; or, if it is taken so already, at the other end or at both."""
    branch, live_end = candidate.branch, candidate.live_end
    at_one = [BranchCorrection(branch, "half-open", end=end) for end in (0, 1) if end != live_end]
    return at_one if live_end < 0 else [BranchCorrection(branch, "open"), *at_one]


class Examination:
    """`residuals` are those of the suspects, and then of the candidates' columns."""

    def __init__(
        self,
        residuals: Residuals,
        suspects: list[SuspectMeter],
        candidates: list[BranchCandidate],
        statistics: Floats,
        threshold: float,
        stale: bool = False,
    ) -> None:
        self._bending = STALE_BENDING if stale else BENDING
        self._residuals, self._suspects, self._significant = residuals, suspects, threshold**2
        self._candidates, self._statistics = candidates, statistics

    def identify(self, kept: list[int], tried: list[tuple[int, Fault]]) -> Identified:
        """Take out the meter that explains the largest residual, update the rest, and repeat.

        It stops for a branch that explains more. Meters that explain it about as well cannot be told apart,
        and go together. Those in `kept` are known to be needed.
        """
        found, count, scores = Identified(), len(self._suspects), list[float]()
        falls, at_first = self._falls(_STATUS), self._residuals.scores(count)
        floor = self._significant
        if count == MAX_SUSPECTS:  # below the last suspect, the culprit may be unlisted
            floor = max(floor, self._residuals.scores(count).min())
        while not (hypothesis := self._hypothesis(tried)):
            score = self._residuals.scores(count)
            if not score.max(initial=0) >= floor:
                break
            if (
                found.bad
                and score.max() < at_first[score.argmax()] / 2
                and score.max() < 5 * self._significant
            ):
                break  # so near the last error that its twins may have been masked, and so unlisted
            group = self._culprits(int(score.argmax()))
            channels, before = [self._suspects[at].channel for at in group], self._residuals
            weak = np.linalg.eigvalsh(before.covariance[np.ix_(group, group)])[0] < WEAK
            self._residuals = before.without(before.directions(group[:1] if weak else group))
            if channels[0] in kept:
                continue
            if weak:
                error = math.sqrt(score.max() / before.covariance[group, group].min())
                return found if found.bad else Identified(bad=channels, may_blind=True, error=error)
            found.bad, found.has_rivals = found.bad + channels, found.has_rivals or len(group) > 1
            scores.append(before.fall(before.directions(group)))
            # A large error bends the linearisation; look again after.
            floor = max(floor, score.max() / 100)
        if hypothesis:
            return found if found.bad else Identified(hypothesis)
        if len(scores) > 2 and falls.max(initial=0) > scores[0] + 0.8 * sum(scores[1:]):
            found.unexplained = self._candidates[int(np.argmax(falls))].branch
        return found

    def tap_moves(self) -> tuple[Floats, float]:
        """The changes of log(ratio) that fit best together, and the fall in cost."""
        at = len(self._suspects) + BRANCH_COLUMNS * np.arange(len(self._statistics)) + BRANCH_COLUMNS - 1
        moves = np.linalg.lstsq(self._residuals.covariance[np.ix_(at, at)], self._residuals.value[at])[0]
        return moves.clip(-LONGEST_TAP_MOVE, LONGEST_TAP_MOVE), float(moves @ self._residuals.value[at])

    def shifters(self) -> list[BranchCorrection]:
        """Those that have a bearing on the residuals, each on its present tap."""
        return [
            BranchCorrection(each.branch, "tap", each.ratio)
            for index, each in enumerate(self._candidates)
            if each.shifts
            and each.closed
            and self._residuals.fall(self._directions(index, _TAP)) > self._significant
        ]

    def _culprits(self, worst: int) -> list[int]:
        """The plainest error in the best explanation of a residual, and all that could take its place."""
        residuals, count = self._residuals, len(self._suspects)
        score = residuals.scores(count)[worst]
        explanations = residuals.explanations(
            residuals.neighbours(worst, count), self._significant + 2 * BENDING * score, slack=CLOSE
        )
        explanations = explanations or [Explanation(0.0, [worst])]
        scores = residuals.scores(count)
        gain, best = explanations[0]
        inverse = np.linalg.pinv(residuals.covariance[np.ix_(best, best)], hermitian=True)
        culprit = best[int(((inverse @ residuals.value[best]) ** 2 / inverse.diagonal()).argmax())]
        left = residuals.without(residuals.directions(best)).scores(count)
        rivals = {
            meter
            for each in explanations
            if each.gain > gain - self._bending * score - CLOSE and culprit not in each.meters
            for meter in each.meters
            if meter not in best and left[meter] < min(self._significant, scores[meter] / 2)
        }
        return [culprit, *sorted(rivals)]

    def _columns(self, index: int, columns: slice) -> Ints:
        return len(self._suspects) + BRANCH_COLUMNS * index + np.arange(BRANCH_COLUMNS)[columns]

    def _directions(self, index: int, columns: slice) -> Floats:
        return self._residuals.directions(self._columns(index, columns), self._statistics[index, columns])

    def _falls(self, columns: slice) -> Floats:
        """What each candidate could explain with these of its columns."""
        at = self._columns(0, columns) + BRANCH_COLUMNS * np.arange(len(self._candidates))[:, None]
        value, covariance = self._residuals
        roots = whitened(covariance[at[:, :, None], at[:, None]], self._statistics[:, columns])
        return np.asarray((np.einsum("bi,bij->bj", value[at], roots) ** 2).sum(axis=1))

    def _hypothesis(self, tried: list[tuple[int, Fault]]) -> Hypothesis | None:
        """The untried correction that promises most, if it is a better explanation than bad meters."""
        closed = np.array([each.closed for each in self._candidates], bool)
        of_status = np.where(closed, self._falls(_STATUS), self._falls(_ALL))
        falls = zip(of_status.tolist(), (self._falls(_TAP) * closed).tolist(), strict=True)
        offers = [
            (promise, index, hypothesis)
            for index, (by_status, by_tap) in enumerate(falls)
            if max(by_status, by_tap) >= self._significant or self._candidates[index].is_switch
            for promise, hypothesis in self._offers(index, by_status, by_tap)
            if promise >= hypothesis.needed
            and (hypothesis.correction.branch, hypothesis.correction.fault) not in tried
        ]
        offers.sort(key=lambda offer: -offer[0])
        for most, index, best in offers:
            columns = _TAP if best.correction.fault == "tap" else _STATUS if closed[index] else _ALL
            best.needed = max(best.needed, self._fall_of_rival_meters(self._directions(index, columns)))
            if most >= best.needed:
                close = [
                    other.correction
                    for promise, _, other in offers
                    if 0.9 * most - CLOSE < promise <= most and other is not best and not other.blacked_out
                ]
                best.alternatives = close[:MAX_ALTERNATIVES]
                best.meter = self._close_meter(best.correction.branch, self._directions(index, columns))
                return best
        return None

    def _offers(self, index: int, fall: float, by_tap: float) -> list[tuple[float, Hypothesis]]:
        active, reactive, idle = self._statistics[index, BRANCH_COLUMNS:]
        candidate, flowing = self._candidates[index], active + reactive
        residuals, significant, offers = self._residuals, self._significant, []
        shows_open = idle and not flowing
        accused, cleared = (shows_open, flowing) if candidate.closed else (flowing, shows_open)
        scores = residuals.scores(len(self._suspects))
        meter = float(scores.max(initial=0))
        if accused:  # a meter of its own that fails to exactly zero would be a coincidence
            own = np.array([suspect.branch == candidate.branch for suspect in self._suspects], bool)
            needed = max(fall / 2, float((scores - own * significant).max(initial=0)))
        else:
            needed = max(0.85 * fall - significant, meter + CLUSTER)
        if candidate.is_switch and candidate.closed:  # its current is a state, so only a trial can tell
            fall = residuals.fall(residuals.directions(np.arange(len(scores)))) if len(scores) else 0.0
            needed, fall = max(meter + CLUSTER, 0.8 * fall), 0.81 * fall
        (at,) = self._columns(index, _TAP)
        if candidate.ratio and by_tap > max(0, 0.8 * fall - significant):
            move = residuals.value[at] / residuals.covariance[at, at]
            if abs(move) < LONGEST_TAP_MOVE:
                correction = BranchCorrection(candidate.branch, "tap", candidate.ratio * math.exp(move))
                # Rejecting one meter can hide a shift round a loop, so a shifter need only do as well.
                least = 0.9 * meter - CLOSE if candidate.shifts else meter + CLUSTER
                offers.append((by_tap, Hypothesis(correction, max(significant, least, by_tap / 2))))
                needed = max(needed, 0.9 * by_tap - significant)
        if candidate.charged and not active and (reactive or not candidate.closed):
            # Its charging may show in one meter alone. It must then match that meter's error.
            telling = fall > 4 * significant or not candidate.closed
            matching = 0.99 * max(fall, meter) - significant if telling else needed
            least = max(significant, min(needed, matching))
            offers += [(fall, Hypothesis(each, least)) for each in other_openings(candidate)]
        if not cleared or candidate.blacked_out:
            correction = BranchCorrection(candidate.branch, "open" if candidate.closed else "closed")
            offers.append((fall, Hypothesis(correction, max(significant, needed), candidate.blacked_out)))
        return offers

    def _close_meter(self, branch: int, directions: Floats) -> int | None:
        """A suspect on another branch or bus that would explain the same residuals, about as well."""
        count, elsewhere = len(self._suspects), np.array([each.branch != branch for each in self._suspects])
        shared = (
            self._residuals.scores(count) - self._residuals.without(directions).scores(count)
        ) * elsewhere
        close = shared.max(initial=0) > max(0, (1 - METER_BENDING) * self._residuals.fall(directions) - CLOSE)
        return self._suspects[int(shared.argmax())].channel if close else None

    def _fall_of_rival_meters(self, branch: Floats) -> float:
        """What a branch must explain, to beat several bad meters where it would leave fewer."""
        residuals, count = self._residuals, len(self._suspects)
        if not residuals.scores(count).any():
            return 0.0
        near = residuals.neighbours(int(residuals.scores(count).argmax()), count)
        alone = residuals.explanations(near, self._significant)
        if not alone or len(alone[0].meters) < 2:
            return 0.0
        beside = residuals.without(branch).explanations(near, self._significant, len(alone[0].meters) - 1)
        return 0.95 * (alone[0].gain - (beside[0].gain if beside else 0)) + self._significant
