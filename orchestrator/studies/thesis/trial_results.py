"""What the experiments ask to be run, and what they get back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from node_agent.arrays import Floats, Mask, Plain
from node_agent.status import Status
from orchestrator.figures.curves import Curve, curve
from orchestrator.studies.comparison import figures_of
from orchestrator.studies.runs import Outcome


@dataclass(frozen=True)
class Scale:
    """The defaults are the sources' sizes."""

    quick: bool = False
    most_trials: int = 1000
    nodes: int = 100
    many_nodes: int = 1000
    ring_nodes: int = 100
    ring_rows: int = 1000
    rounds: int = 1000  # of diffusion
    large_grid: tuple[str, str] = ("ieee4200", "ieee4200-reversed")
    grid_iterations: int = 40
    grid_trials: int = 3


QUICK = Scale(
    quick=True,
    most_trials=6,
    nodes=50,
    many_nodes=200,
    ring_nodes=20,
    ring_rows=500,
    rounds=600,
    grid_iterations=25,
    grid_trials=1,
)


@dataclass(frozen=True)
class Case:
    """A scenario, run once for each seed from 1 to `trials`. The same problem means the same data."""

    trials: int
    scenario: Callable[[int], Plain]
    detailed: Literal["none", "first", "all"] = "none"  # the trials that keep every node's estimate
    traced: int = 0  # the nodes that the first trial follows round by round


@dataclass(frozen=True)
class Trials:
    """One algorithm's runs of one case."""

    scenario: Plain  # the first trial's
    outcomes: Sequence[Outcome]

    @property
    def first(self) -> Outcome:
        return self.outcomes[0]

    @property
    def stalls(self) -> Mask:
        return np.array([outcome.result.status == Status.STALLED for outcome in self.outcomes])

    def only(self, chosen: Mask) -> "Trials":
        return Trials(self.scenario, list(compress(self.outcomes, chosen)))

    def final(self, name: str) -> Floats:
        """A metric or a cost at the end of each trial."""
        return np.array([figures_of(outcome.result)[name] for outcome in self.outcomes], float)

    def each(self, measure: Callable[[Outcome], float]) -> Floats:
        return np.array([measure(outcome) for outcome in self.outcomes], float)

    def until(self, metric: str, level: float | Floats, cost: str) -> Floats:
        """Each trial's cost until the metric stayed at or below the level. All of it, if it never did."""
        costs = []
        for outcome, own in zip(self.outcomes, np.broadcast_to(level, len(self.outcomes)), strict=True):
            above = np.flatnonzero(~(column(outcome, metric) <= own))
            spent = column(outcome, cost)
            costs.append(spent[min(above.max(initial=-1) + 1, len(spent) - 1)])
        return np.array(costs)

    def at(self, metric: str, iteration: int) -> Floats:
        """Each trial's metric after so many iterations, or at its end."""
        return self.each(lambda one: column(one, metric)[column(one, "iterations") <= iteration][-1])

    def curve(
        self, metric: str, against: str, change: Callable[[int, Floats], Floats] | None = None
    ) -> Curve:
        """The mean over trials. `change` is given each trial's number and values first."""
        parts = []
        for trial, outcome in enumerate(self.outcomes):
            x, values = column(outcome, against), column(outcome, metric)
            last = np.append(np.diff(x) > 0, True)  # of several rounds with one count
            values = change(trial, values) if change else values
            parts.append(np.array([np.full(len(x), trial), x, values])[:, last])
        found = curve(dict(zip(("trial", "round", metric), np.hstack(parts).tolist(), strict=True)), metric)
        assert found is not None
        return found


#: By case, then by label.
CaseResults = dict[str, dict[str, Trials]]


def column(outcome: Outcome, name: str) -> Floats:
    """From the history, where a gap is NaN; or `iterations` or `processor_s`."""
    history = outcome.result.history
    return np.array(history[name] if name in history else getattr(outcome, name), float)
