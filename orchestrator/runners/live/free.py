"""Follows a free-running run. The agents keep their own time; the observer goes by the slowest of them.

If they are already running this very task as their stored job, they are only watched.
"""

import time

from node_agent.errors import RunError
from node_agent.transport.protocol import HEARTBEAT_S, Go, Heartbeat
from orchestrator.deploy.assignments import stored_run
from orchestrator.runners.live.coordinator import Coordinator
from orchestrator.runners.live.monitor import DeliveryMonitor
from orchestrator.runners.live.pool import POLL_S


class FreeCoordinator(Coordinator):
    def play(self) -> None:
        self._origins: dict[str, int] = {}  # where each watched agent's clock stood at first
        self._go_at: dict[str, float] = {}
        ids = self.observer.task.trial.network.ids
        self._places = {
            ids[node]: (name, row) for name, nodes in self.placement.items() for row, node in enumerate(nodes)
        }
        self._watching = self._join_stored_run()
        if not self._watching:
            self.wait_until_ready()
        self.recorder.began = self._moved_at = time.perf_counter()
        deliveries = DeliveryMonitor(self.pool)
        while not self._follow():
            if not self._watching:
                deliveries.check(self._statuses(), self._sent_by)
            if time.perf_counter() - self._moved_at > self.pool.spec.timeout_s + 2 * self.pool.spec.round_s:
                slowest = min(self.roster.present, key=self._clock)
                raise RunError(f"Agent {slowest} is connected, but no report of progress comes from it.")

    def _join_stored_run(self) -> bool:
        statuses = [member.status for member in self.pool.members.values() if member.status]
        runs = {status.run for status in statuses}
        standing = self.pool.deployment.standing and all(status.stored for status in statuses)
        if len(runs) != 1 or not (standing or runs == {stored_run(self.observer.task)}):
            return False
        self.dispatcher.run_id = runs.pop()
        self.recorder.note("The agents were already running this job; costs count from their own start.")
        return True

    def _follow(self) -> bool:
        """True when the run is over."""
        roster = self.roster
        for name in self.placement:
            self._tend(name)
        for name, report in self.reports(POLL_S):
            roster.latest[name] = report.snapshots[-1]
            self._origins.setdefault(name, roster.latest[name].round if self._watching else 0)
            present = roster.present
            round = min(map(self._clock, present), default=-1)
            round = round if self._watching else min(round, self.job.rounds)
            if round > self.recorder.shown:
                self.round = round
                parts = [
                    roster.latest[one] if one in present else roster.last_seen(one) for one in self.placement
                ]
                # A person may watch a settled fleet. The listener sets its pace as it is shown a round.
                if self.recorder.show(parts, round) and not (
                    self._watching and self.observer.listener.pace_s
                ):
                    return True
                self._moved_at = time.perf_counter()
        return False

    def _statuses(self) -> dict[str, Heartbeat]:
        return {name: status for name in self.roster.present if (status := self.dispatcher.status(name))}

    def _sent_by(self, id: str) -> int:
        name, row = self._places.get(id, ("", 0))
        return int(self.roster.latest[name].meter.messages[row]) if name in self.roster.latest else 0

    def _clock(self, name: str) -> int:
        return self.roster.latest[name].round - self._origins[name] if name in self._origins else -1

    def _tend(self, name: str) -> None:
        roster, member = self.roster, self.pool.members[name]
        if name in roster.killed:
            if not (self._is_down(name) and roster.present):
                roster.restart(name)
            return
        if name in roster.lost:
            if not self._status(name):
                return
            roster.rejoin(name, self.round + 1)
        if not roster.has_died(name, self.round) and (status := self._status(name)):
            self._direct(name, status)
        if not member.status or time.monotonic() - member.heard_at > 2 * HEARTBEAT_S:
            self._moved_at = time.perf_counter()  # an absence has its own limit

    def _status(self, name: str) -> Heartbeat | None:
        return self.dispatcher.status(name) if self._watching else self.dispatcher.ensure_job(name)

    def _direct(self, name: str, status: Heartbeat) -> None:
        if status.state == "stumbled":
            raise RunError(f"Agent {name} failed in round {status.round}: {status.problem}")
        if status.state == "ready" and time.monotonic() > self._go_at.get(name, 0.0):
            self._go_at[name] = time.monotonic() + HEARTBEAT_S
            first = 1 + max(0, *map(self._clock, self.placement))
            self.pool.send(name, Go(run=status.run, attempt=1, base=0, first=first, last=self.job.rounds))
        latest = self.roster.latest.get(name)
        if latest and not latest.alive.any() and self.roster.can_kill(name) and self._is_down(name):
            self.roster.kill(name)

    def _is_down(self, name: str) -> bool:
        """Whether the plan has the agent's node dead, by its clock and by that of the others."""
        return not self.roster.living(name, max(self.round + 1, self._clock(name)), self.job.faults.events)
