"""Scoring for devices that hold their own readings, where the scenario's are only generated."""

from orchestrator.problem import Evaluation, Score, Scorer, ScoringInput


class Unreferenced(Scorer):
    """Keeps only what needs neither the data nor the truth."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def score(self, seen: ScoringInput) -> Score:
        metrics = self._scorer.score(seen).metrics
        return Score({name: value for name, value in metrics.items() if name == "disagreement"})

    def conclude(self, seen: ScoringInput) -> Evaluation:
        return Evaluation(self._scorer.conclude(seen).estimate)
