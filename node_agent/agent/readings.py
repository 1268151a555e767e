"""A device's own readings. They go into its node's data and nowhere else."""

import sys
import threading
import time
from collections import Counter, deque
from pathlib import Path

import numpy as np

from node_agent.agent.config import Config
from node_agent.arrays import Floats, Plain
from node_agent.data.tables import read_rows, stream_rows
from node_agent.errors import InputError

#: Rows are a backlog while this many come in a glance, for at most this long.
BACKLOG_ROWS, GLANCE_S, BACKLOG_S = 50, 0.25, 20.0


class Readings:
    """A file is read once. Standard input is read as it comes, and its newest rows are kept."""

    def __init__(self, config: Config) -> None:
        self.changed, self._told = False, 0
        self.skipped: Counter[str] = Counter()
        self.failure: InputError | None = None  # of the stream
        self._config, self._lock = config, threading.Lock()
        self._fresh: deque[Floats] = deque(maxlen=config.keep_rows)
        self._rows: Floats = np.empty((0, len(config.columns)))
        self.streaming, self._count = config.data == "-", 0
        if self.streaming:
            self._catch_up()
            return
        self._rows = read_rows(
            Path(config.data), config.columns, config.missing, config.decimal, self.skipped
        )
        if not len(self._rows):
            raise InputError(f"{config.data}: no row has all of {', '.join(config.columns)}")

    def replace_in(self, data: Plain) -> Plain:
        """A node's data with these readings as its rows."""
        wanted, width = data.get("rows"), self._rows.shape[1]
        if wanted is None:
            raise InputError("--data: this problem takes no table of readings")
        if wanted.shape[1] != width:
            raise InputError(f"--columns: the job needs {wanted.shape[1]} columns, not {width}")
        with self._lock:
            fresh, self.changed = list(self._fresh), False
            self._fresh.clear()
        if fresh:
            self._rows = np.concatenate([self._rows, fresh])[-self._config.keep_rows :]
        return {**data, "rows": self._rows}

    def news(self) -> str:
        """The lines skipped so far, each time that their number has doubled."""
        skipped = self.skipped.copy()
        if skipped.total() < max(2 * self._told, 1):
            return ""
        self._told = skipped.total()
        reasons = ", ".join(f"{count} ({reason})" for reason, count in skipped.items())
        return f"--data {self._config.data}: lines skipped: {reasons}"

    def _catch_up(self) -> None:
        """Start following, and let a backlog such as a piped file come in before any job begins."""
        follower = threading.Thread(target=self._follow, daemon=True)
        follower.start()
        deadline, before = time.monotonic() + BACKLOG_S, -BACKLOG_ROWS
        while follower.is_alive() and self._count - before >= BACKLOG_ROWS and time.monotonic() < deadline:
            before = self._count
            follower.join(GLANCE_S)

    def _follow(self) -> None:
        config = self._config
        # A stream of its own: Python aborts if it exits while a thread is reading `sys.stdin`.
        with open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False) as stream:
            try:
                for row in stream_rows(stream, config.columns, config.missing, config.decimal, self.skipped):
                    with self._lock:
                        self._fresh.append(row)
                        self._count += 1
                        self.changed = True
            except InputError as error:
                self.failure = InputError(*(f"standard input: {problem}" for problem in error.problems))
