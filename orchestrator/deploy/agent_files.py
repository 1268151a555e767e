"""What an agent is given, in a container or on a device: its package, settings and credentials."""

import inspect
import sys
from pathlib import Path
from typing import NamedTuple

import tomli_w

import node_agent
from broker.access import Account, Files
from node_agent.arrays import Plain
from node_agent.plugins import load_plugin
from orchestrator.scenario.loading import Scenario

FORMAT = 1

#: Where the package is installed beside the agent, that one is used.
_LOADER = """import pathlib, sys

sys.path.append(str(pathlib.Path(__file__).parent))
from {module} import {name}
"""


class Plugins(NamedTuple):
    to_load: list[str]
    files: Files

    def add(self, name: str, code: bytes, beside: Files) -> None:
        folder = f"plugins/{len(self.to_load) + 1}"
        self.to_load.append(f"{folder}/{name}")
        self.files.update(inside(folder, beside | {name: code}))


def inside(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": content for name, content in files.items()}


def agent_files(account: Account, settings: Plain, plugins: Plugins) -> Files:
    config = {"format": FORMAT, **settings, "credentials": "credentials.toml", "plugins": plugins.to_load}
    own = {"agent.toml": tomli_w.dumps(config).encode(), "credentials.toml": credentials(account)}
    return own | plugins.files


def credentials(account: Account) -> bytes:
    return tomli_w.dumps({"username": account.username, "password": account.password}).encode()


def plugins_of(scenario: Scenario) -> Plugins:
    """The code of each algorithm that is not built in, whether the scenario names it or a package does."""
    plugins = Plugins([], {})
    algorithms = {type(one.algorithm): one.plugin for one in scenario.entries if not one.algorithm.central}
    for path in scenario.plugins:
        sources = load_plugin(path).sources
        beside = {file.relative_to(path.parent).as_posix(): code for file, code in sources.items()}
        plugins.add(path.name, sources[path], beside)
    for kind, file in algorithms.items():
        package = kind.__module__.partition(".")[0]
        if not file and package != node_agent.__name__:
            loader = _LOADER.format(module=kind.__module__, name=kind.__name__)
            plugins.add(f"load-{kind.__name__}.py", loader.encode(), _sources(package))
    return plugins


def agent_source() -> Files:
    """This release's agent package, from which pip or Docker can build."""
    folder = Path(node_agent.__file__).parent
    files = {name.partition("/")[2]: content for name, content in _sources(node_agent.__name__).items()}
    packaging = ("pyproject.toml", "consensor-agent.pth", "Dockerfile")
    return files | {name: (folder / name).read_bytes() for name in packaging}


def _sources(package: str) -> Files:
    """The Python files of an imported package or top-level module."""
    module = sys.modules[package]
    home = Path(module.__path__[0] if hasattr(module, "__path__") else inspect.getfile(module))
    paths = sorted(home.rglob("*.py")) if home.is_dir() else [home]
    return {path.relative_to(home.parent).as_posix(): path.read_bytes() for path in paths}
