"""One run's credentials and configuration for a broker and agents that live in containers."""

import secrets
from collections.abc import Mapping

from broker.access import secured
from node_agent.arrays import Ints
from node_agent.transport.access import Access
from node_agent.transport.topics import Topics
from orchestrator.core.experiment import Experiment
from orchestrator.deploy import accounts
from orchestrator.deploy.agent_files import agent_files, plugins_of

#: The broker, as containers reach it.
HOST, PORT = "broker", 1883
BROKER_URL = f"mqtt://{HOST}:{PORT}"
_SETTINGS = [f"listener {PORT} 0.0.0.0", "connection_messages false"]


class Testbed:
    def __init__(self, experiment: Experiment, placement: Mapping[str, Ints]) -> None:
        self.name = secrets.token_hex(4)
        topics, plugins = Topics(self.name), plugins_of(experiment.scenario)
        agents = accounts.agent_accounts(topics, placement, accounts.neighbours_in(experiment))
        self._orchestrator = accounts.orchestrator_account(topics)
        self.broker_files = secured([self._orchestrator, *agents], _SETTINGS)
        settings = {"broker": BROKER_URL, "fleet": self.name, "state": "state", "temporary": True}
        self.kits = {
            name: agent_files(account, settings | {"name": name}, plugins)
            for name, account in zip(placement, agents, strict=True)
        }

    def access(self, url: str) -> Access:
        """The orchestrator's."""
        return Access(url, self._orchestrator.username, self._orchestrator.password)
