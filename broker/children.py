"""Child processes that cannot outlive this one, even if it is killed, and a private folder for them."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

#: Runs a module of this installation, whatever the working folder holds.
PYTHON = (sys.executable, "-P", "-m")


class Children(AbstractContextManager["Children"]):
    """They share a process group of their own, so Ctrl-C reaches only their parent. Each has a name."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="consensor-"))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        watchdog = [sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py"), self.folder]
        self._watchdog = subprocess.Popen(list(map(str, watchdog)), stdin=subprocess.PIPE, process_group=0)

    @property
    def group(self) -> int:
        return self._watchdog.pid

    def start(self, name: str, command: Sequence[str], environment: Mapping[str, str] = {}) -> None:
        self.kill(name)
        with self._log(name).open("wb") as log:
            self.processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **environment},
                process_group=self.group,
            )

    def kill(self, name: str) -> None:
        if process := self.processes.get(name):
            process.kill()
            process.wait()

    def exited(self, name: str) -> str | None:
        """Why it ended, or None while it runs."""
        code = self.processes[name].poll()
        if code is None:
            return None
        if code < 0:
            return f"killed by signal {-code}"
        last = self._log(name).read_text(errors="replace").strip().rpartition("\n")[2]
        return f"exit status {code}" + f": {last[:300]}" * bool(code and last)

    def __exit__(self, *failure: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.group, signal.SIGKILL)
        self._watchdog.communicate()
        for process in self.processes.values():
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"
