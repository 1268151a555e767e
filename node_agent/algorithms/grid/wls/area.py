"""An area's part in exact least squares: obey the root's command, then reply to it."""

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.data import BEGINNING, NO_INDICES, AreaData
from node_agent.algorithms.grid.maths.frontal import FrontalMatrix
from node_agent.algorithms.grid.maths.model import polar
from node_agent.algorithms.grid.maths.observability import TRACE, new_probe, undetermined_flows, unusable_rows
from node_agent.algorithms.grid.wls import breaks, islands, light_branches, replies, schedule
from node_agent.algorithms.grid.wls.diagnostics import diagnose
from node_agent.algorithms.grid.wls.equations import Equations
from node_agent.algorithms.grid.wls.memory import (
    AreaMemory,
    ScanSetup,
    assumed_topology,
)
from node_agent.algorithms.grid.wls.messages import COLD, Do, ScanSummary, WlsCommand, WlsReply
from node_agent.arrays import NO_VALUES, Floats
from node_agent.triangles import packed, symmetric

LONGEST_STEP = np.array([0.5, 1e3])


class Area:
    """The steps of one area. All that it remembers is in the `memory` that they are given."""

    def __init__(self, data: AreaData) -> None:
        self.equations = Equations(data)
        self._backlog: schedule.Backlog | None = None
        self._shown: tuple[Floats, Floats] = NO_VALUES, NO_VALUES

    @property
    def data(self) -> AreaData:
        return self.equations.data

    def remember(self) -> AreaMemory:
        state = self.equations.pattern.flat()
        setup, nothing = ScanSetup(BEGINNING, self.data.reported(BEGINNING)[0]), np.zeros(state.shape)
        return AreaMemory(
            model=self.data.live.model if self.data.live else 0,
            setup=setup,
            state=state,
            step=nothing,
            probe=nothing,
            errors=nothing,
        )

    def of_this_model(self, memory: AreaMemory) -> AreaMemory:
        """Nothing that was remembered of another network is of use."""
        return self.remember() if self.data.live and memory.model != self.data.live.model else memory

    def first_command(self, memory: AreaMemory) -> WlsCommand:
        """What the root will most likely ask first: a cold start on the earliest scan that waits."""
        waiting = self._backlog_of(memory).waiting()
        return WlsCommand(COLD, scans=[int(waiting[0]) if len(waiting) else memory.newest])

    def voltages(self, state: Floats) -> Floats:
        """The buses' magnitudes and angles. They are asked for in every round, and change in few."""
        if state is not self._shown[0]:
            self._shown = state, polar(state[: len(self.data.bus)]).ravel()
        return self._shown[1]

    def has_work(self, memory: AreaMemory) -> bool:
        return bool(len(self._backlog_of(memory).waiting()))

    def obey(self, memory: AreaMemory, command: WlsCommand) -> list[WlsCommand] | WlsCommand:
        """Act on a command. Returns its form for each child, or one form for all."""
        if (command.do != COLD or command.summaries) and self._is_outdated(memory):
            command = WlsCommand(command.do & Do.REST or Do.SCHEDULE, oldest=command.oldest)
        do, forward = command.do, []
        memory.obeying, memory.oldest = do, max(memory.oldest, command.oldest)
        if command.step is not None or command.covariance is not None:
            frontal = self.equations.frontal(memory.basis)
            forward = [replace(command) for _ in frontal.layout.children]
            if command.covariance is not None:
                _take_covariance(memory, frontal, command.covariance, forward)
            if command.step is not None:
                partial, blend = memory.partial, command.blend
                partial = partial[:, : command.step.shape[1]] if blend is None else partial @ blend
                whole = frontal.factor.extend(partial, command.step)
                for onward, places in zip(forward, frontal.layout.children, strict=True):
                    onward.step = whole[places]
                own = whole[frontal.layout.own]
                if blend is not None:
                    own, memory.downdate = own[:, :1], own[:, 1:]
                self._step(memory, own)
        if Do.REMEMBER in do:
            memory.rivals = [*memory.rivals, memory.state]
        if command.retreat:
            memory.state = memory.state - command.retreat * memory.step
            memory.step = (1 - command.retreat) * memory.step
        if command.summaries:
            self._publish(memory, command.summaries)
        for scan in command.set_aside:
            memory.set_aside[scan] = memory.batch[:, memory.batch_scans.index(scan)].reshape(-1, 2).copy()
        if Do.BATCH in do or memory.batch_scans:
            self._choose_batch(memory, command.scans if Do.BATCH in do else [])
        self._take_up(memory, command)
        return forward or command

    def reply(self, memory: AreaMemory, command: WlsCommand, children: list[WlsReply]) -> WlsReply:
        """This subtree's reply, from the area's own data and its children's."""
        do = command.do
        if Do.SCHEDULE not in do and (self._is_outdated(memory) or any(child.restart for child in children)):
            return WlsReply(restart=True)
        children = [replies.with_all_columns(child) for child in children]
        if Do.SCHEDULE in do:
            total = WlsReply()
        elif Do.ISLANDS in do or Do.REGROUP in do:
            determined = memory.determined if Do.REGROUP in do else np.ones(len(self.data.branch), bool)
            memory.piece, pieces, ends = islands.find_pieces(self.data, memory.setup, determined)
            total = WlsReply(pieces=pieces, branch_ends=ends)
            if self.data.reject:
                closed = assumed_topology(self.data, memory.setup).closed
                total.light = light_branches.lightest(self.data, memory.setup.scan, closed)
        elif Do.TRACE in do:
            setup, equations = memory.setup, self.equations
            linear = equations.linearise(setup, memory.state)[0]
            total = WlsReply(
                silent=breaks.silent_part(linear, setup, equations.scan(setup), command.idle_sigma)
            )
        else:
            total = replies.reduced_equations(self.equations, memory, command, children)
        if Do.BEGIN in do or Do.SCHEDULE in do or (memory.batch_scans and command.threshold):
            total.schedule = self._backlog_of(memory).schedule(begun=Do.BEGIN in do)
        for child in children:
            replies.include(total, child)
        return replies.without_zeros(total)

    def _backlog_of(self, memory: AreaMemory) -> schedule.Backlog:
        if self._backlog is None or self._backlog.memory is not memory or self._backlog.data is not self.data:
            self._backlog = schedule.Backlog(self.data, memory)
        return self._backlog

    def _edition(self, scan: int) -> tuple[int, int]:
        return (self.data.live.edition, self.data.revision_of(scan)) if self.data.live else (0, 0)

    def _is_outdated(self, memory: AreaMemory) -> bool:
        """Whether the meters or the scans in hand have changed, as after a restart of a live area."""
        if not self.data.live:
            return False
        revisions = [self.data.revision_of(scan) for scan in memory.batch_scans]
        return memory.edition != self._edition(memory.setup.scan) or revisions != memory.batch_revisions

    def _take_up(self, memory: AreaMemory, command: WlsCommand) -> None:
        """Choose the rows, the topology, the state and the probe that the reply is to start from."""
        do, data, setup = command.do, self.data, memory.setup
        if Do.BEGIN in do:
            setup, before = (
                ScanSetup(command.scans[0], setup.reported, dropped=setup.dropped),
                memory.signature,
            )
            memory.signature, memory.edition = schedule.signature(data, setup.scan), self._edition(setup.scan)
            memory.changed, memory.suspect, memory.rivals = memory.signature != before, NO_INDICES, []
            memory.state, memory.downdate = memory.set_aside.pop(setup.scan, memory.state), NO_VALUES
        if command.assumptions is not None:
            setup = replace(setup, assumptions=command.assumptions)
        if Do.ISLANDS in do:
            setup = replace(setup, reported=data.reported(setup.scan)[0], dropped=NO_INDICES)
            memory.state, memory.set_aside = self.equations.pattern.flat(), {}
            memory.step, memory.redundancy = np.zeros(memory.state.shape), np.zeros(len(data.kind))
            memory.downdate = NO_VALUES
        if command.plan is not None:
            setup = replace(setup, reported=islands.adopt(data, setup.scan, command.plan, memory.piece))
            memory.basis = None
        if command.turn:
            memory.state = memory.state + np.outer(
                np.arange(len(memory.state)) < len(data.bus), (0, command.turn)
            )
        observing_afresh = Do.OBSERVE in do and Do.STEP not in do
        if observing_afresh:
            setup = replace(
                setup, dropped=np.union1d(setup.dropped, memory.unusable) if Do.DROP in do else NO_INDICES
            )
        memory.setup = setup
        if observing_afresh or (Do.ROUGH | Do.PROBE) in do:
            memory.probe = new_probe(self.equations.model(setup))
        if Do.ROUGH in do and Do.PROBE not in do:  # the plan has found it all observable
            memory.probe, memory.unusable, memory.blind = np.zeros(memory.state.shape), NO_INDICES, 0

    def _step(self, memory: AreaMemory, columns: Floats) -> None:
        assert memory.basis is not None
        if memory.batch_scans:
            memory.batch, memory.batch_moved = memory.batch + columns, abs(columns).max(axis=0, initial=0)
            memory.steps += 1
            return
        if columns.shape[1] > 1:
            memory.probe = memory.probe + columns[:, 1].reshape(-1, 2)
        if memory.basis.stage == Do.OBSERVE:
            model, probe = self.equations.model(memory.setup), memory.probe
            memory.unusable = unusable_rows(model, self.equations.scan(memory.setup), probe)
            memory.blind = int((abs(probe[: self.data.owned]) > TRACE).any(axis=1).sum())
            memory.determined = ~undetermined_flows(probe, *model.pattern.ends.T)
            return
        memory.step = columns[:, 0].reshape(-1, 2).clip(-LONGEST_STEP, LONGEST_STEP)
        memory.state, memory.steps = memory.state + memory.step, memory.steps + 1

    def _choose_batch(self, memory: AreaMemory, scans: list[int]) -> None:
        """Start these scans from the state in hand, or go on with them alone."""
        if not scans:
            memory.batch, memory.batch_moved, memory.partial = NO_VALUES, NO_VALUES, NO_VALUES
        elif not memory.batch_scans:
            memory.batch = memory.state.reshape(-1, 1).repeat(len(scans), axis=1)
            memory.batch_moved = np.zeros(len(scans))
        elif scans != memory.batch_scans:
            columns = np.searchsorted(memory.batch_scans, scans)
            memory.batch, memory.batch_moved = memory.batch[:, columns], memory.batch_moved[columns]
        memory.batch_scans = scans
        memory.batch_revisions = [self.data.revision_of(scan) for scan in scans] if self.data.live else []

    def _publish(self, memory: AreaMemory, summaries: list[ScanSummary]) -> None:
        if memory.batch_scans:
            columns = np.searchsorted(memory.batch_scans, [summary.scan for summary in summaries])
            states = memory.batch.T[columns].reshape(len(columns), len(memory.state), 2)
        else:
            states = memory.state[None]
        voltages = self.equations.pattern.polar(states)
        self._backlog_of(memory).keep(summaries, voltages, diagnose(self.equations, memory, summaries[0]))


def _take_covariance(
    memory: AreaMemory, frontal: FrontalMatrix, boundary: Floats, forward: list[WlsCommand]
) -> None:
    variances, memory.redundancy, blocks = frontal.covariances(symmetric(boundary))
    memory.errors = np.sqrt(abs(variances.reshape(-1, 2)))
    for onward, block in zip(forward, blocks, strict=True):
        onward.covariance = packed(block)
