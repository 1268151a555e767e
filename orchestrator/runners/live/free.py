"""Follows a free-running run. The agents keep their own time; the observer goes by the slowest of them.

If they are already running this very task as their stored job, they are only watched.
"""

import time

from node_agent.errors import RunError
from node_agent.transport.protocol import HEARTBEAT_S, Go, Status
from orchestrator.deploy.assignments import stored_run
from orchestrator.runners.live.coordinator import Coordinator, is_alive
from orchestrator.runners.live.pool import POLL_S


class FreeCoordinator(Coordinator):
    def conduct(self) -> None:
        self._origins: dict[str, int] = {}  # where each watched agent's clock stood at first
        self._go_at: dict[str, float] = {}
        stored = stored_run(self.task)
        runs = {member.status.run for member in self.pool.members.values() if member.status}
        self._watching = runs == {stored}
        if self._watching:
            self.run_id = stored
            self.note("The agents were already running this job; costs count from their own start.")
        else:
            self.wait_until_ready(1)
        self.began = self._moved_at = time.perf_counter()
        while not self._follow():
            if time.perf_counter() - self._moved_at > self.pool.spec.timeout_s + 2 * self.pool.spec.round_s:
                slowest = min(self.present, key=self._clock)
                raise RunError(f"Agent {slowest} is connected, but no report of progress comes from it.")

    def _follow(self) -> bool:
        """True when the run is over."""
        for name in self.placement:
            self._tend(name)
        for name, report in self.reports(POLL_S):
            self.latest[name] = report.snapshots[-1]
            self._origins.setdefault(name, self.latest[name].round * self._watching)
            round = min(map(self._clock, self.present), default=-1)
            round = round if self._watching else min(round, self.job.rounds)
            if round > self.shown:
                present, self.round = self.present, round
                parts = [
                    self.latest[one] if one in present else self.last_seen(one) for one in self.placement
                ]
                # A person may watch a settled fleet. The listener sets its pace as it is shown a round.
                if self.show(parts, round) and not (self._watching and self.observer.listener.pace_s):
                    return True
                self._moved_at = time.perf_counter()
        return False

    def _clock(self, name: str) -> int:
        return self.latest[name].round - self._origins[name] if name in self._origins else -1

    def _tend(self, name: str) -> None:
        member = self.pool.members[name]
        if name in self.killed:
            if not (self._is_down(name) and self.present):
                self.restart(name)
            return
        if name in self.lost:
            if not self._status(name):
                return
            self.rejoin(name, self.round + 1)
        if reason := self.pool.death(member):
            if not self.revive(name, reason):
                self.lose(name, reason, self.round + 1)
        elif status := self._status(name):
            self._direct(name, status)
        if not member.status or time.monotonic() - member.heard_at > 2 * HEARTBEAT_S:
            self._moved_at = time.perf_counter()  # an absence has its own limit

    def _status(self, name: str) -> Status | None:
        status = self.pool.members[name].status
        if not self._watching:
            return self.holds_job(name)
        if status and status.own_data:
            self.own_data.add(name)
        return status if status and status.run == self.run_id else None

    def _direct(self, name: str, status: Status) -> None:
        if status.state == "stumbled":
            raise RunError(f"Agent {name} failed in round {status.round}: {status.problem}")
        if status.state == "ready" and time.monotonic() > self._go_at.get(name, 0.0):
            self._go_at[name] = time.monotonic() + HEARTBEAT_S
            first = 1 + max(0, *map(self._clock, self.placement))
            self.pool.send(name, Go(run=self.run_id, attempt=1, base=0, first=first, last=self.job.rounds))
        if self.can_kill(name) and self._is_down(name) and not self._seemed_alive(name):
            self.kill(name)

    def _seemed_alive(self, name: str) -> bool:
        return name not in self.latest or bool(self.latest[name].alive.any())

    def _is_down(self, name: str) -> bool:
        """Whether the plan has the agent's first node dead, by its clock and by that of the others."""
        round = max(self.round + 1, self._clock(name))
        return not is_alive(int(self.placement[name][0]), round, self.job.faults.events)
