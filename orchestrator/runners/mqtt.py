"""Agent processes on this machine, and a loopback broker unless the user names another."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from broker.local import LocalBroker
from node_agent.errors import InputError, RunError
from node_agent.processes import PYTHON, Children
from node_agent.transport.access import Access
from orchestrator.core.experiment import Task
from orchestrator.core.observer import Observer, Record
from orchestrator.deploy.launcher import Deployment, Launcher
from orchestrator.runners.live.runner import LiveRunner

#: Each process takes some 40 MB.
MAX_AGENTS = 256


class Processes(Launcher):
    controls = True

    def __init__(
        self, children: Children, access: Access, broker: LocalBroker | None, plugins: Sequence[Path]
    ) -> None:
        self.children, self.access, self.broker = children, access, broker
        self.fleet = f"run-{secrets.token_hex(4)}"  # runs that share a broker do not meet
        self._plugins = [f"--plugin={plugin}" for plugin in plugins]

    def start(self, name: str) -> None:
        state = self.children.folder / f"consensor-agent-{file_name(name)}"
        flags = [f"--name={name}", f"--fleet={self.fleet}", f"--state={state}", "--temporary", *self._plugins]
        self.children.start(file_name(name), [*PYTHON, "node_agent", *flags], self.access.environment())

    def kill(self, name: str) -> None:
        self.children.kill(file_name(name))

    def exited(self, name: str) -> str | None:
        return self.children.exited(file_name(name))

    def tend(self) -> None:
        if self.broker and not self.broker.running:
            with suppress(RunError):  # it may die again as it starts; the pool's time-out bounds the tries
                self.broker.start()


class MqttRunner(LiveRunner):
    def launch(self, stack: ExitStack) -> Deployment:
        url, size = self.options.broker, self.experiment.first.network.size
        if self.options.fleet:
            raise InputError("--fleet needs --on fleet")
        if min(self.options.agents or 0, size) > MAX_AGENTS:
            raise InputError(f"--agents: at most {MAX_AGENTS} processes run on one machine")
        children = stack.enter_context(Children())
        broker = None if url else LocalBroker(children)
        access = Access(broker.url) if broker else Access.from_environment(url or "")
        self.processes = Processes(children, access, broker, self.plugins)
        return Deployment(access, self.processes.fleet, self.processes)

    def run(self, task: Task, observer: Observer, record: Record) -> None:
        super().run(task, observer, record)
        if broker := self.processes.broker:
            record.transport[f"broker_{broker.kind}"] = 1


def file_name(name: str) -> str:
    """A file name for any id, however long, even on a disk that ignores case."""
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


RUNNER = MqttRunner
