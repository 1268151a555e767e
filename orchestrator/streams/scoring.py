"""Holds the nodes' estimates to the exact answer for the window, through time.

The window holds the readings that the nodes learnt. One that a node held back and then accepted counts
from its own time, so the wait counts as lag.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.arrays import Floats, Ints, Mask
from node_agent.data.alerts import Alert
from node_agent.data.tables.codes import HUGE
from node_agent.runtime.plan import Job
from node_agent.runtime.snapshot import Snapshot
from orchestrator.problem import Columns, Evaluation, Metrics, Score, Scorer, ScoringInput, Setting, Tracked
from orchestrator.streams import suspects
from orchestrator.streams.model import Lag, RowModel
from orchestrator.streams.recording import Recording

#: Of those that the kind's own scorer gives for the last window.
KEPT_METRICS = ("disagreement", "rmse", "log_likelihood", "free_energy", "components")


@dataclass
class Moment:
    """One recorded round."""

    round: int
    time: float
    nodes: Ints  # with an estimate
    estimates: list[Floats]
    group_of: Ints
    counted: Mask  # nodes that have not left themselves out
    metrics: Metrics
    digest: int = -1  # of the readings that it was last compared with
    rows: int = 0
    gaps: Floats | None = None
    shown: Lag | None = None  # for the largest group


class TrackingScorer(Scorer):
    def __init__(
        self, model: RowModel, recording: Recording, setting: Setting, algorithm: Algorithm, job: Job
    ) -> None:
        assert job.stream
        assert job.stream.replay
        self._model, self._recording, self._setting = model, recording, setting
        self._algorithm, self._job, self._plan, self._replay = algorithm, job, job.stream, job.stream.replay
        self._learnt = np.concatenate([(np.abs(rows) <= HUGE).all(axis=1) for rows in recording.tables])
        self._alerts: dict[tuple[int, int], Alert] = {}  # by node, and number at that node
        self._moments: list[Moment] = []
        self._emptied = False

    def score(self, seen: ScoringInput) -> Score:
        snapshot = seen.snapshot
        estimates = [snapshot.estimates[row] for row in seen.rows.tolist()]
        now, counted = self._replay.time_at(snapshot.round), self._read_logs(snapshot)
        moment = Moment(snapshot.round, now, seen.rows, estimates, seen.group_of, counted, {})
        if self._moments and self._moments[-1].round >= self._replay.rounds:
            self._moments.pop()  # the clock has stopped, so only the last look at that time counts
        self._moments.append(moment)
        self._compare(moment)
        shown = moment.shown
        tracked = Tracked(now, self._recording.dated, shown.estimate, shown.exact) if shown else None
        return Score(moment.metrics, moment.gaps, tracked)

    def see_unscored(self, snapshot: Snapshot) -> None:
        self._read_logs(snapshot)
        self._emptied = True

    def conclude(self, seen: ScoringInput) -> Evaluation:
        for moment in self._moments:
            self._compare(moment)
        last = self._moments[-1]
        tables = self._tables(last.time, last.counted)
        evaluation = self._last_window(tables, seen)
        evaluation.errors = last.gaps
        evaluation.metrics |= last.metrics | self._tracking_gap()
        quantities = list(
            dict.fromkeys(name for one in self._moments if one.shown for name in one.shown.exact)
        )
        evaluation.tables = {"timeline": self._timeline(quantities), "alerts": self._alert_table()}
        evaluation.notes += self._remarks(evaluation.metrics)
        if empty := int((seen.snapshot.alive & seen.snapshot.settled & ~seen.snapshot.ready).sum()):
            evaluation.notes.append(f"Live nodes with no reading of the last window in reach: {empty:,}.")
        evaluation.picture["stream"] = {
            "quantities": quantities,
            "dated": self._recording.dated,
            "window": min(self._plan.window, self._replay.end - self._replay.start),
            "tolerance": self._plan.tolerance,
            "left_out": float((~self._learnt).mean()),
        }
        found = suspects.find(self._model, self._tables(last.time, np.ones_like(last.counted)))
        left_out = set((~last.counted).nonzero()[0].tolist())
        suspects.report(evaluation, found, self._setting.node_ids, left_out, asked=self._plan.leave_out)
        return evaluation

    def _read_logs(self, snapshot: Snapshot) -> Mask:
        counted = np.ones(len(snapshot.nodes), bool)
        for node, log in snapshot.logs.items():
            self._alerts.update(((node, number), alert) for number, alert in enumerate(log.alerts, log.first))
            places = self._recording.starts[node] + np.array(list(log.learnt), np.int64)
            self._learnt[places] = list(log.learnt.values())
            counted[node] = not log.left_out
        return counted

    def _compare(self, moment: Moment) -> None:
        """Does nothing if the window is as it was the last time."""
        group_of = moment.group_of[moment.nodes]
        groups = np.unique(group_of).tolist()
        windows = [self._places(moment.time, (moment.group_of == group) & moment.counted) for group in groups]
        if (digest := hash(tuple(places.tobytes() for places in windows))) == moment.digest:
            return
        moment.digest, moment.rows, moment.gaps = digest, 0, np.zeros(len(moment.nodes))
        for group, places in zip(groups, windows, strict=True):
            if len(places):
                own = (group_of == group).nonzero()[0]
                estimates = [moment.estimates[row] for row in own.tolist()]
                window = self._recording.pooled(places)
                comparison = self._model.compare(self._algorithm, window, moment.nodes[own], estimates)
                moment.gaps[own] = comparison.gaps
                if len(places) > moment.rows:
                    moment.rows, moment.shown = len(places), comparison
        if moment.rows:
            moment.metrics["reference_gap"] = float(moment.gaps.max())

    def _places(self, now: float, members: Mask) -> Ints:
        return self._recording.places(now, self._plan.window, self._learnt, members)

    def _tables(self, now: float, members: Mask) -> list[Floats]:
        places = np.sort(self._places(now, members))
        return np.split(
            self._recording.pooled(places).rows, places.searchsorted(self._recording.starts[1:-1])
        )

    def _last_window(self, tables: list[Floats], seen: ScoringInput) -> Evaluation:
        if not any(map(len, tables)):
            return Evaluation({})
        scorer = self._model.instance(tables, self._setting).scorer(self._algorithm, self._job)
        metrics = scorer.score(seen).metrics
        evaluation = scorer.conclude(seen)
        metrics |= evaluation.metrics
        evaluation.metrics = {name: metrics[name] for name in KEPT_METRICS if name in metrics}
        return evaluation

    def _tracking_gap(self) -> Metrics:
        gaps = [moment.metrics["reference_gap"] for moment in self._moments if moment.rows]
        return {"tracking_gap": float(np.percentile(gaps, 95))} if gaps else {}

    def _timeline(self, quantities: list[str]) -> Columns:
        moments = self._moments
        table: Columns = {
            "time": [self._recording.spell(moment.time) for moment in moments],
            "clock": [moment.time for moment in moments],
            "round": [moment.round for moment in moments],
            "rows": [moment.rows for moment in moments],
            "gap": [moment.metrics.get("reference_gap", math.nan) for moment in moments],
        }
        for name in quantities:
            table[name] = [one.shown.estimate.get(name) if one.shown else None for one in moments]
            table[f"exact {name}"] = [one.shown.exact.get(name) if one.shown else None for one in moments]
        return table

    def _alert_table(self) -> Columns:
        alerts = sorted(self._alerts.items(), key=lambda item: (item[1].time, item[0]))
        return {
            "node": [self._setting.node_ids[node] for (node, _), _ in alerts],
            "time": [self._recording.spell(alert.time, node) for (node, _), alert in alerts],
            "kind": [str(alert.kind) for _, alert in alerts],
            "column": [alert.column for _, alert in alerts],
            "score": [alert.score for _, alert in alerts],
            "clock": [alert.time for _, alert in alerts],
        }

    def _remarks(self, metrics: Metrics) -> list[str]:
        remarks = []
        if kinds := Counter(str(alert.kind) for alert in self._alerts.values()):
            counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
            left_out = f"{(~self._learnt).sum():,} of {len(self._learnt):,} readings were left out"
            remarks.append(f"Alerts: {counts}. {left_out}; see the table `alerts`.")
        if metrics.get("tracking_gap", 0.0) > self._plan.tolerance:
            remarks.append(
                f"It lagged by more than the tolerance of {self._plan.tolerance:g}; the table `timeline` "
                "shows when. A shorter `round` or a longer `window` leaves the nodes more time."
            )
        if self._emptied:
            last = self._recording.spell(self._moments[-1].time)
            remarks.append(f"No node has an estimate at the end, so the figures are those at {last}.")
        elif self._moments[-1].round < self._replay.rounds:
            remarks.append(f"The budget ends before the stream, which lasts {self._replay.rounds:,} rounds.")
        return remarks
