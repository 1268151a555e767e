"""The keys of a scenario file. Each problem and each algorithm declares its own."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from node_agent.arrays import Plain
from node_agent.cooperation.weights import Rule
from orchestrator.common import limits
from orchestrator.common.section import Count, Positive, Probability, Section
from orchestrator.scenario.devices import DeviceSpec
from orchestrator.scenario.runtime import RuntimeSpec
from orchestrator.scenario.stream import StreamSpec, SuspectSpec

NodeId = str | int
NetworkKind = Literal[
    "geometric", "ring", "lattice", "complete", "star", "erdos-renyi", "small-world", "positions", "edges"
]


class NetworkSpec(Section, frozen=True):
    kind: NetworkKind | None = None
    nodes: Annotated[int, Meta(ge=1, le=limits.MAX_NODES)] | None = None
    side: Positive = 10.0
    radio_range: Annotated[float, Meta(ge=0)] | None = None
    weights: Rule = "metropolis"
    file: str | None = None
    columns: list[str] = []  # of `file`, where their names are unusual
    positions: str | None = None  # where the nodes of an `edges` network stand, for maps
    link_probability: Probability | None = None  # of an Erdős–Rényi network
    neighbours: Annotated[int, Meta(ge=2, multiple_of=2)] | None = None  # of a small world, before rewiring
    rewiring: Probability | None = None
    allow_disconnected: bool = False


class EventSpec(Section, frozen=True):
    round: Count
    crash: list[NodeId] = []
    restart: list[NodeId] = []
    partition: list[NodeId | list[NodeId]] = []  # one side, or several; the other nodes form one more
    heal: bool | list[NodeId | list[NodeId]] = False
    cut: list[tuple[NodeId, NodeId]] = []
    sleep: list[NodeId] = []
    rounds: Count = 1  # how long `sleep` lasts


class NodeFaultSpec(Section, frozen=True):
    ids: list[NodeId]
    sleep: Probability | None = None
    idle: Probability | None = None
    link_loss: Probability | None = None  # of what these nodes send
    joins: Count | None = None  # the round in which they first switch on
    stuck: float | None = None  # their sensors always read this
    bias: float | None = None  # their sensors read this much too high
    drift: float | None = None  # and this much higher with each reading
    spikes: Probability | None = None  # the share of their readings that are `spike_size` too high
    spike_size: float | None = None
    onset: Count | None = None  # the first of a node's readings that its sensor's faults touch
    battery_j: Positive | None = None


class LinkFaultSpec(Section, frozen=True):
    sender: NodeId = msgspec.field(name="from")
    to: NodeId
    loss: Probability
    both_ways: bool = False


class DutyCycleSpec(Section, frozen=True):
    period: Annotated[int, Meta(ge=1, le=100_000)]
    awake: Count
    aligned: bool = True


class MovementSpec(Section, frozen=True):
    radius: Positive
    period: Annotated[int, Meta(ge=2, le=100_000)] = 200


class FaultSpec(Section, frozen=True):
    link_loss: Probability = 0.0
    sleep: Probability = 0.0
    idle: Probability = 0.0
    burst_length: Annotated[float, Meta(ge=1, le=1000)] | None = None
    distance_loss: Probability = 0.0  # at the radio range; it grows with the square of distance
    link_table: str | None = None  # from, to, delivery probability
    delay: Annotated[int, Meta(ge=0, le=limits.MAX_DELAY)] = 0
    duplicate: Probability = 0.0
    clock_skew: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    noise: Annotated[float, Meta(ge=0)] = 0.0
    bits: Annotated[int, Meta(ge=2, le=64)] = 64
    duty_cycle: DutyCycleSpec | None = None
    movement: MovementSpec | None = None
    nodes: list[NodeFaultSpec] = []
    links: list[LinkFaultSpec] = []
    events: list[EventSpec] = []


class Bound(Section, frozen=True):
    min: float | None = None
    max: float | None = None


#: By metric or cost; `status = "converged"` is the one expectation that is not a bound.
Expectations = dict[str, Bound | str]


class EntrySpec(Section, frozen=True):
    """The keys of an `[[algorithms]]` table that are not the algorithm's own parameters."""

    name: str
    label: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    file: str | None = None  # a plug-in
    rounds: Annotated[int, Meta(ge=1, le=limits.MAX_ROUNDS)] | None = None
    expect: Expectations = {}


class ScenarioSpec(Section, frozen=True, kw_only=True):
    description: str = ""
    seed: Annotated[int, Meta(ge=0, le=2**62)] = 1
    rounds: Annotated[int, Meta(ge=1, le=limits.MAX_ROUNDS)] | None = None
    trials: Annotated[int, Meta(ge=1, le=limits.MAX_TRIALS)] = 1
    record_every: Count | None = None
    network: NetworkSpec = NetworkSpec()
    problem: Plain
    stream: StreamSpec | None = None
    suspects: SuspectSpec = SuspectSpec()
    faults: FaultSpec = FaultSpec()
    device: DeviceSpec | None = None
    runtime: RuntimeSpec = RuntimeSpec()
    algorithms: list[Plain] = []
    expect: Expectations = {}
