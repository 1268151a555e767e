"""Agents that were started elsewhere: from `consensor provision`'s kits, or by hand on any broker."""

from contextlib import ExitStack
from pathlib import Path

from node_agent.agent.config import Config
from node_agent.arrays import Ints
from node_agent.errors import InputError
from node_agent.transport.access import Access
from orchestrator.deploy import fleet_folder, stand_ins
from orchestrator.deploy.accounts import neighbours_in
from orchestrator.deploy.launcher import Deployment, Launcher
from orchestrator.deploy.membership import Links
from orchestrator.deploy.placement import place
from orchestrator.network.graph import Network
from orchestrator.network.names import listing
from orchestrator.runners.live.runner import LiveRunner
from orchestrator.scenario import loading


class FleetRunner(LiveRunner):
    def placement(self, network: Network) -> dict[str, Ints]:
        return place(network, network.size)

    def launch(self, stack: ExitStack) -> Deployment:
        options = self.options
        if options.agents:
            raise InputError("--agents: a fleet has one agent for each node")
        if options.fleet:
            return self._provisioned(options.fleet)
        if options.broker:
            return Deployment(Access.from_environment(options.broker), Config().fleet, Launcher())
        raise InputError("--on fleet needs --fleet DIR, which `consensor provision` writes, or --broker URL")

    def _provisioned(self, folder: Path) -> Deployment:
        manifest = fleet_folder.read(folder / fleet_folder.MANIFEST, fleet_folder.Manifest)
        if problem := _misfit(neighbours_in(self.experiment), manifest.neighbours):
            raise InputError(
                f"{self.experiment.scenario.origin}: {folder} was provisioned without {problem}; "
                "keep the network and seed that it was provisioned with, or provision it again"
            )
        access = fleet_folder.orchestrator_access(folder, self.options.broker or manifest.broker)
        if not self._is_standing(folder):
            return Deployment(access, manifest.name, Launcher())
        stand_in = str(self.experiment.scenario.spec.problem.get("data")).endswith(stand_ins.TABLE)
        if stand_in:  # nothing is to be said of its numbers
            self.experiment.problem.rows_used = self.experiment.problem.readings = None
        return Deployment(access, manifest.name, Launcher(), standing=True, unscored=stand_in)

    def _is_standing(self, folder: Path) -> bool:
        path = folder / fleet_folder.STANDING
        return path.is_file() and loading.load(path).resolved() == self.experiment.scenario.resolved()


def _misfit(needed: Links, allowed: Links) -> str:
    """A broker would drop the frames of any other link without a word."""
    if nodes := [node for node in needed if node not in allowed]:
        return f"these nodes: {listing(nodes)}"
    links = [f"{one}–{two}" for one in needed for two in sorted(needed[one] - allowed[one]) if one < two]
    return f"these links: {listing(links)}" if links else ""


RUNNER = FleetRunner
