"""The agent's loop: it proves its rights, takes orders, feeds its work, and says how it is."""

import secrets
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from node_agent.agent.checkpoints import unseal
from node_agent.agent.config import Config
from node_agent.agent.free import FreeRunning
from node_agent.agent.lockstep import Lockstep
from node_agent.agent.session import Context, Session, in_words, log
from node_agent.errors import InputError, RunError
from node_agent.plugins import load_plugin
from node_agent.runtime import wire
from node_agent.transport import frames
from node_agent.transport.base import Publication
from node_agent.transport.mqtt import CONNECT_S, MqttTransport
from node_agent.transport.protocol import (
    FORMAT,
    HEARTBEAT_S,
    Assign,
    Go,
    Install,
    Joiner,
    Order,
    Retire,
    Status,
    Watch,
)
from node_agent.transport.topics import Topics

ECHOES = 5  # a second apart
#: An agent goes back to its stored job when the orchestrator's run has stood still for this long.
ABANDONED_S = 120.0
COMPLAIN_S = 60.0

_ORDER: Any = Order


class Agent:
    def __init__(self, config: Config) -> None:
        self._config, self._name, self._topics = config, config.agent_name, Topics(config.fleet)
        self._link = MqttTransport(config.access(), self._will)
        _check_writable(config.state_folder)
        for plugin in config.plugins:
            load_plugin(Path(plugin))
        readings = None
        if config.data:
            from node_agent.agent.readings import Readings

            readings = Readings(config)
        self._context = Context(config, self._link, self._topics, readings)
        self._orders, self._joiner = self._topics.order(self._name), Joiner()
        self._stored = _read_job(Path(config.job)) if config.job else None
        self._work: Session | None = None
        self._refused = ("", "")  # a run, and why
        self._session, self._status_at, self._complain_at = "", 0.0, time.monotonic() + CONNECT_S / 2
        self._moved = (0, 0), 0.0  # the work's attempt and round, and since when
        self._take_up(self._stored_work())

    def serve(self) -> None:
        """Runs until a signal ends it. Raises `InputError` if the broker refuses the agent."""
        try:
            self._prove_rights()
            self._take_up(self._work)
            wait_s = 0.0
            while True:
                for topic, payload, _ in self._link.poll(wait_s):
                    self._receive(topic, payload)
                wait_s = min(self._advance(), self._keep_in_touch())
        finally:
            self._take_up(None)

    def _prove_rights(self) -> None:
        """A broker drops a forbidden message without a word, so send one to each own topic and await it."""
        unheard, word = set(self._topics.echoes(self._name, self._config.nodes)), secrets.token_bytes(8)
        self._link.subscribe(unheard)
        tries: Counter[str] = Counter()  # by session
        again_at = 0.0
        while unheard:
            self._log_connection()
            if self._link.ready and time.monotonic() > again_at:
                again_at = time.monotonic() + 1
                tries[self._session] += 1
                if tries[self._session] > ECHOES:
                    raise InputError(
                        f"broker {self._link.broker}: this user may not write and read {min(unheard)}; "
                        "check the node id, the fleet's name and the credentials"
                    )
                for topic in unheard:
                    self._link.publish(topic, word)
            unheard -= {topic for topic, payload, _ in self._link.poll(0.1) if payload == word}

    def _receive(self, topic: str, payload: bytes) -> None:
        work = self._work
        try:
            if work and topic in work.senders:
                work.take(frames.unpack(payload, work.assign.run, work.senders[topic]))
            elif topic != self._orders:
                self._context.ignore("foreign")
            elif whole := self._joiner.add(payload):
                self._obey(wire.decode(whole, _ORDER))
        except wire.WireError as error:
            self._context.ignore(str(error) if isinstance(error, frames.Rejected) else "malformed")

    def _obey(self, order: Order) -> None:
        work = self._work
        if isinstance(order, Assign):
            if work is None or order.run != work.assign.run:
                self._accept(order)
            self._status_at = 0.0
        elif isinstance(order, Watch | Install | Retire):
            return
        elif work is None or order.run != work.assign.run or work.assign is self._stored:
            self._context.ignore("stale")
        elif isinstance(order, Go):
            try:
                work.go(order)
            except Exception as error:
                self._stumble(work, error)
        else:
            self._take_up(self._stored_work())

    def _accept(self, assign: Assign) -> None:
        try:
            work = (FreeRunning if assign.job.faults.free_running else Lockstep)(assign, self._context)
        except Exception as error:  # whatever an algorithm makes of these parameters and data
            self._refused = assign.run, in_words(error)
            log.warning("refused a job: %s", self._refused[1])
        else:
            self._take_up(work)

    def _stored_work(self) -> Session | None:
        try:
            return FreeRunning(self._stored, self._context, stored=True) if self._stored else None
        except Exception as error:
            raise InputError(f"{self._config.job}: this agent cannot run it: {in_words(error)}") from error

    def _take_up(self, work: Session | None) -> None:
        if self._work and self._work is not work:
            with suppress(Exception):
                self._work.end()
        if work and work is not self._work:
            log.info("running %s", work.algorithm.name)
        self._work, self._refused, self._status_at = work, ("", ""), 0.0
        self._link.subscribe([self._orders, *(work.senders if work else ())])

    def _advance(self) -> float:
        if self._work is None:
            return HEARTBEAT_S
        try:
            return self._work.advance()
        except Exception as error:
            if self._work.assign is self._stored:
                raise RunError(f"{self._config.job}: the job failed: {in_words(error)}") from error
            self._stumble(self._work, error)
            return 0.0

    def _stumble(self, work: Session, error: Exception) -> None:
        work.problem, self._status_at = in_words(error), 0.0
        self._context.ignore("unfit")
        log.warning("round %d raised %s", work.host.round, work.problem)

    def _keep_in_touch(self) -> float:
        """Returns the seconds until the next heartbeat."""
        now = time.monotonic()
        if now < self._status_at and self._session == self._link.session:
            return self._status_at - now
        self._log_connection()
        if readings := self._context.readings:
            if readings.failure:
                raise readings.failure
            if news := readings.news():
                log.warning("%s", news)
        if not self._link.ready:
            self._status_at = 0.0
            return HEARTBEAT_S
        self._leave_if_abandoned(now)
        if self._link.ready:
            self._status_at = now + HEARTBEAT_S
            if not self._link.congested:
                self._link.publish(self._topics.status(self._name), msgspec.json.encode(self._status()))
            with suppress(OSError):
                self._config.health_file.touch()
        return HEARTBEAT_S

    def _leave_if_abandoned(self, now: float) -> None:
        if self._work and self._stored and self._work.assign is not self._stored:
            place = self._work.attempt, self._work.host.round
            if place != self._moved[0] or not self._moved[1]:
                self._moved = place, now
            elif now - self._moved[1] > ABANDONED_S:
                self._moved = (0, 0), 0.0
                self._take_up(self._stored_work())

    def _log_connection(self) -> None:
        link, now = self._link, time.monotonic()
        if link.session and link.session != self._session:
            log.info("connected to %s", link.broker)
            self._complain_at = now
        elif not link.session and now > self._complain_at:
            log.warning("broker %s: %s; trying again", link.broker, link.problem)
            self._complain_at = now + COMPLAIN_S
        self._session = link.session

    def _status(self) -> Status:
        status = Status(format=FORMAT, session=self._session, state="idle", own_data=bool(self._config.data))
        if self._refused[0]:
            status.state, (status.run, status.problem) = "refused", self._refused
            self._refused = "", ""
        elif self._work:
            self._work.fill_in(status)
        return status

    def _will(self, session: str) -> Publication:
        will = Status(format=FORMAT, session=session, state="gone")
        return Publication(self._topics.status(self._name), msgspec.json.encode(will))


def _read_job(path: Path) -> Assign:
    try:
        return unseal(path.read_bytes(), Assign)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except wire.WireError as error:
        raise InputError(f"{path}: not a stored job: {error}") from error


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "probe").touch()
        (folder / "probe").unlink()
    except OSError as error:
        raise InputError(f"--state {folder}: cannot keep checkpoints there: {error.strerror}") from error
