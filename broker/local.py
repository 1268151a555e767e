"""A broker on a free loopback port: Mosquitto where it is installed and starts, otherwise amqtt."""

import os
import shutil
import socket
import time
from pathlib import Path

from node_agent.errors import InputError, RunError
from node_agent.processes import PYTHON, Children

KINDS = ("mosquitto", "amqtt")
TUNING = Path(__file__).with_name("tuning.conf")
START_S = 60.0


def find_mosquitto() -> str | None:
    """Packages put it in sbin, which an ordinary user's PATH may lack."""
    sbin = "/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin"
    return shutil.which("mosquitto") or shutil.which("mosquitto", path=sbin)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class LocalBroker:
    """Ends with `children`. The variable CONSENSOR_LOCAL_BROKER chooses the kind, if the caller does not."""

    def __init__(self, children: Children, kind: str = "") -> None:
        self._children = children
        chosen = kind or os.environ.get("CONSENSOR_LOCAL_BROKER")
        if chosen and chosen not in KINDS:
            raise InputError(f"CONSENSOR_LOCAL_BROKER: unknown value {chosen!r}; choose mosquitto or amqtt")
        first = chosen or ("mosquitto" if find_mosquitto() else "amqtt")
        try:
            self.kind, self.port = first, free_port()
            self.start()
        except RunError:  # the port was taken first, or AppArmor forbids Mosquitto to read our settings
            self.kind, self.port = chosen or "amqtt", free_port()
            self.start()

    @property
    def url(self) -> str:
        return f"mqtt://127.0.0.1:{self.port}"

    @property
    def running(self) -> bool:
        return self._children.exited(self._name) is None

    def start(self) -> None:
        """Start it, or start it again on the same port, and wait until it listens."""
        self._children.start(self._name, self._command())
        deadline = time.monotonic() + START_S
        while self.running and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        raise RunError(
            f"{self.kind} did not start: {self._children.exited(self._name) or 'it never listened'}"
        )

    def kill(self) -> None:
        self._children.kill(self._name)

    @property
    def _name(self) -> str:
        return f"broker.{self.port}"

    def _command(self) -> list[str]:
        if self.kind == "amqtt":
            return [*PYTHON, "broker.embedded", str(self.port)]
        if (mosquitto := find_mosquitto()) is None:
            raise InputError("Mosquitto was asked for, but is not installed")
        config = self._children.folder / f"{self._name}.conf"
        config.write_text(f"{TUNING.read_text()}\nlistener {self.port} 127.0.0.1\nallow_anonymous true\n")
        return [mosquitto, "-c", str(config)]
