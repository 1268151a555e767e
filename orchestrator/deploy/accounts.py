"""Who may write and read which topics. Every broker that Consensor secures gets its accounts here."""

from collections.abc import Iterator, Mapping

from broker.access import Account
from node_agent.arrays import Ints
from node_agent.transport.topics import Topics, level
from orchestrator.core.experiment import Experiment
from orchestrator.deploy.broker_tree import Address
from orchestrator.network.graph import Network

#: For each node's id, in the network's order, the ids of its neighbours.
Neighbours = dict[str, set[str]]


def neighbours_in(*experiments: Experiment) -> Neighbours:
    """In any trial, since a generated network is drawn again for each."""
    found: Neighbours = {node: set() for node in experiments[0].first.network.ids}
    for network in _networks(*experiments):
        for sender, receiver in zip(network.senders.tolist(), network.receivers.tolist(), strict=True):
            found[network.ids[receiver]].add(network.ids[sender])
    return found


def agent_accounts(topics: Topics, placement: Mapping[str, Ints], neighbours: Neighbours) -> list[Account]:
    ids, accounts = list(neighbours), []
    for name, numbers in placement.items():
        nodes = [ids[number] for number in numbers.tolist()]
        rights = topics.agent_rights(name, nodes, sorted(_around(set(nodes), neighbours)))
        accounts.append(Account(f"agent-{name}", *rights))
    return accounts


def orchestrator_account(topics: Topics) -> Account:
    """It cannot read what nodes send each other."""
    return Account("orchestrator", *topics.orchestrator_rights())


def viewer_account(topics: Topics) -> Account:
    return Account("viewer", [], [f"{topics.prefix}/node/+/estimate"])


def bridge_account(topics: Topics, broker: Address, behind: set[str], neighbours: Neighbours) -> Account:
    """A broker's account with its parent. Only the frames that a neighbour needs may cross."""
    beyond = _around(behind, neighbours)
    writes = [topics.frame(node) for node in behind if neighbours[node] & beyond]
    for node in behind:
        writes += [topics.estimate(node), topics.status(level(node)), topics.report(level(node))]
    reads = [*map(topics.frame, beyond), *(topics.order(level(node)) for node in behind)]
    return Account(f"bridge-{level(broker.host)}-{broker.port}", sorted(writes), sorted(reads))


def _around(nodes: set[str], neighbours: Neighbours) -> set[str]:
    return {neighbour for node in nodes for neighbour in neighbours[node]} - nodes


def _networks(*experiments: Experiment) -> Iterator[Network]:
    for experiment in experiments:
        for index in range(experiment.scenario.spec.trials):
            yield experiment.trial(index).network
