"""Which session an agent runs. It takes mail and the time, returns actions, and does no I/O.

An agent with a stored job runs that whenever no orchestrator has borrowed it. Orders select among the
algorithms that the agent already has; none names a file or a command.
"""

import math
from contextlib import suppress
from typing import Any, Protocol

from node_agent.agent.actions import Action, Conditions, Leave, Show, StoreJob
from node_agent.agent.estimates import relabelled
from node_agent.agent.free import FreeRunning
from node_agent.agent.lockstep import Lockstep
from node_agent.agent.session import Context, Session, log
from node_agent.agent.standing import StandingJob
from node_agent.data.feed import Feed
from node_agent.data.sources import InputRecord
from node_agent.errors import InputError, in_words
from node_agent.runtime import wire
from node_agent.status import Status
from node_agent.transport import frames
from node_agent.transport.base import Publication
from node_agent.transport.protocol import (
    FORMAT,
    WATCH_S,
    Assign,
    Currency,
    Estimate,
    Go,
    Heartbeat,
    Install,
    Joiner,
    Order,
    Retire,
    Stop,
)

#: An agent goes back to its stored job when the orchestrator's run has stood still for this long.
ABANDONED_S = 120.0
#: A stored job whose algorithm has failed starts again after this long.
RETRY_S = 30.0

_ORDER: Any = Order


class OwnSensor(Protocol):
    """The device's own data: readings in a `feed`, or else records."""

    @property
    def feed(self) -> Feed | None: ...

    def follow(self, assign: Assign) -> None:
        """Read as this stored job asks."""

    def records(self) -> list[InputRecord]: ...


