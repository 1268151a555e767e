"""Sources that feed an `Intake` from a thread of their own."""

import math
import os
import select
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Self

from node_agent.data.sources.intake import Intake
from node_agent.data.tables import files
from node_agent.processes import Supervisor

POLL_S = 0.25
READ_BYTES = 1 << 16
_BATCH_LINES = 1000
_BACKLOG_LINES = 50  # more than this in one poll are not live


class SourceState(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"  # for a file that is absent or cannot be read
    RESTARTING = "restarting"
    ENDED = "ended"


class Source(ABC):
    def __init__(self, intake: Intake) -> None:
        self.state, self.detail = SourceState.RUNNING, ""
        self.caught_up = threading.Event()  # set once what was already there has been read
        self._intake, self._closing = intake, threading.Event()
        self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)

    def start(self) -> Self:
        self._thread.start()
        return self

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(timeout=10)

    @abstractmethod
    def _follow(self) -> None:
        """Feed the intake until the input ends or `_closing` is set."""

    def _run(self) -> None:
        try:
            self._follow()
        except OSError as error:
            self.detail = str(error.strerror)
        finally:
            self.state = SourceState.ENDED
            self.caught_up.set()

    def _feed(self, line: bytes, position: str = "") -> None:
        while not self._closing.is_set():
            if self._intake.wait_for_room(POLL_S):
                self._intake.line(line, position)
                return

    def _feed_all(self, lines: Sequence[bytes]) -> None:
        for start in range(0, len(lines), _BATCH_LINES):
            batch = lines[start : start + _BATCH_LINES]
            while not self._intake.wait_for_room(POLL_S, len(batch)):
                if self._closing.is_set():
                    return
            self._intake.lines(batch)


class Splitter:
    """Cuts bytes into lines. Of a line past the limit it holds only enough to have it refused."""

    def __init__(self) -> None:
        self.unfinished = b""

    def lines(self, chunk: bytes) -> list[bytes]:
        """Those that the chunk completes."""
        lines = chunk.splitlines(keepends=True)
        lines[0] = (self.unfinished + lines[0])[: files.MAX_LINE_CHARACTERS + 1]
        self.unfinished = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        return lines


class StandardInput(Source):
    """Reads the descriptor itself: Python aborts if it exits while a thread is reading `sys.stdin`."""

    def __init__(self, intake: Intake, descriptor: int = 0) -> None:
        super().__init__(intake)
        self._descriptor = descriptor

    def _follow(self) -> None:
        splitter, count, glance_at = Splitter(), 0, time.monotonic() + POLL_S
        while not self._closing.is_set():
            if select.select([self._descriptor], [], [], POLL_S)[0]:
                chunk = os.read(self._descriptor, READ_BYTES)
                lines = splitter.lines(chunk or b"\n")
                self._feed_all(lines)
                count += len(lines)
                if not chunk:
                    self.detail = "standard input has ended"
                    return
            if time.monotonic() >= glance_at:
                if count < _BACKLOG_LINES:
                    self.caught_up.set()
                count, glance_at = 0, time.monotonic() + POLL_S


class Program(Source):
    """A sensor's program, started again when it ends or prints nothing for `silence_s`."""

    def __init__(
        self, command: Sequence[str], intake: Intake, cwd: Path | None = None, silence_s: float | None = None
    ) -> None:
        super().__init__(intake)
        self._supervisor = Supervisor(command, silence_s or math.inf, cwd)

    def _follow(self) -> None:
        self.caught_up.set()
        with self._supervisor as supervisor:
            while not self._closing.is_set():
                self._feed_all(list(supervisor.lines(POLL_S)))
                self.detail = supervisor.problem
                self.state = SourceState.RUNNING if supervisor.running else SourceState.RESTARTING
