"""An agent inside a program of the user's own, which hands it each reading."""

import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Self

import msgspec

from node_agent.agent.config import load_config
from node_agent.agent.loop import Loop
from node_agent.arrays import Plain, to_json
from node_agent.errors import InputError, RunError


class Agent:
    """Runs a device's kit in a thread, from `with` to the end of the block.

    `settings` override the keys of the file, as in `Agent("agent.toml", state="/var/lib/mine")`.
    """

    def __init__(self, config: str | Path, **settings: object) -> None:
        try:
            self._config = load_config(Path(config), settings)
        except TypeError as error:
            raise InputError(f"Agent: {error}") from error
        if self._config.data == "-":  # the program's standard input is its own
            self._config.data = ""
        problems = self._config.problems()
        if not (self._config.job and self._config.columns and len(self._config.nodes) == 1):
            problems.append(f"{config}: needs one node, a `job` and `columns`; provision with --data -")
        if problems:
            raise InputError(*problems)
        self._loop: Loop | None = None
        self._thread = threading.Thread()
        self._failure: Exception | None = None
        self._serving = False

    def __enter__(self) -> Self:
        self._loop, self._failure = Loop(self._config, pushed=True), None
        self._thread = threading.Thread(target=self._serve, args=[self._loop], name="consensor", daemon=True)
        self._serving = True
        self._thread.start()
        return self

    def __exit__(self, *failure: object) -> None:
        if self._loop:
            self._loop.stop()
            self._thread.join()

    def push(
        self, reading: Mapping[str, object] | Sequence[object], time: float | datetime | None = None
    ) -> list[Plain]:
        """Take one reading, by column name or in the columns' order, and return the alerts that it raises.

        `time` is Unix time or a `datetime`, by default now. A reading that lacks a value is only counted.
        Raises `InputError` if a column is absent, or with whatever has ended the agent.
        """
        loop = self._loop
        if loop is None or loop.sensor is None or not self._serving:
            ended = "its node is retired" if loop and loop.retired else "use it inside a `with` block"
            raise self._failure or RunError(f"the agent is not running: {ended}")
        if time is not None and isinstance(time, datetime):
            time = time.timestamp()
        with loop.lock:
            alerts = loop.sensor.push(reading, time)
            return msgspec.json.decode(to_json(loop.raise_alerts(alerts))) if alerts else []

    @property
    def estimate(self) -> Plain | None:
        """The node's estimate as it is published, or None until it has one."""
        estimate = self._loop.controller.estimate if self._loop else None
        return msgspec.json.decode(to_json(estimate)) if estimate and estimate.estimate else None

    def _serve(self, loop: Loop) -> None:
        try:
            with loop:
                loop.serve()
                self._serving = False  # before the journal is closed
        except Exception as error:
            self._failure = error
        finally:
            self._serving = False