class Controller:
    """Building one raises if the `stored` job cannot run. `estimate` is the last that it gave."""

    def __init__(
        self, context: Context, stored: Assign | None, inputs: OwnSensor | None, estimate: Estimate | None
    ) -> None:
        self._context, self.stored, self._inputs, self.estimate = context, stored, inputs, estimate
        self._orders, self._joiner = context.topics.order(context.config.agent_name), Joiner()
        self._echo = context.topics.echo(context.config.agent_name)
        self.news = False  # the status has changed in a way that an orchestrator waits for
        self.watched_until = -math.inf
        self.install_problem = ""
        self._refused = ("", "")  # a run, and why
        self._progress = (0, 0), math.inf  # the session's attempt and round, and since when
        self.session: Session | None = self._standing(stored) if stored else None
        if self.session:
            log.info("running %s", self.session.algorithm.name)

    @property
    def subscriptions(self) -> list[str]:
        return [self._orders, self._echo, *(self.session.senders if self.session else ())]

    @property
    def due(self) -> float:
        return self.session.due if self.session else math.inf

    def receive(self, publication: Publication, conditions: Conditions) -> list[Action]:
        topic, payload, retained = publication
        try:
            if self.session and topic in self.session.senders:
                self._take_frame(self.session, self.session.senders[topic], payload, conditions)
            elif topic == self._echo:
                if isinstance(self.session, FreeRunning):
                    self.session.hear_echo(payload)
            elif topic != self._orders:
                self._context.ignore("foreign")
            elif payload and (whole := self._joiner.add(payload)):
                order = wire.decode(whole, _ORDER)
                if not retained:
                    self.news |= conditions.now >= self.watched_until
                    self.watched_until = conditions.now + WATCH_S
                return self._obey(order, conditions)
        except wire.WireError:
            self._context.ignore("malformed")
        return []

    def advance(self, conditions: Conditions) -> list[Action]:
        """Call it only when it is `due`."""
        session = self.session
        assert session
        if isinstance(session, StandingJob):
            if session.problem:
                return self._resume_stored(conditions)
            session.watched_until = self.watched_until
        try:
            actions = session.advance(conditions)
        except Exception as error:  # whatever an algorithm makes of its data and mail
            return self.fail(error, conditions)
        if isinstance(session, StandingJob):
            self.estimate = session.announcer(0).last
        return actions

    def leave_if_abandoned(self, conditions: Conditions) -> list[Action]:
        if self.session and self.stored and not isinstance(self.session, StandingJob):
            place = self.session.attempt, self.session.host.round
            if place != self._progress[0] or self._progress[1] == math.inf:
                self._progress = place, conditions.now
            elif conditions.now - self._progress[1] > ABANDONED_S:
                return self._resume_stored(conditions)
        return []

    def say_again(self) -> list[Action]:
        """A running job first makes sure that its estimate still holds."""
        if isinstance(self.session, StandingJob) and not self.session.problem:
            self.session.announcer(0).say_again()
            return []
        return [Show(self.estimate)] if self.estimate else []

    def end(self, conditions: Conditions) -> list[Action]:
        return self._switch(None, conditions)

    def status(self, conditions: Conditions) -> Heartbeat:
        own_data = bool(self._inputs and self._inputs.feed)
        status = Heartbeat(format=FORMAT, session=conditions.connection, state="idle", own_data=own_data)
        if self._refused[0]:
            status.state, (status.run, status.problem) = "refused", self._refused
        elif self.session:
            self.session.fill_in(status)
        self._refused = "", ""
        return status

    def _take_frame(self, session: Session, sender: int, payload: bytes, conditions: Conditions) -> None:
        try:
            session.take(frames.unpack(payload, session.assign.run, sender), conditions)
        except frames.Rejected as rejection:
            self._context.ignore(rejection.reason)
            if rejection.reason is frames.Reason.FOREIGN and isinstance(session, StandingJob):
                session.note_other_job(sender, conditions)

    def _obey(self, order: Order, conditions: Conditions) -> list[Action]:
        session = self.session
        if isinstance(order, Assign):
            self.news = True
            return [] if session and order.run == session.assign.run else self._accept(order, conditions)
        if isinstance(order, Install):
            return self._install(order.assign, conditions)
        if isinstance(order, Retire) and order.revision > (
            self.stored.standing.revision if self.stored else 0
        ):
            return [Leave(order.revision)]
        if not isinstance(order, Go | Stop):
            return []
        if session is None or order.run != session.assign.run or isinstance(session, StandingJob):
            self._context.ignore("stale")
            return []
        if isinstance(order, Stop):
            return self._resume_stored(conditions)
        try:
            return session.go(order, conditions)
        except Exception as error:
            return self.fail(error, conditions)

    def _accept(self, assign: Assign, conditions: Conditions) -> list[Action]:
        kind = FreeRunning if assign.job.faults.free_running else Lockstep
        try:
            session = kind(assign, self._context, self._inputs.feed if self._inputs else None)
        except Exception as error:
            self._refused = assign.run, in_words(error)[:500]
            log.warning("refused a job: %s", self._refused[1])
            return []
        session.announces = self.stored is None  # a trial's numbers must not pass for the fleet's
        return self._switch(session, conditions)

    def _install(self, assign: Assign, conditions: Conditions) -> list[Action]:
        if assign.standing.revision <= (self.stored.standing.revision if self.stored else 0):
            return []
        self.news = True
        try:
            if not self.stored:
                raise InputError("it was started without a stored job; install its kit again")
            StandingJob(assign, self._context)  # a trial, which leaves the sensor alone
            session = self._standing(assign)
        except Exception as error:
            self.install_problem = in_words(error)[:500]
            log.warning("refused a new stored job: %s", self.install_problem)
            return self._resume_stored(conditions) if isinstance(self.session, StandingJob) else []
        log.info("the fleet has changed: took up revision %d of its job", assign.standing.revision)
        self.stored, self.install_problem = assign, ""
        return [StoreJob(assign), *self._switch(session, conditions)]

    def _standing(self, assign: Assign) -> StandingJob:
        if not self._inputs:
            session = StandingJob(assign, self._context)
        else:
            self._inputs.follow(assign)
            feed = self._inputs.feed
            session = StandingJob(assign, self._context, feed, None if feed else self._inputs.records)
        if self.estimate:
            session.announcer(0).last = self.estimate
        return session

    def _resume_stored(self, conditions: Conditions) -> list[Action]:
        ending = self._switch(None, conditions)
        return ending + self._switch(self._standing(self.stored), conditions) if self.stored else ending

    def _switch(self, session: Session | None, conditions: Conditions) -> list[Action]:
        actions: list[Action] = []
        if self.session:
            with suppress(Exception):
                actions = self.session.end(conditions)
        if isinstance(self.session, StandingJob) and not isinstance(session, StandingJob):
            actions += [] if self.session.problem else self._relabel(Currency.STALE)
        if session:
            log.info("running %s", session.algorithm.name)
        self.session, self.news, self._refused, self._progress = session, True, ("", ""), ((0, 0), math.inf)
        return actions

    def fail(self, error: Exception, conditions: Conditions) -> list[Action]:
        if (session := self.session) is None:
            return []
        session.problem, session.due, self.news = in_words(error)[:500], math.inf, True
        self._context.ignore("unfit")
        log.warning("round %d raised %s", session.host.round, session.problem)
        if not isinstance(session, StandingJob):
            return []
        session.due = conditions.now + RETRY_S
        return self._relabel(Status.FAILED.value)

    def _relabel(self, status: str) -> list[Action]:
        if self.estimate is None:
            return []
        self.estimate = relabelled(self.estimate, status)
        return [Show(self.estimate)]
