"""Who may write and read which topics. Every broker that Consensor secures gets its accounts here."""

from collections.abc import Mapping

from broker.access import CONTROL_TOPIC, RESPONSE_TOPIC, Account
from node_agent.arrays import Ints
from node_agent.transport.topics import DISCOVERY, PUBLIC, Topics, level
from orchestrator.core.experiment import Experiment
from orchestrator.deploy.broker_tree import Address, nodes_below, standbys
from orchestrator.deploy.fleet_folder import Authority, Manifest
from orchestrator.deploy.membership import Links, links_of, widened


def neighbours_in(experiment: Experiment) -> Links:
    """In any trial, since a generated network is drawn again for each."""
    found = links_of(experiment.first.network)
    for index in range(1, experiment.scenario.spec.trials):
        found = widened(found, links_of(experiment.trial(index).network))
    return found


def agent_accounts(topics: Topics, placement: Mapping[str, Ints], neighbours: Links) -> list[Account]:
    ids = list(neighbours)
    return [
        _agent_account(topics, name, [ids[number] for number in numbers.tolist()], neighbours)
        for name, numbers in placement.items()
    ]


def orchestrator_account(topics: Topics) -> Account:
    """It cannot read what nodes send each other."""
    return Account("orchestrator", *topics.orchestrator_rights())


def _agent_account(topics: Topics, name: str, nodes: list[str], neighbours: Links) -> Account:
    rights = topics.agent_rights(name, nodes, sorted(_around(set(nodes), neighbours)))
    return Account(f"agent-{name}", *rights)


def _around(nodes: set[str], neighbours: Links) -> set[str]:
    return {neighbour for node in nodes for neighbour in neighbours[node]} - nodes


def sensor_topics(manifest: Manifest, node: str) -> list[str]:
    return [topic.replace("{node}", level(node)) for topic in manifest.options.topics]


class FleetAccounts:
    """A fleet's accounts. Those that the authority has no password for are given one."""

    def __init__(self, manifest: Manifest, authority: Authority) -> None:
        self._manifest, self._topics = manifest, Topics(manifest.name)
        brokers, options, enrol = manifest.brokers, manifest.options, authority.enrol
        self.standbys = standbys(options.standby, brokers)
        #: Of the brokers, then of the standbys. A kit's number is its place here, from 1.
        self.addresses = [*(broker.address for broker in brokers), *self.standbys]
        self.orchestrator = enrol(orchestrator_account(self._topics))
        self.viewer = enrol(self._viewer())
        self.agents = {node: enrol(self._agent(node)) for node in sorted(manifest.neighbours)}
        #: For sensors that publish to the fleet's own broker.
        self.sensors = {
            node: enrol(Account(f"sensor-{level(node)}", topics, []))
            for node in self.agents
            if (topics := self._topics_here(node))
        }
        self.bridges = {
            index: enrol(self._bridge(brokers[index].address, behind))
            for index, behind in enumerate(nodes_below(brokers))
            if index
        }
        #: Each broker has its own, so that none learns how to administer another.
        self.admins = {one: enrol(self._admin(one)) for one in self.addresses if options.accounts == "live"}

    def everyone(self) -> list[Account]:
        groups = self.agents, self.sensors, self.bridges, self.admins
        return [self.orchestrator, self.viewer, *(one for group in groups for one in group.values())]

    def guests(self, address: Address) -> list[Account]:
        """Those that this broker admits. A standby admits whom the first does."""
        brokers = self._manifest.brokers
        index = 0 if address in self.standbys else self.addresses.index(address)
        guests = [self.viewer] if index else [self.orchestrator, self.viewer]
        for node in brokers[index].nodes:
            guests += filter(None, (self.agents[node], self.sensors.get(node)))
        guests += [account for child, account in self.bridges.items() if brokers[child].parent == index]
        return [*guests, self.admins[address]] if self.admins else guests

    def shown(self) -> list[str]:
        """Filters for all that nodes publish for others to read."""
        public = [f"{self._topics.prefix}/node/+/{leaf}" for leaf in PUBLIC]
        return [*public, f"{DISCOVERY}/+/config"] if self._manifest.options.home_assistant else public

    def _viewer(self) -> Account:
        return Account("viewer", [], self.shown())

    def _agent(self, node: str) -> Account:
        basic = _agent_account(self._topics, level(node), [node], self._manifest.neighbours)
        writes, reads = [*basic.writes, *self._discovery(node)], [*basic.reads, *self._topics_here(node)]
        return Account(basic.username, writes, reads)

    def _bridge(self, broker: Address, behind: set[str]) -> Account:
        """A broker's account with its parent. Only the frames that a neighbour needs may cross."""
        topics, neighbours = self._topics, self._manifest.neighbours
        beyond = _around(behind, neighbours)
        writes = [topics.frame(node) for node in behind if neighbours[node] & beyond]
        for node in behind:
            writes += [f"{topics.node(node)}/{leaf}" for leaf in PUBLIC]
            writes += [topics.status(level(node)), topics.report(level(node)), *self._discovery(node)]
        reads = [*map(topics.frame, beyond), *(topics.order(level(node)) for node in behind)]
        return Account(f"bridge-{level(broker.host)}-{broker.port}", sorted(writes), sorted(reads))

    def _admin(self, broker: Address) -> Account:
        """It changes accounts, and clears what a former node has left. Its rights never change."""
        writes = [CONTROL_TOPIC, f"{self._topics.prefix}/node/#", f"{DISCOVERY}/+/config"]
        return Account(f"admin-{level(broker.host)}-{broker.port}", writes, [RESPONSE_TOPIC])

    def _discovery(self, node: str) -> list[str]:
        return [self._topics.discovery(node)] if self._manifest.options.home_assistant else []

    def _topics_here(self, node: str) -> list[str]:
        return [] if self._manifest.options.topic_broker else sensor_topics(self._manifest, node)
