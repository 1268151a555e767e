"""An agent's own folder.

What changes every second would wear an SD card out, so it is kept in memory, in a folder of /dev/shm that
outlives the process but not the power. The state folder has links to it.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from node_agent.agent.checkpoints import Checkpoint, read_checkpoint, read_job, replace_file, seal
from node_agent.agent.estimates import relabelled
from node_agent.agent.health import HEALTH
from node_agent.agent.session import log
from node_agent.arrays import to_json
from node_agent.errors import InputError
from node_agent.runtime.wire import WireError
from node_agent.transport.protocol import Assign, Currency, Estimate

MEMORY = Path("/dev/shm")
ESTIMATE, JOB, RETIRED, VOLATILE = "estimate.json", "installed-job.bin", "retired", "volatile"
JOURNAL_COLUMNS = "journal-columns.json"
#: How long an agent that has just been killed may take to let go of the folder.
LOCK_S = 5.0


class StateFolder:
    """A `temporary` one is not waited for. A full disk costs what was to be saved, and never the agent."""

    def __init__(self, path: Path, temporary: bool) -> None:
        self.path, self._temporary = path, temporary
        self._lock = -1
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
            if not temporary:
                self._take_lock()
            self.estimate = self._read_estimate()  # the last that was shown
            self.volatile = path if temporary else self._volatile_folder()
        except OSError as error:
            raise InputError(f"--state {path}: cannot keep checkpoints there: {error.strerror}") from error

    def close(self) -> None:
        """The estimate moves to the disk. The volatile folder stays only if it holds unsaved readings."""
        with suppress(OSError):
            (self.volatile / HEALTH).unlink(missing_ok=True)
            (self.path / ESTIMATE).unlink(missing_ok=True)
            if self.estimate:
                replace_file(self.path / ESTIMATE, to_json(self.estimate), durable=False)
            if self.volatile != self.path:
                (self.volatile / ESTIMATE).unlink(missing_ok=True)
                self.volatile.rmdir()
                for name in (HEALTH, VOLATILE):
                    (self.path / name).unlink()
        if self._lock >= 0:
            os.close(self._lock)

    def load(self, slot: str, assign: Assign) -> Checkpoint | None:
        path = self.path / f"{slot}.checkpoint"
        try:
            return read_checkpoint(path, assign.run, assign.nodes)
        except (WireError, OSError) as error:
            log.warning("%s: not used: %s", path, error)
            return None

    def save(self, slot: str, checkpoint: Checkpoint) -> bool:
        return self._write(f"{slot}.checkpoint", seal(checkpoint))

    def installed_job(self) -> Assign | None:
        try:
            return read_job(self.path / JOB) if (self.path / JOB).exists() else None
        except InputError as error:
            log.warning("%s; it is not used", error)
            return None

    def install_job(self, assign: Assign) -> None:
        self._write(JOB, seal(assign))

    def journal_columns(self) -> list[str]:
        """Those that the device read last, perhaps under another kit."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.path / JOURNAL_COLUMNS).read_bytes(), type=list[str])
        return []

    def set_journal_columns(self, names: list[str]) -> None:
        if names != self.journal_columns():
            self._write(JOURNAL_COLUMNS, to_json(names))

    def retired_at(self) -> int:
        """The revision at which the node was retired, or 0."""
        with suppress(OSError, ValueError):
            return int((self.path / RETIRED).read_text())
        return 0

    def retire(self, revision: int) -> None:
        self.estimate = None
        self._write(RETIRED, str(revision).encode())

    def show(self, estimate: Estimate) -> None:
        self.estimate = estimate
        self._write_volatile(ESTIMATE, to_json(estimate))

    def beat(self, problem: str) -> None:
        self._write_volatile(HEALTH, problem.encode())

    def _write(self, name: str, content: bytes) -> bool:
        try:
            replace_file(self.path / name, content, durable=not self._temporary)
        except OSError as error:
            log.warning("%s: not saved: %s", self.path / name, error.strerror)
            return False
        return True

    def _write_volatile(self, name: str, content: bytes) -> None:
        with suppress(OSError):
            if not self.volatile.is_dir():  # systemd clears a user's files from memory at logout
                self.volatile.mkdir(mode=0o700)
            replace_file(self.volatile / name, content, durable=False)

    def _read_estimate(self) -> Estimate | None:
        with suppress(OSError, msgspec.DecodeError):
            found = msgspec.json.decode((self.path / ESTIMATE).read_bytes(), type=Estimate)
            return relabelled(found, Currency.STALE)
        return None

    def _take_lock(self) -> None:
        self._lock, deadline = os.open(self.path, os.O_RDONLY), time.monotonic() + LOCK_S
        while True:
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                if time.monotonic() > deadline:
                    os.close(self._lock)
                    raise InputError(f"--state {self.path}: another agent is using it") from error
                time.sleep(0.05)

    def _volatile_folder(self) -> Path:
        """The one that an earlier process left, if it is still there and ours; else a new one."""
        if not os.access(MEMORY, os.W_OK):
            return self.path
        prefix = f"consensor-{hashlib.sha256(bytes(self.path.resolve())).hexdigest()[:12]}-"
        ours = [one for one in MEMORY.glob(f"{prefix}*") if one.lstat().st_uid == os.getuid()]
        linked = (self.path / VOLATILE).readlink() if (self.path / VOLATILE).is_symlink() else None
        folder = linked if linked and linked in ours else Path(tempfile.mkdtemp(prefix=prefix, dir=MEMORY))
        for orphan in set(ours) - {folder}:
            shutil.rmtree(orphan, ignore_errors=True)
        try:
            for name, target in {
                VOLATILE: folder,
                HEALTH: folder / HEALTH,
                ESTIMATE: folder / ESTIMATE,
            }.items():
                (self.path / name).unlink(missing_ok=True)
                (self.path / name).symlink_to(target)
        except OSError:  # a file system without links
            shutil.rmtree(folder)
            return self.path
        return folder
