"""Sends each agent its job, and sends it again until the agent's status shows that it has it."""

import secrets
import time
from collections import Counter
from typing import NamedTuple

from node_agent.arrays import Ints
from node_agent.errors import RunError
from node_agent.transport.protocol import HEARTBEAT_S, Heartbeat, Stop
from orchestrator.core.experiment import Task
from orchestrator.deploy.assignments import assignment
from orchestrator.runners.live.pool import AgentPool

FIRST_RESEND_S = 3.0
MOST_ASSIGNMENTS = 50


class Dispatch(NamedTuple):
    session: str = ""
    sent_at: float = 0.0
    wait_s: float = 0.0


class Dispatcher:
    """It adds to `own_data` each agent that turns out to have its own readings."""

    def __init__(self, pool: AgentPool, placement: dict[str, Ints], task: Task, own_data: set[str]) -> None:
        self._pool, self._placement, self._task, self._own_data = pool, placement, task, own_data
        self.run_id = secrets.token_hex(8)
        self._last: dict[str, Dispatch] = {}
        self._sent: Counter[str] = Counter()

    def status(self, name: str) -> Heartbeat | None:
        """The agent's status, if it has this run's job."""
        status = self._pool.members[name].status
        if status is None or status.run != self.run_id:
            return None
        if status.state == "refused":
            raise RunError(f"Agent {name} refused the job: {status.problem}")
        if status.own_data:
            self._own_data.add(name)
        return status

    def ensure_job(self, name: str) -> Heartbeat | None:
        """As `status`, but an agent that lacks the job is sent it."""
        member = self._pool.members[name]
        if member.status is None or member.status.run == self.run_id:
            return self.status(name)
        last = self._last.get(name, Dispatch())
        if last.session != member.session:
            self._send(name, member.status, FIRST_RESEND_S)
        elif member.heard_at > last.sent_at + last.wait_s:
            self._send(name, member.status, 2 * last.wait_s)
        return None

    def stop(self, present: list[str]) -> None:
        """Agents that outlive this process should be seen to stop before the connection closes."""
        pool = self._pool
        for name in self._placement:
            pool.send(name, Stop(self.run_id))
        deadline = time.monotonic() + HEARTBEAT_S
        while not pool.launcher.controls and pool.transport.ready and time.monotonic() < deadline:
            statuses = [pool.members[name].status for name in present]
            if not any(one and one.run == self.run_id and not one.stored for one in statuses):
                break
            pool.poll()

    def _send(self, name: str, status: Heartbeat, wait_s: float) -> None:
        if wait_s > self._pool.spec.timeout_s + FIRST_RESEND_S:
            raise RunError(
                f"Agent {name} does not hear its orders; check the broker's access rules and its limit on "
                "a message's size, and that no other run is using the agent."
            )
        self._sent[name] += 1
        if self._sent[name] > MOST_ASSIGNMENTS:
            raise RunError(f"Agent {name} keeps losing its job; does it have enough memory?")
        self._last[name] = Dispatch(status.session, time.monotonic(), wait_s)
        self._pool.send(name, assignment(self._task, self._placement[name], self.run_id, not status.own_data))
