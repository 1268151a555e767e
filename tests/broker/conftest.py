import socket

import pytest

from broker.local import TUNING, LocalBroker, find_mosquitto, free_port
from node_agent.processes import Children
from tests.orchestrator.runners.rig import until


@pytest.fixture
def children():
    with Children() as children:
        yield children


@pytest.fixture
def broker(children):
    return LocalBroker(children)


@pytest.fixture
def mosquitto(children):
    """Starts a Mosquitto with these lines after our own, and gives its port. Its name is its port too."""
    if not find_mosquitto():
        pytest.skip("Mosquitto is not installed")
    children.folder.chmod(0o755)  # Mosquitto drops root before it reads the files that the lines name

    def start(*lines):
        port = free_port()
        config = children.folder / f"{port}.conf"
        ours = [line for line in TUNING.read_text().splitlines() if line.partition(" ")[0] not in str(lines)]
        config.write_text(
            "\n".join([*ours, f"listener {port} 127.0.0.1", "allow_anonymous true", *lines, ""])
        )
        children.start(str(port), [find_mosquitto(), "-c", str(config)])
        with socket.socket() as probe:
            until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0, 20)
        return port

    return start
