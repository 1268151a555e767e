"""Scoring for devices that hold their own readings, where the scenario's are only generated."""

from orchestrator.problem import Scene, Score, Scorer, Verdict


class Unreferenced(Scorer):
    """Keeps only what needs neither the data nor the truth."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def score(self, scene: Scene) -> Score:
        metrics = self._scorer.score(scene).metrics
        return Score({name: value for name, value in metrics.items() if name == "disagreement"})

    def conclude(self, scene: Scene) -> Verdict:
        return Verdict(self._scorer.conclude(scene).estimate)
