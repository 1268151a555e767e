"""What an agent is given, in a container or on a device: its package, settings and credentials."""

import inspect
from pathlib import Path

import tomli_w

import node_agent
from broker.access import Account, Files
from node_agent.arrays import Plain
from orchestrator.scenario.loading import Scenario

FORMAT = 1


def agent_files(account: Account, settings: Plain, plugins: Files) -> Files:
    config = {"format": FORMAT, **settings, "credentials": "credentials.toml", "plugins": list(plugins)}
    return {"agent.toml": tomli_w.dumps(config).encode(), "credentials.toml": credentials(account), **plugins}


def credentials(account: Account) -> bytes:
    return tomli_w.dumps({"username": account.username, "password": account.password}).encode()


def plugins_of(scenario: Scenario) -> Files:
    """The file of each algorithm that is not built in, whether the scenario names it or a package does."""
    paths = dict.fromkeys(
        entry.plugin or Path(inspect.getfile(type(entry.algorithm)))
        for entry in scenario.entries
        if not (entry.algorithm.central or type(entry.algorithm).__module__.startswith("node_agent."))
    )
    return {f"plugins/{index}/{path.name}": path.read_bytes() for index, path in enumerate(paths, 1)}


def agent_source() -> Files:
    """This release's agent package, from which pip or Docker can build."""
    folder = Path(node_agent.__file__).parent
    paths = [*sorted(folder.rglob("*.py")), folder / "pyproject.toml", folder / "Dockerfile"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
