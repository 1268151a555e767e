"""Child processes. None outlives this process, even if it is killed, and nor does anything that they start.

The means is a pipe: however this process ends, the kernel closes it, and a waiting shell then clears up.
"""

import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import IO, Any

#: Runs a module of this installation, whatever the working folder holds.
PYTHON = (sys.executable, "-P", "-m")

Process = subprocess.Popen[bytes]


def afterwards(*command: str) -> Process:
    """Runs a command when the `with` block that holds the result ends, or when this process does."""
    script = ["/bin/sh", "-c", 'read -r _; command -p "$@"', "sh", *command]
    return subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)


def serve_parent(parent: int) -> None:
    """For a worker that a library starts: leave Ctrl-C to the parent, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    return f"killed by signal {-code}" if code < 0 else f"exit status {code}"


class ProcessGroup(AbstractContextManager["ProcessGroup"]):
    """Processes that end together. Ctrl-C does not reach them. `holds` is kept open until they have ended."""

    def __init__(self, holds: IO[bytes] | None = None) -> None:
        # SIGHUP comes if this process dies while a member is stopped.
        script = ["/bin/sh", "-c", "trap '' HUP TERM; read -r _; kill -s KILL 0"]
        self._leader = subprocess.Popen(
            script, stdin=subprocess.PIPE, stdout=holds or subprocess.DEVNULL, process_group=0
        )
        self.id = self._leader.pid
        self._members: list[Process] = []

    def spawn(self, command: Sequence[str], **options: Any) -> Process:
        """`options` are those of `subprocess.Popen`."""
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(command, process_group=self.id, **options)
        self._members = [*(member for member in self._members if member.poll() is None), process]
        return process

    def terminate(self, timeout_s: float) -> None:
        """Ask all to end, and give them this long."""
        os.killpg(self.id, signal.SIGTERM)
        deadline = time.monotonic() + timeout_s
        with suppress(subprocess.TimeoutExpired):
            for member in self._members:
                member.wait(deadline - time.monotonic())

    def __exit__(self, *failure: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.id, signal.SIGKILL)
        self._leader.communicate()
        for member in self._members:
            member.kill()  # it may have left the group
            member.wait()


class Children(AbstractContextManager["Children"]):
    """Processes that go by name, and a private folder for their logs and files, removed after them."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="consensor-"))
        self.processes: dict[str, Process] = {}
        self._stack = ExitStack()
        remover = self._stack.enter_context(afterwards("rm", "-rf", str(self.folder)))
        self._group = self._stack.enter_context(ProcessGroup(holds=remover.stdin))
        self.group = self._group.id

    def start(self, name: str, command: Sequence[str], environment: Mapping[str, str] = {}) -> None:
        self.kill(name)
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **environment}
        with self._log(name).open("wb") as log:
            self.processes[name] = self._group.spawn(command, stdout=log, stderr=log, env=variables)

    def kill(self, name: str) -> None:
        if process := self.processes.get(name):
            process.kill()
            process.wait()

    def exited(self, name: str) -> str | None:
        """Why it ended, or None while it runs."""
        code = self.processes[name].poll()
        if code is None:
            return None
        last_words = self._log(name).read_text(errors="replace").strip().rpartition("\n")[2]
        return (
            f"{describe_exit(code)}: {last_words[:300]}" if code > 0 and last_words else describe_exit(code)
        )

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"


def run_limited(
    command: Sequence[str], input: bytes, timeout_s: float, memory_bytes: int
) -> subprocess.CompletedProcess[bytes]:
    """Run a command under a cap on memory, where the system has one. Raises `subprocess.TimeoutExpired`."""
    script = f'ulimit -c 0; ulimit -v {memory_bytes >> 10} 2>/dev/null; exec "$@"'
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with ProcessGroup() as group:
        process = group.spawn(["/bin/sh", "-c", script, "sh", *command], **pipes)
        output, errors = process.communicate(input, timeout_s)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


class Supervisor(AbstractContextManager["Supervisor"]):
    """Keeps a program running, and reads the lines that it prints.

    It is started again, after a pause that doubles, when it ends or prints nothing for `silent_s`. It prints
    to a pseudo-terminal, since most programs hold back what they print to a pipe.
    """

    FIRST_PAUSE_S, LAST_PAUSE_S, GRACE_S = 1.0, 60.0, 2.0
    LONGEST_LINE = 1 << 16

    def __init__(self, command: Sequence[str], silent_s: float = math.inf, cwd: Path | None = None) -> None:
        self._command, self.silent_s, self._cwd = command, silent_s, cwd
        self.problem = ""
        self._process: Process | None = None
        self._stack = ExitStack()
        self._terminal, self._unfinished = -1, b""
        self._start_at, self._heard_at, self._pause_s = 0.0, 0.0, self.FIRST_PAUSE_S

    @property
    def running(self) -> bool:
        return self._process is not None

    def lines(self, timeout_s: float) -> list[bytes]:
        """The whole lines that have come, waiting up to `timeout_s` for any. All are from one start."""
        if self._process is None and time.monotonic() >= self._start_at:
            self._start()
        if self._process is None:
            time.sleep(max(min(timeout_s, self._start_at - time.monotonic()), 0))
            return []
        code = self._process.poll()  # before reading, so that its last lines are not lost
        if printed := self._read(timeout_s if code is None else 0):
            self._heard_at = time.monotonic()
            *lines, unfinished = (self._unfinished + printed).replace(b"\r", b"\n").split(b"\n")
            self._unfinished = unfinished[: self.LONGEST_LINE + 1]
            return [line for line in lines if 0 < len(line) <= self.LONGEST_LINE]
        if code is not None:
            self._fail(describe_exit(code))
        elif time.monotonic() - self._heard_at > self.silent_s:
            self._fail(f"silent for {self.silent_s:g} s")
        return []

    def close(self) -> None:
        self._stack.close()
        self._process, self._unfinished = None, b""

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _start(self) -> None:
        self._start_at = self._heard_at = time.monotonic()
        try:
            self._terminal, its_end = os.openpty()
            self._stack.callback(os.close, self._terminal)
            self._stack.callback(os.close, its_end)  # held open, so that reading never fails
            group = self._stack.enter_context(ProcessGroup())
            self._process = group.spawn(self._command, stdout=its_end, cwd=self._cwd)
        except OSError as error:
            self._fail(f"cannot start: {error.strerror}")
        else:
            self._stack.callback(group.terminate, self.GRACE_S)
            self.problem = ""

    def _read(self, timeout_s: float) -> bytes:
        poller = select.poll()
        poller.register(self._terminal, select.POLLIN)
        printed, wait_s = b"", min(timeout_s, self.FIRST_PAUSE_S)
        while len(printed) < self.LONGEST_LINE and poller.poll(0 if printed else 1000 * wait_s):
            printed += os.read(self._terminal, self.LONGEST_LINE)
        return printed

    def _fail(self, problem: str) -> None:
        self.close()
        if self._heard_at - self._start_at > self.LAST_PAUSE_S:  # it had been working
            self._pause_s = self.FIRST_PAUSE_S
        self.problem, self._start_at = problem, time.monotonic() + self._pause_s
        self._pause_s = min(2 * self._pause_s, self.LAST_PAUSE_S)
