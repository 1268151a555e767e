"""The exact E-steps that turn the search's candidates into one fixed point.

A summary can misjudge two optima that are nearly as good as each other. How much the first candidate gains
in its refinement shows how far the summary can be trusted. Any candidate that the summary put closer behind
than that is tried too, until it cannot win. If the summary proves poor, as it does where nodes have few rows
of many columns, so are variations on the leader. All trials share an allowance of E-steps.
"""

from collections.abc import Callable
from math import isqrt

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths.refinement import Refinement
from node_agent.algorithms.mixture.maths.search import NEGLIGIBLE, Candidate, alike
from node_agent.arrays import Floats

#: A candidate is given up once this many times its next step's gain would not bring it level.
HORIZON = 10
LEAST_TRIAL_STEPS, MOST_TRIAL_STEPS = 3, 30
#: A candidate is tried if it could be this much better, for each row.
WORTH_A_TRIAL = 6e-4
#: Even a good summary misjudges an optimum by about this much for each parameter.
CHANCE = 0.25
#: A summary is poor if its first candidate gains this much a row, and either needs this many steps to do so
#: or has wasted a component on a few rows.
POOR, POOR_STEPS = 0.01, 8
#: It is also poor with fewer rows than this for each parameter, when optima are many and set by chance.
SCARCE = 6
#: The surrogate says nothing of the curvature once the first candidate has gained this much a row.
USELESS = 0.3


class Selection(msgspec.Struct):
    current: Refinement
    allowance: int = 0  # E-steps left for trials
    reserve: int = 0  # the allowance if the summary proves poor
    waiting: list[Candidate] = []  # with scores relative to the first's
    leader: Refinement | None = None  # while another is on trial
    leading_score: float = -np.inf
    first_objective: float = np.inf
    doubt: float = 0.0  # what the first candidate has gained, for each row
    poor: bool = False
    decided: bool = True
    failures: int = 0  # variations in a row

    @classmethod
    def among(cls, candidates: list[Candidate], allowance: int, reserve: int) -> "Selection":
        first, *others = candidates
        waiting = [Candidate(one.statistics, one.score - first.score) for one in others]
        return cls(
            Refinement(first.statistics), allowance, reserve, waiting, decided=reserve < LEAST_TRIAL_STEPS
        )

    @classmethod
    def of(cls, statistics: Floats) -> "Selection":
        return cls(Refinement(statistics))

    def ended(self, tolerance: float) -> bool:
        return self.decided and (
            self.current.error < self.current.narrowed(tolerance) or self.current.stalled
        )

    def review(self, cost: float, rows: float, vary: Callable[[Floats, int], Floats]) -> None:
        """After an E-step, go on with the current candidate or turn to another. `cost` is its size's."""
        current, margin = self.current, NEGLIGIBLE * rows
        if self.leader:
            self.allowance -= 1
        else:
            self.first_objective = min(self.first_objective, current.objective)
            self.doubt = (current.objective - self.first_objective) / rows
        score = current.objective - cost
        hopeful = score + HORIZON * current.gain > self.leading_score or current.steps < LEAST_TRIAL_STEPS
        hopeful &= self.leader is None or self.allowance > 0
        if self.leader and score < self.leading_score + margin and alike(self.leader.plain, current.plain):
            hopeful = False
        if hopeful and current.gain > margin and current.steps < MOST_TRIAL_STEPS:
            return
        if self.leader is None:
            reach = max(self.doubt * rows, CHANCE * current.plain.size) - WORTH_A_TRIAL * rows
            self.waiting = [one for one in self.waiting if -one.score < reach]
            counts, side = current.plain[:, 0], isqrt(2 * current.plain.shape[1])
            starved = bool(((counts > 0.5) & (counts < 2 * side)).any())
            scarce = rows < SCARCE * current.plain.size
            self.poor = scarce or (self.doubt > POOR and (current.steps >= POOR_STEPS or starved))
            if self.poor:
                self.allowance, self.waiting = self.reserve, self.waiting[:2]
        if self.leader is None or score > self.leading_score + margin:
            self.failures = 0 if score > self.leading_score + 10 * margin else self.failures
            self.leader, self.leading_score = current, score
        self._turn_from(self.leader, vary)

    def _turn_from(self, leader: Refinement, vary: Callable[[Floats, int], Floats]) -> None:
        size = len(leader.plain)
        if self.waiting and self.allowance >= LEAST_TRIAL_STEPS:
            self.current = Refinement(self.waiting.pop(0).statistics)
        elif self.poor and size > 1 and self.failures < size + 5 and self.allowance >= LEAST_TRIAL_STEPS:
            self.current, self.failures = Refinement(vary(leader.plain, self.allowance)), self.failures + 1
        else:
            self.current, self.leader, self.decided = leader, None, True
