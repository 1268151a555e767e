"""From a scenario to a fleet's folder. docs/testbed.md lists what it holds."""

from collections.abc import Sequence
from pathlib import Path

import tomli_w

from broker.access import Account, text
from node_agent.errors import InputError
from node_agent.transport.topics import Topics, level
from orchestrator.deploy import accounts, fleet_folder
from orchestrator.deploy.agent_files import credentials, inside
from orchestrator.deploy.broker_kits import bridge_lines, broker_kit
from orchestrator.deploy.broker_tree import Address, Broker, nodes_below
from orchestrator.deploy.device_kits import DeviceKits
from orchestrator.deploy.fleet_folder import AUTHORITY, MANIFEST, STANDING, Authority, Manifest
from orchestrator.deploy.placement import place
from orchestrator.network.names import Names

#: Each kit holds the whole network's graph, so a fleet's folder grows with the square of its size.
MOST_DEVICES = 2000


def provision(
    kits: DeviceKits, brokers: list[Broker], out: Path, force: bool = False, renew: Sequence[str] = ()
) -> None:
    """The nodes in `renew` get new passwords; those that have left the scenario lose theirs."""
    experiment, network = kits.experiment, kits.experiment.first.network
    problems = [f"a fleet has at most {MOST_DEVICES:,} devices"] * (network.size > MOST_DEVICES)
    renewed = Names(network.ids).numbers(renew, "--renew", problems)
    if problems:
        raise InputError(*problems)
    authority = fleet_folder.earlier_authority(out, force) or Authority.new(experiment.scenario.name)
    topics, neighbours = (
        Topics(authority.fleet),
        accounts.neighbours_in(experiment, kits.standing or experiment),
    )
    agents = accounts.agent_accounts(topics, place(network, network.size), neighbours)
    for node in renewed:
        authority.passwords.pop(agents[node].username, None)
    agents = [authority.enrol(agent) for agent in agents]
    bridges = {}
    for index, below in list(enumerate(nodes_below(brokers)))[1:]:
        behind = {network.ids[node] for node in below}
        bridges[index] = authority.enrol(
            accounts.bridge_account(topics, brokers[index].address, behind, neighbours)
        )
    orchestrator = authority.enrol(accounts.orchestrator_account(topics))
    viewer = authority.enrol(accounts.viewer_account(topics))
    everyone = [orchestrator, viewer, *agents, *bridges.values()]
    authority.passwords = {account.username: account.password for account in everyone}

    files = {".gitignore": b"*\n", AUTHORITY: fleet_folder.encoded(authority)}
    certificate, root = {"ca.crt": authority.certificate.encode()}, brokers[0].address
    files |= inside("orchestrator", certificate | {"credentials.toml": credentials(orchestrator)})
    files |= inside("viewer", certificate | {"mosquitto_sub": _viewer_options(viewer, root)})
    for index, broker in enumerate(brokers):
        guests = [viewer, *(agents[node] for node in broker.nodes)]
        guests += [account for child, account in bridges.items() if brokers[child].parent == index]
        if broker.parent is None:
            guests, bridge = [orchestrator, *guests], []
        else:
            bridge = bridge_lines(bridges[index], brokers[broker.parent].address)
        files |= inside(f"brokers/{index + 1}", broker_kit(broker.address, guests, authority, bridge))
        for node in broker.nodes:
            kit = kits.kit(node, agents[node], authority.fleet, broker.address.url, authority.certificate)
            files |= inside(f"devices/{level(network.ids[node])}", kit)
    if kits.standing:
        files[STANDING] = tomli_w.dumps(kits.standing.scenario.resolved()).encode()
    manifest = Manifest(name=authority.fleet, broker=root.url, neighbours=neighbours)
    fleet_folder.write(out, files | {MANIFEST: fleet_folder.encoded(manifest)})
    if not kits.standing:
        (out / STANDING).unlink(missing_ok=True)


def _viewer_options(viewer: Account, broker: Address) -> bytes:
    """mosquitto_sub reads these from $XDG_CONFIG_HOME, which keeps the password off its command line."""
    login = [f"-u {viewer.username}", f"-P {viewer.password}"]
    return text([f"-h {broker.host}", f"-p {broker.port}", "--cafile ca.crt", *login])
