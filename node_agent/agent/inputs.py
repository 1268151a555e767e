"""Opens the source that an agent's settings name."""

import os
import shlex
import stat
from contextlib import closing
from pathlib import Path

from node_agent.agent.config import Config
from node_agent.data.sources import Intake, LogFile, Program, Source, SourceState, StandardInput
from node_agent.errors import InputError
from node_agent.transport.mqtt import MqttTransport

POLL_S, RETRY_S = 0.5, 10.0


class Subscription(Source):
    """Readings that a sensor publishes by itself."""

    def __init__(self, config: Config, intake: Intake) -> None:
        super().__init__(intake)
        self._access, self._topics = config.topic_access(), config.topics

    def _follow(self) -> None:
        self.caught_up.set()
        while not self._closing.is_set():
            try:
                self._listen()
            except InputError as refusal:
                self.state, self.detail = SourceState.WAITING, str(refusal)
                self._closing.wait(RETRY_S)

    def _listen(self) -> None:
        with closing(MqttTransport(self._access)) as transport:
            transport.subscribe(self._topics)
            while not self._closing.is_set():
                for publication in transport.poll(POLL_S):
                    self._intake.message(*publication)
                self.state = SourceState.RUNNING if transport.ready else SourceState.WAITING
                self.detail = "" if transport.ready else f"broker {transport.broker}: {transport.problem}"


def open_source(config: Config, intake: Intake, position: str) -> Source | None:
    if config.topics:
        return Subscription(config, intake).start()
    if config.reads_file:
        return LogFile(config.data, intake, position).start()
    if config.sensor or (config.data and not _is_piped()):
        return open_program(config, intake) or StandardInput(intake).start()
    return StandardInput(intake).start() if config.data else None


def open_program(config: Config, intake: Intake) -> Source | None:
    """The one that is named, or else a kit's own `sensor`, if it has one."""
    folder = Path(config.sensor_folder).resolve()
    if config.sensor:
        return Program(shlex.split(config.sensor), intake, folder).start()
    if config.sensor_folder and (folder / "sensor").is_file():
        return Program([str(folder / "sensor")], intake, folder).start()
    return None


def name_of(source: Source | None, config: Config) -> str:
    """A command's arguments may be secret, so they are left out."""
    if isinstance(source, Program):
        return f"program {Path(shlex.split(config.sensor or 'sensor')[0]).name}"
    if isinstance(source, Subscription):
        return f"topic {', '.join(config.topics)}"
    if isinstance(source, LogFile):
        return f"file {Path(config.data).name}"
    return "standard input" if source else "Agent.push"


def _is_piped() -> bool:
    """A service's standard input is /dev/null."""
    try:
        found = os.fstat(0)
    except OSError:
        return False
    return not (stat.S_ISCHR(found.st_mode) and found.st_rdev == Path(os.devnull).stat().st_rdev)
