"""The agents as the orchestrator hears them: who is there, who has gone, and what they have reported."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from node_agent.errors import InputError, RunError
from node_agent.runtime import wire
from node_agent.transport.mqtt import CONNECT_S, MqttTransport
from node_agent.transport.protocol import FORMAT, HEARTBEAT_S, Joiner, Order, Progress, Status, pieces_of
from node_agent.transport.topics import Topics
from orchestrator.deploy.launcher import Deployment
from orchestrator.scenario.runtime import RuntimeSpec

POLL_S = 0.1


@dataclass
class Member:
    """`status` is None while the agent is not known to be connected."""

    name: str
    status: Status | None = None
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
        self.launcher, self.spec = deployment.launcher, spec
        self.members: dict[str, Member] = {}
        self.link, self._topics = MqttTransport(deployment.access), Topics(deployment.fleet)
        self.link.subscribe(self._topics.orchestrator_rights().read)
        self.counts: Counter[str] = self.link.counts
        self.outages = 0
        self._session = ""
        self._connected_at = self._polled_at = time.monotonic()

    def connect(self) -> None:
        deadline = time.monotonic() + CONNECT_S
        while not self.link.ready:
            self.link.poll(POLL_S)
            if not self.link.ready and (time.monotonic() > deadline or self.link.absent):
                raise InputError(f"broker {self.link.broker}: cannot connect: {self.link.problem}")
        self._session = self.link.session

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
            if reasons := {member.name: reason for member in missing if (reason := self.death(member))}:
                name, reason = next(iter(reasons.items()))
                if not reason.startswith("silent"):
                    raise RunError(f"agent {name} did not start: {reason}")
                listed = ", ".join(member.name for member in missing[:30]) + ", …" * (len(missing) > 30)
                raise RunError(
                    f"{len(missing)} of {len(self.members)} agents are missing after "
                    f"{self.spec.wait_s:g} s (runtime.wait_s): {listed}"
                )

    def send(self, name: str, order: Order) -> None:
        try:
            pieces = pieces_of(order)
        except wire.WireError as error:
            raise RunError(f"Agent {name}'s job is too large: {error}; use more agents.") from error
        for piece in pieces:
            self.link.publish(self._topics.order(name), piece)

    def poll(self, timeout_s: float = POLL_S) -> list[tuple[str, Progress]]:
        """Take in what has come, and return the reports, each with its agent's name."""
        if (away_s := time.monotonic() - self._polled_at) > HEARTBEAT_S:  # nobody was listening
            for member in self.members.values():
                member.heard_at = min(member.heard_at + away_s, time.monotonic())
        mail = self.link.poll(timeout_s)
        self._polled_at = time.monotonic()
        self._mind_broker()
        reports = []
        for topic, payload, _ in mail:
            name, _, kind = topic.removeprefix(self._topics.agent("")).partition("/")
            if name not in self.members:
                self.counts["ignored_foreign"] += 1
            elif report := self._receive(self.members[name], kind, payload):
                reports.append((name, report))
        return reports

    def death(self, member: Member) -> str | None:
        """Why the agent must be taken for dead, if it must. A will is no proof: the agent may reconnect."""
        now = time.monotonic()
        silent_s = now - member.heard_at
        if (member.status is None or silent_s > 2 * HEARTBEAT_S) and now - member.asked_at > 3 * POLL_S:
            member.asked_at = now
            if reason := self.launcher.exited(member.name):
                return reason
        limit_s = self.spec.wait_s if member.starting else self.spec.timeout_s
        return f"silent for {limit_s:g} s" if self.link.ready and silent_s > limit_s else None

    def _mind_broker(self) -> None:
        now = time.monotonic()
        if self.link.session != self._session:
            self.outages += bool(self._session)
            self._session, self._connected_at = self.link.session, now
            for member in self.members.values():  # their silence was not their fault
                member.status, member.heard_at = None, now
        if not self._session:
            if now - self._connected_at > self.spec.timeout_s:
                raise RunError(
                    f"The broker has been away for {self.spec.timeout_s:g} s: {self.link.problem}."
                )
            self.launcher.tend()

    def _receive(self, member: Member, kind: str, payload: bytes) -> Progress | None:
        try:
            if kind == "status":
                self._take_status(member, msgspec.json.decode(payload, type=Status))
            elif whole := member.joiner.add(payload):
                return wire.decode(whole, Progress)
        except (ValueError, RecursionError, msgspec.DecodeError):
            self.counts["ignored_malformed"] += 1
        return None

    def _take_status(self, member: Member, status: Status) -> None:
        if status.format != FORMAT:
            self.counts["ignored_foreign"] += 1
        elif status.state != "gone":
            member.status, member.heard_at, member.starting = status, time.monotonic(), False
            member.beats += 1
        elif status.session == member.session:  # a late will is of an earlier session
            member.status = None
