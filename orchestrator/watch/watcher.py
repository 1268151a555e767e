"""The meeting point of the run's thread and the server's: snapshots go one way, commands the other."""

import threading
import time
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from node_agent.arrays import Plain
from node_agent.errors import InputError
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from orchestrator.common import limits
from orchestrator.common.formatting import figure, printable
from orchestrator.core.experiment import Task, Trial
from orchestrator.core.observer import Listener
from orchestrator.figures import charts, names
from orchestrator.problem import Score, ScoringInput
from orchestrator.report import progress
from orchestrator.watch.stage import Stage

Speed = Literal["paused", "slow", "normal", "full"]

#: The seconds from one recorded round to the next. Records thin out, so a long run gathers speed.
FRAME_S = {"paused": 0.0, "slow": 1.0, "normal": 0.15, "full": 0.0}
#: A page that has not asked for this long is gone, and the run goes on at full speed.
ABSENT_S = 15.0
#: The longest that the command lingers for a page to fetch the last frame.
FAREWELL_S = 5.0
MOST_COMMANDS, MOST_POINTS = 1000, 600
_METRICS = ("msd_db", "reference_gap")


class Command(msgspec.Struct, forbid_unknown_fields=True):
    stage: int  # which algorithm's run the user was looking at
    kind: Literal["cut", "sleep", "heal"]
    nodes: Annotated[list[str], Meta(max_length=2)] = []
    rounds: Annotated[int, Meta(ge=1, le=limits.MAX_ROUNDS)] = 50


@dataclass
class Trail:
    """One algorithm's errors so far. Older points thin out, so that it stays small."""

    label: str
    central: bool
    points: list[tuple[int, dict[str, float]]] = field(default_factory=list)

    def add(self, round: int, score: Score) -> None:
        if len(self.points) >= MOST_POINTS:
            self.points = self.points[::2]
        self.points.append((round, {name: score.metrics[name] for name in _METRICS if name in score.metrics}))


class Watcher(Listener):
    """`patience_s` is how long the first algorithm waits for a page to open."""

    def __init__(self, patience_s: float) -> None:
        self.url, self._patience_s = "", patience_s
        self._changed = threading.Condition()
        self._drawing = threading.Lock()
        self._stage: Stage | None = None
        self._trial: Trial | None = None
        self._trails: list[Trail] = []
        self._queue: list[Event] = []
        self._speed: Speed = "normal"
        self._asked_at = -np.inf
        self._commanded = 0
        self._runner_listens = self._steerable = self._finished = self._finish_seen = False

    def begin(self, task: Task) -> None:
        with self._changed:
            self._changed.wait_for(self._watched, self._patience_s)
            if self._trial is not task.trial:
                self._trial, self._trails = task.trial, []
            self._trails.append(Trail(task.entry.label, task.algorithm.central))
            if not task.algorithm.central:
                self._stage = Stage(task, self._stage.number + 1 if self._stage else 1)
            # Only the first trial's events are kept with the results.
            self._steerable = task.trial.index == 0 and not task.algorithm.central
            self._queue, self._commanded, self._patience_s, self.pace_s = [], 0, 0.0, 0.0

    def update(self, snapshot: Snapshot, seen: ScoringInput | None, score: Score | None) -> None:
        with self._changed:
            if score:
                self._trails[-1].add(snapshot.round, score)
            if self._trails[-1].central or self._stage is None:
                return
            before = self._stage.latest[0].round if self._stage.latest else 0
            self._stage.latest = snapshot, seen, score
            while self._speed == "paused" and self._runner_listens and self._watched():
                self._changed.wait(0.25)
            paced = self._watched() and self._steerable
            self.pace_s = paced * FRAME_S[self._speed] / max(snapshot.round - before, 1)

    def event(self, event: Event) -> None:
        if self._stage:
            self._stage.added.append(event)

    def commands(self) -> list[Event]:
        self._runner_listens = True
        if not self._queue:
            return []
        with self._changed:
            taken, self._queue = self._queue, []
        return taken

    def finish(self) -> None:
        """Let an open page see the end."""
        with self._changed:
            self._finished, self._steerable = True, False
            self._changed.wait_for(lambda: self._finish_seen or not self._watched(), FAREWELL_S)

    def set_speed(self, speed: Speed) -> None:
        with self._changed:
            self._speed = speed
            self._changed.notify_all()

    def submit(self, command: Command) -> None:
        """Raises `InputError`, with a message for the user."""
        with self._changed:
            if self._stage is None or command.stage != self._stage.number:
                raise InputError("that algorithm is not running")
            if not (self._steerable and self._runner_listens):
                raise InputError("commands are taken in the first trial of a run in lockstep")
            if self._commanded >= MOST_COMMANDS:
                raise InputError(f"an algorithm's run takes at most {MOST_COMMANDS:,} commands")
            self._queue.append(self._stage.event_for(command.kind, command.nodes, command.rounds))
            self._commanded += 1

    def state(self, known_stage: int) -> Plain:
        """All that the page shows. The layout is left out if the page has this stage's already."""
        with self._changed:
            self._asked_at, self._finish_seen = time.monotonic(), self._finished
            self._changed.notify_all()
            stage, trails = (
                self._stage,
                [Trail(one.label, one.central, one.points[:]) for one in self._trails],
            )
            state: Plain = {"finished": self._finished, "speed": self._speed, "paced": self._runner_listens}
            state["steerable"] = self._steerable and self._runner_listens
        if stage is None:
            return state
        with self._drawing:
            state |= {"stage": stage.number, "frame": stage.frame()}
            state["layout"] = stage.layout() if known_stage != stage.number else None
        trial = f", trial {stage.task.trial.index + 1:,}" * bool(stage.task.trial.index)
        state["title"] = printable(stage.task.entry.label) + trial
        return state | {"charts": [chart for name in _METRICS if (chart := _chart(trails, name))]}

    def _watched(self) -> bool:
        return time.monotonic() - self._asked_at < ABSENT_S


def _chart(trails: list[Trail], metric: str) -> Plain | None:
    """Its title has the figure of the algorithm on show. Central algorithms are levels."""
    last = max((one.points[-1][0] for one in trails if one.points and not one.central), default=1)
    traces, latest = [], None
    for at, trail in enumerate(trails):
        points = np.array([(round, own[metric]) for round, own in trail.points if metric in own])
        if not trail.central:
            latest = points[-1, 1] if len(points) else None
        if len(points) and not trail.central:
            values = progress.drawable(points[:, 1], metric)
            traces.append(charts.line(trail.label, points[:, 0], values, charts.colour(at)))
        elif len(points) and metric == "msd_db":
            traces.append(charts.line(trail.label, [0, last], points[[-1, -1], 1], charts.colour(at), "dash"))
    x, y = charts.axis("rounds", rangemode="tozero"), charts.axis("", names.is_logarithmic(metric))
    chart = charts.chart(traces, x, y, 210, showlegend=len(trails) > 1, uirevision=metric)
    title = f"{names.heading(metric)}: {figure(metric, latest)}"
    return chart | {"metric": metric, "title": title} if traces else None
