"""The meeting point of the run's thread and the server's: snapshots go one way, commands the other."""

import threading
from typing import Literal

import msgspec

from node_agent.errors import InputError
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from orchestrator.core.experiment import Task
from orchestrator.core.observer import Listener
from orchestrator.core.results import AlgorithmResult, RunResult
from orchestrator.problem import Score, ScoringInput
from orchestrator.watch.audience import Audience
from orchestrator.watch.commands import FaultRequest, event_for
from orchestrator.watch.stage import Latest, Layout, Stage, StageFrame
from orchestrator.watch.state import State, panels
from orchestrator.watch.story import Story

Speed = Literal["paused", "slow", "normal", "full"]

#: The seconds from one recorded round to the next. Records thin out, so a long run gathers speed.
FRAME_S = {"paused": 0.0, "slow": 1.0, "normal": 0.15, "full": 0.0}
MOST_COMMANDS = 1000


class RunState(State, kw_only=True):
    speed: Speed
    paced: bool  # whether the speed can be set
    steerable: bool  # whether commands are taken
    commands: list[str]  # those that are pending, or were never carried out
    stage: int = 0
    layout: Layout | None = None  # left out if the page has this stage's already
    frames: list[StageFrame] = []  # the running algorithm's; at the end every algorithm's, the best first


class Watcher(Listener):
    """`patience_s` is how long the first algorithm waits for a page to open."""

    def __init__(self, patience_s: float) -> None:
        self.url, self._patience_s = "", patience_s
        self._changed = threading.Condition()
        self._drawing = threading.Lock()
        self._audience, self._story = Audience(self._changed), Story()
        self._stage: Stage | None = None
        self._queue: list[Event] = []
        self._lapsed: list[str] = []
        self._speed: Speed = "normal"
        self._runner_listens = self._steerable = False

    # The run's thread

    def run_started(self, run: RunResult) -> None:
        with self._changed:
            self._story.open(run)

    def begin(self, task: Task) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._audience.present, self._patience_s)
            if not task.algorithm.central:
                self._stage = Stage(task, self._stage.number + 1 if self._stage else 1)
            self._story.begin(task, None if task.algorithm.central else self._stage)
            # Only the first trial's events are kept with the results.
            self._steerable = task.trial.index == 0 and not task.algorithm.central
            self._patience_s = self.pace_s = 0.0

    def update(self, snapshot: Snapshot, seen: ScoringInput | None, score: Score | None) -> None:
        with self._changed:
            self._story.add(snapshot, seen, score)
            if (stage := self._story.running) is None:
                return
            if score is None and stage.latest and snapshot.ready.any():  # it has just diverged
                seen, score = stage.latest.seen, stage.latest.score
            before, stage.latest = stage.round, Latest(snapshot, seen, score)
            while self._speed == "paused" and self._runner_listens and self._audience.expected:
                self._changed.wait(0.25)
            paced = self._audience.expected and self._steerable
            self.pace_s = FRAME_S[self._speed] / max(snapshot.round - before, 1) if paced else 0.0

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

    def task_ended(self, result: AlgorithmResult) -> None:
        with self._changed:
            if stage := self._story.running:
                self._lapsed += [
                    f"Not done, since {result.label} ended first: {stage.words(one)}"
                    for one in self._pending()
                ]
            self._queue, self._steerable = [], False
            self._story.end(result)

    def run_ended(self, run: RunResult) -> None:
        with self._changed:
            self._story.close(run)

    def finish(self, error: BaseException | None = None) -> None:
        """Let every open page see the end."""
        with self._changed:
            self._steerable = False
            self._story.finish(error)
            self._audience.see_out()

    # The server's threads

    def set_speed(self, speed: Speed) -> None:
        with self._changed:
            self._speed = speed
            self._changed.notify_all()

    def leave(self, page: str) -> None:
        with self._changed:
            self._audience.left(page)

    def submit(self, command: FaultRequest) -> None:
        """Raises `InputError`, with a message for the user."""
        with self._changed:
            stage = self._story.running
            if stage is None or command.stage != stage.number:
                raise InputError("That algorithm is no longer running.")
            if not (self._steerable and self._runner_listens):
                raise InputError("Commands are taken in the first trial of a run in lockstep.")
            if len(stage.added) + len(self._queue) >= MOST_COMMANDS:
                raise InputError(f"An algorithm's run takes at most {MOST_COMMANDS:,} commands.")
            self._queue.append(event_for(command, stage, self._queue))
            self._lapsed = []

    def state(self, known_stage: int, page: str = "") -> RunState:
        with self._changed:
            self._audience.asked(page)
            story, stage = self._story.copy(), self._stage
            paused = self._speed == "paused" and self._runner_listens
            when = "Pending until the run goes on" if paused else "Pending"
            state = RunState(
                title=story.title,
                lead=story.lead(paused),
                finished=story.finished,
                speed=self._speed,
                paced=self._runner_listens,
                steerable=self._steerable and self._runner_listens,
                commands=[
                    *self._lapsed,
                    *(f"{when}: {stage.words(one)}" for one in self._pending() if stage),
                ],
            )
        with self._drawing:
            state = msgspec.structs.replace(state, html=story.html(), panels=panels(story.charts()))
            if stage:
                state.stage = stage.number
                state.layout = stage.layout() if known_stage != stage.number else None
                shown = story.best_first() if story.finished else [stage]
                state.frames = [frame for one in shown if (frame := one.frame())]
        return state

    def _pending(self) -> list[Event]:
        stage = self._story.running
        return [*(one for one in stage.added if one.round > stage.round), *self._queue] if stage else []
