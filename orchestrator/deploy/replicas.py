"""The orchestrator's end of compose.yaml: hands files to the broker, and a kit to each agent container.

Nothing here is ever closed. The other containers stop when this process ends, which is after the report.
"""

import fcntl
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

import broker
from node_agent.agent.replica import Kit, ReplicaCommand, send
from node_agent.errors import InputError, RunError
from orchestrator.deploy.launcher import Launcher
from orchestrator.deploy.testbed import HOST, PORT, Testbed

LONGEST_LINE = 1000


class Replicas(Launcher):
    controls = True

    def __init__(self, testbed: Testbed, handover: Path) -> None:
        self._kits = testbed.kits
        self._changed = threading.Condition()
        self._names: dict[str, str] = {}  # by a container's token
        self._connections: dict[str, socket.socket] = {}
        self._wanted: set[str] = set()
        self._endings: dict[str, str] = {}
        _hand_to_broker(testbed, handover / "broker")
        address = handover / "agents" / "socket"
        address.unlink(missing_ok=True)
        server = socket.socket(socket.AF_UNIX)
        server.bind(str(address))
        address.chmod(0o666)
        server.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, args=[server], daemon=True).start()

    def wait(self, timeout_s: float) -> None:
        """Until compose has started the other containers."""
        deadline = time.monotonic() + timeout_s
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._names) == len(self._kits), timeout_s):
                raise RunError(
                    f"only {len(self._names)} of {len(self._kits)} agent containers started; "
                    "set their number with AGENTS, not --scale"
                )
        while time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((HOST, PORT), timeout=1):
                return
            time.sleep(0.1)

    def can_start(self, name: str) -> bool:
        """A container that has stopped comes back only if the user starts it."""
        return name in self._connections

    def start(self, name: str) -> None:
        with self._changed:
            self._wanted.add(name)
            if name in self._connections:
                self._endings.pop(name, None)
                send(self._connections[name], ReplicaCommand("start"))

    def kill(self, name: str) -> None:
        with self._changed:
            self._wanted.discard(name)
            if name in self._connections:
                send(self._connections[name], ReplicaCommand("kill"))

    def exited(self, name: str) -> str | None:
        """On Ctrl-C compose stops the agents first. Its later signal must not cut the saving short."""
        if not self._connections:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            raise KeyboardInterrupt
        return self._endings.get(name)

    def _accept(self, server: socket.socket) -> None:
        while True:
            threading.Thread(target=self._serve, args=[server.accept()[0]], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        stream = connection.makefile("rb")
        lines = (
            msgspec.json.decode(line, type=str) for line in iter(lambda: stream.readline(LONGEST_LINE), b"")
        )
        name = None
        with connection, stream, suppress(OSError, StopIteration, msgspec.DecodeError):
            name = self._admit(next(lines), connection)
            for ending in lines:
                self._endings[name or ""] = ending
        with self._changed:
            if name and self._connections[name] is connection:
                del self._connections[name]
                self._endings[name] = "its container stopped"

    def _admit(self, token: str, connection: socket.socket) -> str | None:
        """A kit goes to one container only. A spare container gets nothing, and waits for the end."""
        with self._changed:
            fresh = token not in self._names
            if fresh and len(self._names) == len(self._kits):
                return None
            if fresh:
                self._names[token] = list(self._kits)[len(self._names)]
            name = self._names[token]
            self._connections[name] = connection
            send(connection, Kit(name, self._kits[name], fresh))
            if name in self._wanted:
                self.start(name)
            self._changed.notify_all()
            return name


def _hand_to_broker(testbed: Testbed, folder: Path) -> None:
    try:
        fcntl.flock(os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o644), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise InputError("docker compose runs one scenario at a time; --on docker takes several") from error
    script = (Path(broker.__file__).parent / "start.sh").read_text().encode()  # a Windows clone has CRLF
    for name, content in (testbed.broker_files | {"start.sh": script}).items():
        (folder / name).write_bytes(content)
