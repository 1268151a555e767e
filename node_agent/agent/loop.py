"""The agent's loop. It brings mail, readings and the time to the controller, and carries out its actions."""

import gc
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import msgspec

from node_agent.agent.actions import Action, Conditions, Leave, Save, Show, StoreJob, TimeSource
from node_agent.agent.checkpoints import read_job
from node_agent.agent.config import Config
from node_agent.agent.controller import Controller
from node_agent.agent.echoes import Echoes
from node_agent.agent.presence import Presence
from node_agent.agent.sensor import DeviceSensor
from node_agent.agent.session import Context, log
from node_agent.agent.standing import StandingJob
from node_agent.agent.state_folder import StateFolder
from node_agent.arrays import to_json
from node_agent.data.alerts import Alert
from node_agent.errors import InputError, RunError, in_words
from node_agent.plugins import load_plugin
from node_agent.transport.base import Publication, SubscriptionRefused, Transport, Will
from node_agent.transport.mqtt import CONNECT_S, KEEPALIVE_S, MqttTransport
from node_agent.transport.protocol import FORMAT, HEARTBEAT_S, Assign, Health, Heartbeat, NodeAlert
from node_agent.transport.topics import Topics

COMPLAIN_S = 60.0
#: The longest that an agent with nobody to wait for goes without looking at its mail.
BUSY_S = 0.05
#: The longest that a reading waits to be journalled.
INTAKE_S = 0.1
#: Keepalives: of a connection that only holds a will, and of an agent that its orchestrator watches.
IDLE_KEEPALIVE_S, WATCHED_KEEPALIVE_S = 60, 600
MOST_WAITING_ALERTS, LATEST_ALERTS = 1000, 5
#: A status leaves out the values of a larger estimate.
MOST_SHOWN_BYTES = 20_000


