"""The exact E-steps that turn the search's candidates into one fixed point.

A summary can misjudge two optima that are nearly as good as each other. How much the first candidate gains
in its refinement shows how far the summary can be trusted. Any candidate that the summary put closer
behind than that is refined too, until it cannot win.
"""

import msgspec
import numpy as np

from node_agent.algorithms.mixture.maths.refinement import Refinement
from node_agent.algorithms.mixture.maths.search import NEGLIGIBLE, Candidate
from node_agent.arrays import Floats

#: A candidate is given up once this many times its next step's gain would not bring it level.
HORIZON = 8
MOST_TRIAL_STEPS = 12
DOUBT = 1.0


class Selection(msgspec.Struct):
    current: Refinement
    waiting: list[Candidate] = []  # with scores relative to the first's
    leader: Refinement | None = None  # while another is on trial
    leading_score: float = -np.inf
    first_objective: float = -np.inf

    @classmethod
    def among(cls, candidates: list[Candidate]) -> "Selection":
        first, *others = candidates
        return cls(
            Refinement(first.statistics),
            [Candidate(one.statistics, one.score - first.score) for one in others],
        )

    @classmethod
    def of(cls, statistics: Floats) -> "Selection":
        return cls(Refinement(statistics))

    @property
    def decided(self) -> bool:
        return self.leader is None and not self.waiting

    def ended(self, tolerance: float) -> bool:
        return self.decided and (self.current.error < tolerance or self.current.stalled)

    def review(self, cost: float, rows: float) -> None:
        """After an E-step, go on with the current candidate or turn to another. `cost` is its size's."""
        current, margin = self.current, NEGLIGIBLE * rows
        if self.first_objective == -np.inf:
            self.first_objective = current.objective
        score = current.objective - cost
        hopeful = score + HORIZON * current.gain > self.leading_score
        if hopeful and current.gain > margin and current.steps < MOST_TRIAL_STEPS:
            return
        if self.leader is None:
            doubt = DOUBT * (current.objective - self.first_objective) - margin
            self.waiting = [one for one in self.waiting if -one.score < doubt and current.gain <= margin]
        if self.leader is None or score > self.leading_score + margin:
            self.leader, self.leading_score = current, score
        if self.waiting:
            self.current = Refinement(self.waiting.pop(0).statistics)
        else:
            self.current, self.leader = self.leader, None
