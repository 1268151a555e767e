"""What the LMS strategies share: the step, and the adaptation `g(w) = x (target − x·w)`."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from node_agent.algorithm import BatchAlgorithm, BatchReport, BatchTick
from node_agent.algorithms.linear.samples import GeneratedSamples, TableSamples, samples_of
from node_agent.arrays import Floats, Mask, Plain
from node_agent.network.topology import View

#: Left out, each node takes a step that is stable for its own regressors.
StepSize = Annotated[float, Meta(gt=0)] | None


class Learner(NamedTuple):
    view: View
    samples: GeneratedSamples | TableSamples
    steps: Floats  # (nodes,)

    @classmethod
    def of(cls, data: Sequence[Plain], view: View, step_size: float | None) -> "Learner":
        samples = samples_of(data, view.nodes, view.seed)
        return cls(view, samples, np.full(len(data), step_size) if step_size else samples.safe_steps)

    def adapted(self, estimates: Floats, round: int, working: Mask | bool) -> Floats:
        """`w + step · g(w)` on the round's sample where `working`, and `w` elsewhere."""
        regressors, targets = self.samples.draw(round)
        errors = targets - np.einsum("ij,ij->i", regressors, estimates)
        moved = np.einsum("ij,i->ij", regressors, errors * self.steps * working)
        moved += estimates
        return moved


class LmsState(Struct):
    estimates: Floats  # (nodes, dimension)


class Lms(BatchAlgorithm[Learner, LmsState], frozen=True, kw_only=True):
    """Starts from zero, and runs to the budget: a constant step never settles."""

    problem: ClassVar[str] = "linear"
    spares_sleepers: ClassVar[bool] = True

    #: How it cooperates, in the theory's terms.
    strategy: ClassVar[str]

    step_size: StepSize = None

    def prepare(self, data: Sequence[Plain], view: View) -> Learner:
        return Learner.of(data, view, self.step_size)

    def init(self, local: Learner) -> LmsState:
        return LmsState(np.zeros((len(local.steps), local.samples.dimension)))

    def adapted(self, local: Learner, estimates: Floats, tick: BatchTick) -> Floats:
        return local.adapted(estimates, tick.round, tick.working)

    def report(self, local: Learner, state: LmsState) -> BatchReport:
        return BatchReport(state.estimates)
