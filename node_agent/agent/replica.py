"""What each of compose's identical agent containers runs: `python -m node_agent.agent.replica SOCKET`.

The orchestrator gives it one agent's kit, then tells it when to start and when to kill that agent, which
needs no access to the Docker engine. It ends when the orchestrator does.

Both ends write lines of JSON. This end sends its token, then a sentence whenever the agent ends by itself.
"""

import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from node_agent.processes import PYTHON, Process, describe_exit


class Kit(msgspec.Struct, tag=True):
    name: str
    files: dict[str, bytes]
    fresh: bool  # False for a container that was restarted during the run, which keeps its checkpoints


class ReplicaCommand(msgspec.Struct, tag=True):
    verb: Literal["start", "kill"]


def send(connection: socket.socket, value: object) -> None:
    """A peer that has gone is noticed by whoever reads from it."""
    with suppress(OSError):
        connection.sendall(msgspec.json.encode(value) + b"\n")


class HostedAgent:
    """The container's end takes its processes with it, so they need no group of their own."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._process: Process | None = None

    def start(self) -> None:
        self.kill()
        self._process = subprocess.Popen([*PYTHON, "node_agent", "--config", "agent.toml"])
        threading.Thread(target=self._report_exit, args=[self._process], daemon=True).start()

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()

    def _report_exit(self, process: Process) -> None:
        code = process.wait()
        if process is self._process:
            send(self._connection, describe_exit(code))


def _unpack(kit: Kit) -> None:
    if kit.fresh:
        shutil.rmtree("state", ignore_errors=True)
    for name, content in kit.files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    print(f"This container is agent {kit.name}.")


def main(address: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    token = Path("token")  # by which a restarted container gets its own kit again
    if not token.exists():
        token.write_text(secrets.token_hex(16))
    with socket.socket(socket.AF_UNIX) as connection, suppress(ConnectionError, FileNotFoundError):
        connection.connect(address)
        send(connection, token.read_text())
        agent = HostedAgent(connection)
        for line in connection.makefile("rb"):
            order = msgspec.json.decode(line, type=Kit | ReplicaCommand)
            if isinstance(order, Kit):
                _unpack(order)
            elif order.verb == "start":
                agent.start()
            else:
                agent.kill()
                print("The agent was killed.")


if __name__ == "__main__":
    main(sys.argv[1])
