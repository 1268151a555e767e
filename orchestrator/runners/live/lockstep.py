"""Conducts a lockstep run, a batch of rounds at a time.

Within a batch the agents keep in step by themselves. A batch counts only when every agent has saved
its state and reported; after any trouble, all play it again. So a failure either changes nothing, or
becomes a crash event at the start of a batch, and the simulator can replay the run from its events.
"""

import time

import msgspec

from node_agent.errors import RunError
from node_agent.runtime.plan import Event
from node_agent.runtime.snapshot import Snapshot
from node_agent.transport.protocol import Go, Status
from orchestrator.runners.live.coordinator import Coordinator, is_alive
from orchestrator.runners.live.pool import POLL_S

#: Long enough that the pause between batches costs little; short enough to stop promptly.
BATCH_S, LONGEST_S = 0.25, 1.0
FIRST_BATCH, LONGEST_BATCH = 16, 4096
#: A run stands still when all agents have sent this many heartbeats and none has moved.
STILL_BEATS = 3
MOST_STUMBLES, MOST_TRIES = 5, 100

Reports = dict[str, dict[int, Snapshot]]  # by agent, then round


class LockstepCoordinator(Coordinator):
    def conduct(self) -> None:
        self._attempt = 0
        self._sessions: dict[str, str] = {}  # in which each agent played its last batch
        over, length = self._show(self._play(1, 0), [0]), FIRST_BATCH
        self.began = time.perf_counter() - self.observer.seconds
        listener = self.observer.listener
        while not over:
            first, began = self.round + 1, time.perf_counter()
            for command in listener.commands():
                self.add_event(msgspec.structs.replace(command, round=first))
            self._change_cast(first)
            if listener.pace_s:
                length = min(length, max(int(BATCH_S / listener.pace_s), 1))
            last = min(self.round + length, self.job.rounds, self._next_change(first) - 1)
            reports = self._play(first, last)
            now = time.perf_counter()
            rate, aim_s = (
                (last - first + 1) / (now - began),
                min(BATCH_S + (now - self.began) / 10, LONGEST_S),
            )
            length = max(min(int(rate * aim_s), 2 * length, LONGEST_BATCH), length // 2, 1)
            over = self._show(reports, [round for round in range(first, last + 1) if self.job.records(round)])

    def _show(self, reports: Reports, rounds: list[int]) -> bool:
        away = [self.last_seen(name) for name in self.placement if name not in reports]
        for round in rounds:
            if pause_s := self.observer.listener.pace_s * (round - max(self.shown, 0)):
                time.sleep(pause_s)
                self.began += pause_s
            if self.show([*(own[round] for own in reports.values()), *away], round):
                return True
        return False

    # Who takes part

    @property
    def _events(self) -> list[Event]:
        return [*self.job.faults.events, *self.journal.events]

    @property
    def _lead(self) -> int:
        """An agent comes back this many rounds before its nodes, to collect the mail that will be late."""
        faults = self.job.faults
        return faults.delay + 2 if faults.delay or faults.duplicate or faults.clock_skew else 0

    def _next_change(self, first: int) -> int:
        rounds = [event.round for event in self._events if event.kind in ("crash", "restart")]
        rounds += [event.round - self._lead for event in self._events if event.kind == "restart"]
        return min((round for round in rounds if round > first), default=self.job.rounds + 1)

    def _change_cast(self, first: int) -> None:
        events = self._events
        crashes = [event for event in events if event.kind == "crash" and max(event.round, 1) == first]
        crashing = {node for event in crashes for node in event.groups[0]}
        for name in self.present:
            node = int(self.placement[name][0])
            if node in crashing and self.can_kill(name) and not is_alive(node, first, events):
                self.kill(name)
        for name in sorted(self.killed):
            node = int(self.placement[name][0])
            if any(is_alive(node, round, events) for round in range(first, first + self._lead + 1)):
                self.restart(name)
        for name in sorted(self.lost):
            if (status := self.holds_job(name)) and self.can_resume(name, status):
                self.rejoin(name, first + self._lead)
            elif due := [node for node in self.placement[name].tolist() if is_alive(node, first, events)]:
                self.add_event(Event(first, "crash", [due]))  # a planned restart cannot happen

    def _base(self, name: str) -> int:
        return self.latest[name].round if name in self.latest else 0

    def can_resume(self, name: str, status: Status) -> bool:
        """A node that has lost its state would give its data a second time, so it stays out."""
        return self._base(name) in (0, *status.saved) or status.session == self._sessions.get(name)

    # A batch

    def _play(self, first: int, last: int) -> Reports:
        troubles: list[str] = []
        while len(troubles) < MOST_TRIES:
            self.reports(0.0)
            self.wait_until_ready(first)
            self._attempt += 1
            absent = [node for name in self.killed | self.lost for node in self.placement[name].tolist()]
            for name in self.present:
                order = Go(
                    run=self.run_id, attempt=self._attempt, base=self._base(name), first=first, last=last
                )
                self.pool.send(
                    name, msgspec.structs.replace(order, events=self.journal.events, absent=absent)
                )
            sessions = {name: self.pool.members[name].session for name in self.present}
            if reports := self._collect(first, last, troubles):
                self.round = last
                self._sessions |= sessions
                self.latest |= {name: own[last] for name, own in reports.items()}
                return reports
            self.pool.counts["repeated_batches"] += 1
        raise RunError(
            f"Rounds {first} to {last} were interrupted {MOST_TRIES} times; do two agents host one node?"
        )

    def _collect(self, first: int, last: int, troubles: list[str]) -> Reports | None:
        """Every agent's report; or None, with the cause added to `troubles`."""
        members = [self.pool.members[name] for name in self.present]
        sessions = [member.session for member in members]
        wanted = {round for round in range(first, last) if self.job.records(round)} | {last}
        reports: Reports = {}
        place: object = None
        beats = [0] * len(members)
        while True:
            for name, report in self.reports(POLL_S):
                by_round = {snapshot.round: snapshot for snapshot in report.snapshots}
                if report.attempt == self._attempt and name in self.present and by_round.keys() == wanted:
                    reports.setdefault(name, by_round)
            if len(reports) == len(members):
                return reports
            statuses = [member.status for member in members if member.status]
            if sessions != [member.session for member in members] or any(map(self.pool.death, members)):
                troubles.append("absence")
            elif stumbled := self._stumbled():
                troubles.append("stumble")
                if troubles.count("stumble") >= MOST_STUMBLES:
                    raise RunError(stumbled)
            elif place != (moved := (len(reports), [(one.attempt, one.round) for one in statuses])):
                place, beats = moved, [member.beats for member in members]
                continue
            else:
                patience = STILL_BEATS * 2 ** troubles.count("standstill")
                if any(member.beats - old < patience for member, old in zip(members, beats, strict=True)):
                    continue
                if 2 * patience > self.pool.spec.timeout_s and "standstill" in troubles:
                    raise RunError(self._standstill())
                troubles.append("standstill")
            return None

    def _stumbled(self) -> str:
        for name in self.present:
            status = self.pool.members[name].status
            if status and status.state == "stumbled" and status.attempt == self._attempt:
                return f"Agent {name} failed in round {status.round}: {status.problem}"
        return ""

    def _standstill(self) -> str:
        statuses = {name: status for name in self.present if (status := self.pool.members[name].status)}
        name = min(
            statuses,
            key=lambda name: (statuses[name].attempt, not statuses[name].waiting_for, statuses[name].round),
        )
        status = statuses[name]
        waits = (
            f"hears nothing from node {', '.join(status.waiting_for)}" if status.waiting_for else "is cut off"
        )
        return f"The run stands still: agent {name} {waits}. Check the broker's access rules and bridges."