class Loop(AbstractContextManager["Loop"]):
    """Building one raises `InputError` on bad settings. With `pushed`, readings come by `sensor.push`."""

    def __init__(
        self,
        config: Config,
        pushed: bool = False,
        connect: Callable[[Will], Transport] | None = None,
        clock: TimeSource = time,
    ) -> None:
        self._config, self._topics, self._clock = config, Topics(config.fleet), clock
        self.lock = threading.RLock()  # held except while waiting for mail
        self.retired = self._stopping = False
        self._alerts: deque[NodeAlert] = deque(maxlen=MOST_WAITING_ALERTS)  # not yet published
        self._latest_alerts: deque[NodeAlert] = deque(maxlen=LATEST_ALERTS)
        self._connection = self._told_connection = ""
        self._beat_at, self._complain_at = 0.0, clock.monotonic() + CONNECT_S / 2
        self._subscribed: tuple[object, int] | None = None
        self._presence: Presence | None = None
        self.sensor: DeviceSensor | None = None
        with ExitStack() as stack:
            self._open(stack, pushed, connect)
            self._stack = stack.pop_all()

    def __exit__(self, *failure: object) -> None:
        with self.lock, self._stack:
            self._carry_out(self.controller.end(self._conditions()))
            self._send_alerts()

    def serve(self) -> None:
        """Until `stop`, or the node is retired. Raises `InputError` if the broker refuses the agent."""
        wait_s = 0.0
        while not (self._stopping or self.retired):
            wait_s = self.step(wait_s)

    def stop(self) -> None:
        """Any thread, or a signal's handler, may call this."""
        self._stopping = True
        self._transport.wake()

    def step(self, wait_s: float) -> float:
        """Wait this long for mail, and do what is due. Returns the seconds until more is."""
        arrived = self._poll(wait_s)
        with self.lock:
            conditions, controller = self._conditions(), self.controller
            for publication in arrived:
                if publication.topic in self._echoes.unheard:
                    self._echoes.hear(publication)
                    controller.news = True
                else:
                    self._carry_out(controller.receive(publication, conditions))
            if self.sensor:
                self.raise_alerts(self.sensor.advance(conditions.time))
            began = conditions.now
            while controller.due <= conditions.now <= began + BUSY_S and not self.retired:
                self._carry_out(controller.advance(conditions))
                conditions = self._conditions()
            if (
                controller.news
                or conditions.now >= self._beat_at
                or conditions.connection != self._connection
            ):
                self._keep_in_touch()
            self._send_alerts()
            due = min(controller.due, self._beat_at, conditions.now + INTAKE_S if self.sensor else math.inf)
            return max(due - self._clock.monotonic(), 0.0)

    def raise_alerts(self, alerts: Iterable[Alert]) -> list[NodeAlert]:
        raised = [
            NodeAlert(
                node=self._config.nodes[0], time=one.time, kind=one.kind, column=one.column, score=one.score
            )
            for one in alerts
        ]
        self._alerts += raised
        self._latest_alerts += raised
        return raised

    def _open(self, stack: ExitStack, pushed: bool, connect: Callable[[Will], Transport] | None) -> None:
        config, topics = self._config, self._topics
        access = config.access()
        for plugin in config.plugins:
            load_plugin(Path(plugin))
        kit_job = read_job(Path(config.job)) if config.job else None
        is_device = kit_job and len(config.nodes) == 1 and not config.temporary
        will = Presence.will(topics, config.nodes[0]) if is_device else self._gone
        self._state = state = StateFolder(config.state_folder, config.temporary)
        stack.callback(state.close)
        stored = max(filter(None, (kit_job, kit_job and state.installed_job())), key=_revision, default=None)
        self.retired = stored is not None and state.retired_at() > _revision(stored)
        keepalive_s = WATCHED_KEEPALIVE_S if config.temporary else KEEPALIVE_S
        self._transport = transport = connect(will) if connect else MqttTransport(access, will, keepalive_s)
        stack.callback(transport.close)
        if is_device:
            second = connect or (lambda will: MqttTransport(access, will, IDLE_KEEPALIVE_S))
            self._presence = presence = Presence(config, config.nodes[0], transport, second)
            stack.callback(lambda: presence.close(self.retired))
        if (config.has_source or pushed) and not self.retired:
            self.sensor = DeviceSensor(config, state, kit_job, stored, self._clock)
            stack.callback(self.sensor.close)
        self._echoes = Echoes(topics.echoes(config.agent_name, config.nodes))
        context = Context(config, topics, transport.counts, state.load)
        try:
            self.controller = Controller(context, stored, self.sensor, state.estimate)
        except Exception as error:
            raise InputError(f"{config.job}: this agent cannot run it: {in_words(error)}") from error

    def _poll(self, wait_s: float) -> list[Publication]:
        try:
            return self._transport.poll(wait_s)
        except SubscriptionRefused as error:
            if self.controller.session is None or isinstance(self.controller.session, StandingJob):
                raise
            with self.lock:  # it is an orchestrator's run that cannot go on, and not the agent
                self._carry_out(self.controller.fail(error, self._conditions()))
            return []

    def _conditions(self) -> Conditions:
        transport, clock = self._transport, self._clock
        return Conditions(
            clock.monotonic(), clock.time(), transport.session, transport.ready, transport.congested
        )

    def _carry_out(self, actions: Iterable[Action]) -> None:
        for action in actions:
            match action:
                case Publication(topic, payload, retain):
                    try:
                        self._transport.publish(topic, payload, retain)
                    except RunError as error:  # too large for the broker
                        self._carry_out(self.controller.fail(error, self._conditions()))
                        return
                case Save(slot, checkpoint):
                    if not self._state.save(slot, checkpoint):
                        self._transport.counts["failed_checkpoints"] += 1
                case Show(estimate) if not self.retired:
                    self._state.show(estimate)
                    if self._presence:
                        self._presence.show(estimate)
                case StoreJob(assign):
                    self._state.install_job(assign)
                case Leave(revision):
                    self._state.retire(revision)
                    self.retired = True

    def _keep_in_touch(self) -> None:
        """Once a second, and after any change."""
        controller, transport = self.controller, self._transport
        self._carry_out(controller.leave_if_abandoned(self._conditions()))
        if (wanted := (controller.session, len(self._echoes.unheard))) != self._subscribed:
            replaced = self._subscribed is not None and self._subscribed[0] not in (None, controller.session)
            self._subscribed = wanted
            if replaced and not self._config.temporary:
                gc.collect()  # the old job's cycles would wait long, and its memory with them
            transport.subscribe([*controller.subscriptions, *self._echoes.unheard])
        conditions = self._conditions()
        self._log_connection(conditions)
        self._carry_out(self._echoes.calls(conditions, transport.broker))
        self._beat_at = conditions.now + HEARTBEAT_S
        if self.sensor:
            self.sensor.tend()
        if self._presence and self._presence.tend(conditions):
            self._carry_out(controller.say_again())
        if self._echoes.unheard or not conditions.ready:
            controller.news = True
            return
        self._state.beat(self.sensor.problem if self.sensor else "")
        unwatched = isinstance(controller.session, StandingJob) and conditions.now >= controller.watched_until
        if not conditions.congested and (not unwatched or conditions.connection != self._told_connection):
            self._told_connection = conditions.connection
            transport.publish(self._topics.status(self._config.agent_name), to_json(self._status(conditions)))
        controller.news = False

    def _status(self, conditions: Conditions) -> Heartbeat:
        controller = self.controller
        status = controller.status(conditions)
        if controller.stored:
            estimate = controller.estimate
            if estimate and len(to_json(estimate)) > MOST_SHOWN_BYTES:
                estimate = msgspec.structs.replace(estimate, estimate={})
            status.health = Health(
                revision=_revision(controller.stored),
                broker=self._transport.broker,
                estimate=estimate,
                sensor=self.sensor.health() if self.sensor else None,
                alerts=list(self._latest_alerts),
                problem=controller.install_problem,
            )
            if isinstance(controller.session, StandingJob):
                controller.session.add_to(status.health, conditions.now)
        return status

    def _send_alerts(self) -> None:
        while self._alerts and self._transport.ready and not self._transport.congested:
            alert = self._alerts.popleft()
            self._transport.publish(self._topics.alert(alert.node), to_json(alert))

    def _log_connection(self, conditions: Conditions) -> None:
        transport = self._transport
        if conditions.connection and conditions.connection != self._connection:
            log.info("connected to %s", transport.broker)
            self._complain_at = conditions.now
        elif not conditions.connection and conditions.now > self._complain_at:
            log.warning("broker %s: %s; trying again", transport.broker, transport.problem)
            self._complain_at = conditions.now + COMPLAIN_S
        self._connection = conditions.connection

    def _gone(self, session: str) -> Publication:
        status = Heartbeat(format=FORMAT, session=session, state="gone")
        return Publication(self._topics.status(self._config.agent_name), to_json(status))


def _revision(assign: Assign) -> int:
    return assign.standing.revision
