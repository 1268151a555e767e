"""What a live run tells its observer, and what it leaves in its record: notes, counts and the journal."""

import time
from collections import Counter
from collections.abc import Sequence

import msgspec

from node_agent.errors import RunError
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from orchestrator.core.observer import Observer, Record
from orchestrator.problem import Evaluation, Score, Scorer, ScoringInput
from orchestrator.runners.live.journal import Journal, JournalEntry

MOST_NOTES = 20


class Unreferenced(Scorer):
    """For readings that only the devices have: keeps what needs neither the data nor the truth."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def score(self, seen: ScoringInput) -> Score:
        metrics = self._scorer.score(seen).metrics
        return Score({name: value for name, value in metrics.items() if name == "disagreement"})

    def conclude(self, seen: ScoringInput) -> Evaluation:
        return Evaluation(self._scorer.conclude(seen).estimate)


class Recorder:
    """`unscored` says that the scenario's table only stands in for the devices' readings."""

    def __init__(self, observer: Observer, record: Record, unscored: bool) -> None:
        self._observer, self._record = observer, record
        self.journal = Journal(free_running=observer.task.job.faults.free_running)
        self.shown = -1  # the last round that the observer has seen
        self.began = 0.0  # when round 0 was over, put back by any pause since
        self.own_data: set[str] = set()  # the agents that use their own readings
        self._unscored = unscored
        self._has_table = bool(observer.task.trial.spec.problem.get("data")) and not unscored

    def show(self, parts: Sequence[Snapshot], round: int) -> bool:
        """True when the run is over."""
        snapshot = Snapshot.merge(parts)
        snapshot.round = self.shown = round
        no_reference = self._unscored or (self.own_data and not self._has_table)
        if no_reference and not isinstance(self._observer.scorer, Unreferenced):
            self._observer.scorer = Unreferenced(self._observer.scorer)
        try:
            return self._observer.see(snapshot)
        except (ValueError, IndexError) as error:  # an agent's estimate may have any length
            raise RunError(f"The estimates of round {round} could not be scored: {error}") from error

    def add_event(self, event: Event) -> None:
        self.journal.entries.append(JournalEntry(self.shown, event))
        self._observer.add_event(event)

    def note(self, sentence: str) -> None:
        notes = self._record.notes
        if len(notes) <= MOST_NOTES:
            notes.append(sentence if len(notes) < MOST_NOTES else "More went wrong than is listed here.")

    def close(self, agents: int, counts: Counter[str]) -> None:
        record = self._record
        if self.began:
            record.seconds = max(time.perf_counter() - self.began - self._observer.seconds, 0.0)
        ignored = sum(count for key, count in counts.items() if key.startswith("ignored_"))
        record.transport = {"agents": agents, "ignored": ignored, **dict(sorted(counts.items()))}
        usual = counts["ignored_stale"] + counts["ignored_foreign"]  # repeats and strays
        if self.journal.free_running:
            usual += counts["ignored_wrong_length"]  # from a clock that is in another round
        if ignored > usual:
            record.notes.append(
                f"{ignored - usual} MQTT messages were malformed or did not fit, and were ignored."
            )
        if counts["resets"]:
            record.notes.append("An algorithm's step kept raising, so some nodes started afresh.")
        if self.own_data:
            scores = "only their disagreement is scored"
            if self._has_table:
                scores = "the scores are against the scenario's table, which may differ"
            record.notes.append(f"{len(self.own_data)} agents used their own readings; {scores}.")
        record.own_readings = bool(self.own_data) or self._unscored
        self.journal.own_data, self.journal.finished = bool(self.own_data), bool(self._observer.status)
        record.journal = msgspec.to_builtins(self.journal)
