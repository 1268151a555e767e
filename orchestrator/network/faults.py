"""Turns `[faults]` into a plan in terms of node and edge numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from node_agent.arrays import NO_VALUES, Floats, Mask
from node_agent.errors import InputError
from node_agent.runtime.plan import DutyCycle, Event, FaultPlan, Movement
from orchestrator.network.graph import Network
from orchestrator.network.names import Names, listing
from orchestrator.scenario.loading import Scenario
from orchestrator.scenario.schema import EventSpec, NodeId

#: What the simulator assumes of free-running agents where the scenario does not say.
FREE_DELAY, FREE_SKEW = 1, 0.1
MAINS_J = 1e300

Measured = tuple[str, str, float | None]  # from, to, delivery probability


class Planner:
    def __init__(self, scenario: Scenario, network: Network) -> None:
        self._scenario, self._spec, self._network = scenario, scenario.spec.faults, network
        self._names = Names(network.ids)
        self._problems: list[str] = []
        self._groups = [
            (group, self._names.numbers(group.ids, f"faults.nodes[{index}].ids", self._problems))
            for index, group in enumerate(self._spec.nodes, 1)
        ]

    def by_node(self, key: str) -> dict[int, float]:
        """What `[[faults.nodes]]` sets for this key."""
        values = ((getattr(group, key), nodes) for group, nodes in self._groups)
        return {node: value for value, nodes in values if value is not None for node in nodes}

    def plan(self, simulated: bool) -> FaultPlan:
        spec, free = self._spec, self._scenario.spec.runtime.mode == "free"
        plan = FaultPlan(
            link_loss=self._link_loss(),
            burst_length=spec.burst_length or 0.0,
            sleep=self._rates("sleep", spec.sleep),
            idle=self._rates("idle", spec.idle),
            duty_cycle=self._duty_cycle(),
            movement=self._movement(),
            delay=spec.delay or (FREE_DELAY if free and simulated else 0),
            duplicate=spec.duplicate,
            clock_skew=spec.clock_skew or (FREE_SKEW if free and simulated else 0.0),
            noise=spec.noise,
            bits=spec.bits,
            free_running=free,
            batteries=self._batteries(),
            events=self._events(),
        )
        if plan.burst_length and not plan.link_loss.any():
            self._problems.append(
                "faults.burst_length: needs a rate of loss, such as `link_loss`, to bunch up"
            )
        if self._problems:
            raise InputError(*self._problems)
        return plan

    def _rates(self, key: str, common: float) -> Floats:
        own = self.by_node(key)
        rates = np.full(self._network.size if own else 1, float(common))
        rates[list(own)] = list(own.values())
        return rates

    def _link_loss(self) -> Floats:
        """A rate for a link beats one for its sender, which beats the common one. Other causes add to it."""
        spec, network = self._spec, self._network
        loss = self._rates("link_loss", spec.link_loss)
        if len(loss) == 1 and not (spec.links or spec.distance_loss or spec.link_table or network.measured):
            return loss
        loss = np.broadcast_to(loss, network.size)[network.senders]
        for index, link in enumerate(spec.links, 1):
            for edge in self._edges(link.sender, link.to, f"faults.links[{index}]")[: 1 + link.both_ways]:
                loss[edge] = link.loss
        return 1.0 - (1.0 - loss) * self._measured_delivery() * (1.0 - self._distance_loss())

    def _edges(self, sender: str | int, receiver: str | int, where: str) -> list[int]:
        """The edge from sender to receiver, then the one back."""
        ends = self._names.numbers([sender, receiver], where, self._problems)
        edge = self._network.edge(*ends) if len(ends) == 2 else None
        if edge is None and len(ends) == 2:
            self._problems.append(f"{where}: the network has no link between {sender} and {receiver}")
        return [] if edge is None else [edge, int(self._network.reverse[edge])]

    def _measured_delivery(self) -> Floats:
        """A row holds both ways unless the other way has its own. The table overrides an edges file."""
        from orchestrator.data.layouts import read_edges

        network, table = self._network, self._spec.link_table
        delivery = self._by_edge(network.measured)
        if table:
            rows = read_edges(self._scenario.folder / table)
            own = self._by_edge(rows)
            self._account_for(table, rows, listed=~np.isnan(own))
            delivery = np.where(np.isnan(own), delivery, own)
        return np.nan_to_num(delivery, nan=1.0)

    def _by_edge(self, rows: Sequence[Measured]) -> Floats:
        """NaN for a link with no row. A row for a pair with no link is passed over."""
        network, find = self._network, cache(self._names.find)
        delivery = np.full(len(network.senders), np.nan)
        known = [(find(one), find(two), probability) for one, two, probability in rows]
        senders, receivers, chances = np.array([row for row in known if None not in row]).reshape(-1, 3).T
        codes, wanted = network.receivers * network.size + network.senders, receivers * network.size + senders
        linked = np.isin(wanted, codes)
        delivery[np.searchsorted(codes, wanted[linked])] = chances[linked]
        return np.where(np.isnan(delivery), delivery[network.reverse], delivery)

    def _account_for(self, table: str, rows: Sequence[Measured], listed: Mask) -> None:
        where, notes = f"faults.link_table: {table}", self._network.notes
        names = dict.fromkeys(name for row in rows for name in row[:2])
        strangers = [name for name in names if self._names.find(name) is None]
        unknown = f"; it names nodes that the network lacks: {listing(strangers)}" if strangers else ""
        if not listed.any():
            self._problems.append(f"{where} gives no link of this network a delivery probability{unknown}")
        elif strangers or not listed.all():
            notes.append(f"{where} covers {listed.sum() // 2:,} of {len(listed) // 2:,} links{unknown}.")

    def _distance_loss(self) -> Floats | float:
        network = self._network
        if not self._spec.distance_loss or not self._has_radio("distance_loss"):
            return 0.0
        assert network.positions is not None
        lengths = np.hypot(*(network.positions[network.senders] - network.positions[network.receivers]).T)
        return self._spec.distance_loss * np.minimum(lengths / (network.radio_range or 1.0), 1.0) ** 2

    def _has_radio(self, key: str) -> bool:
        if self._network.radio_range is None:
            self._problems.append(f'faults.{key}: needs a network of kind "geometric" or "positions"')
        return self._network.radio_range is not None

    def _movement(self) -> Movement | None:
        spec, network = self._spec.movement, self._network
        if spec is None or not self._has_radio("movement"):
            return None
        assert network.positions is not None
        return Movement(network.positions, spec.radius, spec.period, network.radio_range or 0.0)

    def _duty_cycle(self) -> DutyCycle | None:
        spec = self._spec.duty_cycle
        if spec and spec.awake > spec.period:
            self._problems.append(
                f"faults.duty_cycle.awake: {spec.awake} is longer than the period, {spec.period}"
            )
        return DutyCycle(spec.period, spec.awake, spec.aligned) if spec else None

    def _batteries(self) -> Floats:
        device = self._scenario.spec.device
        if device is None and self.by_node("battery_j"):
            self._problems.append("faults.nodes: battery_j needs a [device] table to say what drains it")
        if device is None or not (device.battery_j or self.by_node("battery_j")):
            return NO_VALUES
        return self._rates("battery_j", device.battery_j or MAINS_J)

    def _events(self) -> list[Event]:
        events = []
        for group, nodes in self._groups:
            if group.joins and group.joins > 1:
                events += [Event(0, "crash", [nodes]), Event(group.joins, "restart", [nodes])]
        for index, spec in enumerate(self._spec.events, 1):
            where = f"faults.events[{index}]"
            own = list(self._events_of(spec, where))
            if not own:
                self._problems.append(f"{where}: give one of crash, restart, partition, heal, cut or sleep")
            events += own
        self._check_heals()
        return sorted(events, key=lambda event: event.round)

    def _check_heals(self) -> None:
        """A heal ends every cut, so one that lists nodes must not seem to spare any."""
        cuts: list[tuple[NodeId, NodeId]] = []
        for index, spec in sorted(enumerate(self._spec.events, 1), key=lambda item: item[1].round):
            if isinstance(spec.heal, list) and spec.heal:
                where = f"faults.events[{index}].heal"
                names = [name for item in spec.heal for name in (item if isinstance(item, list) else [item])]
                listed = set(self._names.numbers(names, where, self._problems))
                if any(listed.isdisjoint(map(self._names.find, cut)) for cut in cuts):
                    self._problems.append(
                        f"{where}: ends every cut; write `heal = true`, and `cut` again those that stay"
                    )
            cuts = [*cuts, *spec.cut] if spec.heal is False else spec.cut

    def _events_of(self, spec: EventSpec, where: str) -> Iterator[Event]:
        def numbers(names: object, key: str) -> list[int]:
            assert isinstance(names, list | tuple)
            return self._names.numbers(names, f"{where}.{key}", self._problems)

        if spec.rounds != 1 and not spec.sleep:
            self._problems.append(
                f"{where}.rounds: is only for `sleep`; end other faults with a later `restart` or `heal`"
            )
        if spec.heal is not False:
            yield Event(spec.round, "heal")
        for kind in ("crash", "restart", "sleep"):
            if names := getattr(spec, kind):
                yield Event(spec.round, kind, [numbers(names, kind)], spec.rounds if kind == "sleep" else 0)
        if spec.partition:
            loose = [name for name in spec.partition if not isinstance(name, list)]
            sides = [side for side in [loose, *spec.partition] if isinstance(side, list) and side]
            groups = [numbers(side, "partition") for side in sides]
            counts = Counter(node for group in groups for node in set(group))
            if twice := [self._network.ids[node] for node, count in counts.items() if count > 1]:
                self._problems.append(f"{where}.partition: puts {listing(twice)} on more than one side")
            yield Event(spec.round, "partition", groups)
        if spec.cut:
            pairs = [pair for pair in spec.cut if self._edges(*pair, f"{where}.cut")]
            yield Event(spec.round, "cut", [numbers(pair, "cut") for pair in pairs])
