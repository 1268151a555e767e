"""The agents as the orchestrator hears them: who is there, who has gone, and what they have reported."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from node_agent.errors import InputError, RunError
from node_agent.runtime import wire
from node_agent.transport.mqtt import CONNECT_S, MqttTransport
from node_agent.transport.protocol import (
    FORMAT,
    HEARTBEAT_S,
    Heartbeat,
    Joiner,
    Order,
    Progress,
    Watch,
    pieces_of,
)
from node_agent.transport.topics import Topics
from orchestrator.deploy.launcher import Deployment
from orchestrator.network.names import listing
from orchestrator.scenario.runtime import RuntimeSpec

POLL_S = 0.1
#: A device on its stored job reports only while it is reminded that somebody listens.
REMIND_S = 2.0


@dataclass
class Member:
    """`status` is None while the agent is not known to be connected."""

    name: str
    status: Heartbeat | None = None
    heard_at: float = 0.0
    starting: bool = True  # not heard since it was started
    started: bool = False  # by the launcher, and not killed since
    asked_at: float = 0.0  # when the launcher was last asked about it
    beats: int = 0
    joiner: Joiner = field(default_factory=Joiner)

    @property
    def session(self) -> str:
        return self.status.session if self.status else ""


class AgentPool:
    def __init__(self, deployment: Deployment, spec: RuntimeSpec) -> None:
        self.deployment, self.launcher, self.spec = deployment, deployment.launcher, spec
        self.members: dict[str, Member] = {}
        self.transport, self._topics = MqttTransport(deployment.access), Topics(deployment.fleet)
        self.transport.subscribe(self._topics.orchestrator_rights().read)
        self.counts: Counter[str] = self.transport.counts
        self.outages = 0
        self._session = ""
        self._broker_heard_at = self._polled_at = self._remind_at = time.monotonic()
        self._confirming = False

    def connect(self) -> None:
        deadline = time.monotonic() + CONNECT_S * len(self.deployment.access.endpoints)
        while not self.transport.ready:
            self.transport.poll(POLL_S)
            if not self.transport.ready and (time.monotonic() > deadline or self.transport.absent):
                raise InputError(f"broker {self.transport.broker}: cannot connect: {self.transport.problem}")
        self._session, self._broker_heard_at = self.transport.session, time.monotonic()

    def begin_task(self) -> None:
        """Count afresh, and start any agent that an earlier task left dead."""
        self.counts.clear()
        for name, member in self.members.items():
            if not member.started or (member.status is None and self.launcher.exited(name)):
                self.start(name)

    def start(self, name: str) -> None:
        """Start an agent, or expect one to be started elsewhere."""
        self.members[name] = Member(name, heard_at=time.monotonic(), started=True)
        self.launcher.start(name)

    def kill(self, name: str) -> None:
        self.launcher.kill(name)
        self.members[name] = Member(name)

    def assemble(self, names: Iterable[str]) -> None:
        """Start these agents, and wait until all have called in."""
        for name in names:
            self.start(name)
        while missing := [member for member in self.members.values() if member.status is None]:
            self.poll()
            for member in missing:
                if reason := self._exit(member):
                    raise RunError(f"agent {member.name} did not start: {reason}")
            if any(map(self._silence, missing)):
                raise RunError(
                    f"{len(missing)} of {len(self.members)} agents are missing after "
                    f"{self.spec.wait_s:g} s (runtime.wait_s): {listing([one.name for one in missing], 30)}"
                )

    def send(self, name: str, order: Order) -> None:
        try:
            pieces = pieces_of(order)
        except wire.WireError as error:
            raise RunError(f"Agent {name}'s job is too large: {error}; use more agents.") from error
        for piece in pieces:
            self.transport.publish(self._topics.order(name), piece)

    def poll(self, timeout_s: float = POLL_S) -> list[tuple[str, Progress]]:
        """Take in what has come, and return the reports, each with its agent's name."""
        if (away_s := time.monotonic() - self._polled_at) > HEARTBEAT_S:  # nobody was listening
            self._broker_heard_at += away_s
            for member in self.members.values():
                member.heard_at = min(member.heard_at + away_s, time.monotonic())
        arrived = self.transport.poll(timeout_s)
        self._polled_at = time.monotonic()
        self._check_broker(bool(arrived))
        self._remind()
        reports = []
        for topic, payload, _ in arrived:
            name, _, kind = topic.removeprefix(self._topics.agent("")).partition("/")
            if name not in self.members:
                self.counts["ignored_foreign"] += 1
            elif report := self._receive(self.members[name], kind, payload):
                reports.append((name, report))
        return reports

    def death(self, member: Member) -> str | None:
        """Why the agent must be taken for dead, if it must. A will is no proof: the agent may reconnect."""
        return self._exit(member) or self._silence(member)

    def _exit(self, member: Member) -> str | None:
        now = time.monotonic()
        if (member.status and now - member.heard_at < 2 * HEARTBEAT_S) or now - member.asked_at < 3 * POLL_S:
            return None
        member.asked_at = now
        return self.launcher.exited(member.name)

    def _silence(self, member: Member) -> str | None:
        """Only the time for which the broker is known to have been working counts against an agent."""
        limit_s = self.spec.wait_s if member.starting else self.spec.timeout_s
        silent_s = self._broker_heard_at - member.heard_at
        return f"silent for {limit_s:g} s" if self.transport.ready and silent_s > limit_s else None

    def _check_broker(self, heard: bool) -> None:
        now, transport = time.monotonic(), self.transport
        if transport.session != self._session:
            self.outages += bool(self._session)
            self._session, self._confirming = transport.session, True
            for member in self.members.values():
                member.status, member.heard_at = None, now
        if heard or (self._confirming and transport.ready):
            if now - self._broker_heard_at > 2 * HEARTBEAT_S:  # their silence was not their fault
                for member in self.members.values():
                    member.heard_at = min(member.heard_at + now - self._broker_heard_at, now)
            self._broker_heard_at, self._confirming = now, False
        elif not transport.ready and now - self._broker_heard_at > self.spec.timeout_s:
            raise RunError(f"The broker has been away for {self.spec.timeout_s:g} s: {transport.problem}.")
        elif not self._session:
            self.launcher.tend()
        elif now - self._broker_heard_at > 1.25 * HEARTBEAT_S:
            transport.confirm()
            self._confirming = True

    def _remind(self) -> None:
        if self.launcher.controls or not self.transport.ready or time.monotonic() < self._remind_at:
            return
        self._remind_at = time.monotonic() + REMIND_S
        for name, member in self.members.items():
            if member.status is None or member.status.stored:
                self.send(name, Watch())

    def _receive(self, member: Member, kind: str, payload: bytes) -> Progress | None:
        try:
            if kind == "status":
                self._take_status(member, msgspec.json.decode(payload, type=Heartbeat))
            elif whole := member.joiner.add(payload):
                return wire.decode(whole, Progress)
        except (ValueError, RecursionError, msgspec.DecodeError):
            self.counts["ignored_malformed"] += 1
        return None

    def _take_status(self, member: Member, status: Heartbeat) -> None:
        if status.format != FORMAT:
            self.counts["ignored_foreign"] += 1
        elif status.state != "gone":
            member.status, member.heard_at, member.starting = status, time.monotonic(), False
            member.beats += 1
        elif status.session == member.session:  # a late will is of an earlier session
            member.status = None
