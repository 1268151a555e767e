"""Agents in containers: made through the Docker SDK, or by compose.yaml around this process."""

import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from node_agent.arrays import Ints
from node_agent.errors import InputError
from orchestrator.deploy import HANDOVER_VARIABLE
from orchestrator.deploy.launcher import Deployment
from orchestrator.deploy.placement import place
from orchestrator.deploy.testbed import BROKER_URL, Testbed
from orchestrator.network.graph import Network
from orchestrator.runners.live.runner import LiveRunner

#: Docker's bridge networks hold no more.
MOST_CONTAINERS = 1000


class DockerRunner(LiveRunner):
    def placement(self, network: Network) -> dict[str, Ints]:
        """The same in every trial, since the broker's access rules are made from it."""
        return self._placement

    @cached_property
    def _placement(self) -> dict[str, Ints]:
        return place(self.experiment.first.network, self.options.agents)

    def launch(self, stack: ExitStack) -> Deployment:
        if self.options.broker or self.options.fleet:
            raise InputError("--on docker starts its own broker, so it takes neither --broker nor --fleet")
        if len(self._placement) > MOST_CONTAINERS:
            raise InputError(f"--agents: at most {MOST_CONTAINERS} containers fit on one Docker network")
        testbed = Testbed(self.experiment, self._placement)
        if handover := os.environ.get(HANDOVER_VARIABLE):
            from orchestrator.deploy.replicas import Replicas

            replicas = Replicas(testbed, Path(handover))
            replicas.wait(self.experiment.scenario.spec.runtime.wait_s)
            return Deployment(testbed.access(BROKER_URL), testbed.name, replicas)
        from orchestrator.deploy.containers import Containers

        alone = {name for name, nodes in self._placement.items() if len(nodes) == 1}
        containers = Containers(testbed, alone, stack)
        return Deployment(testbed.access(f"mqtt://127.0.0.1:{containers.port}"), testbed.name, containers)


RUNNER = DockerRunner
