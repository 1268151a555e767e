"""A job: all that a host must know, apart from its nodes' data, to play its part in a run."""

from bisect import bisect_right
from typing import Literal

import msgspec
import numpy as np

from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.data.plan import StreamPlan
from node_agent.network.topology import Topology
from node_agent.runtime.energy import Device

EventKind = Literal["crash", "restart", "partition", "heal", "cut", "sleep"]

_NEVER: Floats = np.zeros(1)


class Event(msgspec.Struct, frozen=True):
    """Takes effect at the start of `round`.

    `groups` holds one list of nodes for crash, restart and sleep (which lasts `rounds`); the sides of a
    partition, where unlisted nodes form one more; or a pair for each cut link. Heal undoes partitions
    and cuts.
    """

    round: int
    kind: EventKind
    groups: list[list[int]] = []
    rounds: int = 0


def _round_of(event: Event) -> int:
    return event.round


class DutyCycle(msgspec.Struct, frozen=True):
    """Awake for the first `awake` rounds of every `period`; unless `aligned`, each node has its own phase."""

    period: int
    awake: int
    aligned: bool = True


class Movement(msgspec.Struct, frozen=True):
    """Each node circles its home once in about `period` rounds. A link works while it is within `reach`."""

    homes: Floats
    radius: float
    period: int
    reach: float


class FaultPlan(msgspec.Struct, frozen=True, kw_only=True):
    """A rate is an array with one entry for all, or one for each node or directed edge."""

    link_loss: Floats = _NEVER
    burst_length: float = 0.0  # mean rounds that a link stays bad; 0 for independent losses
    sleep: Floats = _NEVER
    idle: Floats = _NEVER
    duty_cycle: DutyCycle | None = None
    movement: Movement | None = None
    delay: int = 0  # a message is late by 0 to this many rounds, all equally likely
    duplicate: float = 0.0  # chance of a second copy, one round after the first
    clock_skew: float = 0.0  # each clock is slow by up to this fraction
    noise: float = 0.0  # standard deviation added to each received value
    bits: int = 64  # for each value sent
    free_running: bool = False
    batteries: Floats = NO_VALUES  # joules
    events: list[Event] = []  # in order of round

    def kinds(self) -> set[str]:
        """The names of the faults in this plan, as `Algorithm.refuses` spells them."""
        present = {
            "link_loss": self.link_loss.any(),
            "sleep": self.sleep.any(),
            "idle": self.idle.any(),
            "duty_cycle": self.duty_cycle,
            "movement": self.movement,
            "delay": self.delay,
            "duplicate": self.duplicate,
            "clock_skew": self.clock_skew,
            "noise": self.noise,
            "bits": self.bits < 64,
            "free_running": self.free_running,
            "battery": len(self.batteries),
        }
        return {name for name, value in present.items() if value} | {event.kind for event in self.events}


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """One trial of one algorithm."""

    algorithm: str
    parameters: Plain
    seed: int
    rounds: int
    topology: Topology
    faults: FaultPlan
    device: Device | None = None
    record_every: int = 0
    stream: StreamPlan | None = None

    def records(self, round: int) -> bool:
        """Whether hosts take a snapshot after this round.

        By default: each round up to 64, then 32 times for each doubling, and at least every 256. After
        an event they are frequent again, so that the recovery is seen.
        """
        step = self.record_every or 1 << min(max(round.bit_length() - 6, 0), 8)
        if not self.record_every and (past := bisect_right(self.faults.events, round, key=_round_of)):
            since = round - self.faults.events[past - 1].round
            step = min(step, 1 << max(since.bit_length() - 5, 2))
        return round % step == 0 or round == self.rounds
