"""A broker and agents in containers, through the Docker SDK.

Files are copied into each container, so no secret is in an environment, a command line or a host folder.
"""

import os
import time
from contextlib import ExitStack, closing
from typing import Any

from docker.errors import APIError, DockerException
from docker.models.containers import Container
from docker.utils import parse_bytes

from broker.access import Files
from broker.local import free_port
from node_agent.errors import InputError, RunError
from orchestrator.deploy import engine
from orchestrator.deploy.launcher import Launcher
from orchestrator.deploy.reaper import reaping
from orchestrator.deploy.testbed import HOST, PORT, Testbed

AGENT_USER, BROKER_USER = 10001, 1883
#: As in compose.yaml, whose variables override them here too.
AGENT_CPUS, AGENT_MEMORY = "0.5", "512m"
MOST_PROCESSES = 64
BROKER_START_S = 60


class Containers(Launcher):
    controls = True

    def __init__(self, testbed: Testbed, alone: set[str], stack: ExitStack) -> None:
        """Starts the broker. The agents in `alone` stand for one device each, and get a device's limits."""
        self._testbed, self._alone, self._limits = testbed, alone, _limits()
        self._client = stack.enter_context(closing(engine.connect()))
        self._agent_image, broker_image = engine.agent_image(self._client), engine.broker_image(self._client)
        self._labels = stack.enter_context(reaping(testbed.name))
        self._agents: dict[str, Container] = {}
        self.port = free_port()  # chosen here, since a port that Docker chose changes on a restart
        with engine.asking("start the broker"):
            self._start_broker(broker_image)

    def start(self, name: str) -> None:
        with engine.asking(f"start agent {name}"):
            if name not in self._agents:
                self._agents[name] = self._create(
                    f"agent-{name.replace('~', '.')}",
                    self._agent_image,
                    AGENT_USER,
                    "/kit",
                    self._testbed.kits[name],
                    network=self._radio.name,
                    **(self._limits if name in self._alone else {}),
                )
            self._agents[name].start()

    def kill(self, name: str) -> None:
        with engine.asking(f"kill agent {name}"):
            try:
                self._agents[name].kill()
            except APIError as error:
                if error.status_code != 409:  # it is not running
                    raise
            self._agents[name].wait(timeout=60)

    def exited(self, name: str) -> str | None:
        with engine.asking(f"inspect agent {name}"):
            return _ending(self._agents[name]) if name in self._agents else None

    def tend(self) -> None:
        with engine.asking("restart the broker"):
            self._broker.start()  # does nothing while it runs

    def _start_broker(self, image: str) -> None:
        """Agents share a network with no way out. Only a second one can publish the broker's port."""
        self._radio, outside = (
            self._client.networks.create(self._named(name), internal=name == "radio", labels=self._labels)
            for name in ("radio", "host")
        )
        self._broker = self._create(
            "broker",
            image,
            BROKER_USER,
            "/mosquitto/config",
            self._testbed.broker_files,
            network=outside.name,
            ports={f"{PORT}/tcp": ("127.0.0.1", self.port)},
        )
        self._radio.connect(self._broker, aliases=[HOST])
        self._broker.start()
        deadline = time.monotonic() + BROKER_START_S
        while b" running" not in self._broker.logs():
            if (ending := _ending(self._broker)) or time.monotonic() > deadline:
                raise RunError(f"the broker did not start: {ending or 'it never began to listen'}")
            time.sleep(0.05)

    def _create(self, name: str, image: str, user: int, folder: str, files: Files, **more: Any) -> Container:
        container = self._client.containers.create(
            image,
            name=self._named(name),
            labels=self._labels,
            user=f"{user}:{user}",
            working_dir=folder,
            cap_drop=["ALL"],
            pids_limit=MOST_PROCESSES,
            **more,
        )
        container.put_archive(folder, engine.archive(files, user))
        return container

    def _named(self, name: str) -> str:
        return f"consensor-{self._testbed.name}-{name}"


def _limits() -> dict[str, int]:
    cpus, memory = os.environ.get("AGENT_CPUS", AGENT_CPUS), os.environ.get("AGENT_MEMORY", AGENT_MEMORY)
    try:
        return {"nano_cpus": int(float(cpus) * 1e9), "mem_limit": parse_bytes(memory)}
    except (ValueError, OverflowError, DockerException) as error:
        raise InputError(
            f"AGENT_CPUS={cpus} AGENT_MEMORY={memory}: expected values like {AGENT_CPUS} and {AGENT_MEMORY}"
        ) from error


def _ending(container: Container) -> str | None:
    container.reload()
    state = container.attrs["State"]
    if state["Running"]:
        return None
    if state["OOMKilled"]:
        return "it ran out of memory; see AGENT_MEMORY"
    return f"exit status {state['ExitCode']} {container.logs(tail=1).decode(errors='replace')}".strip()
