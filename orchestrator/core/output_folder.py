"""A folder that a run or a study writes to, in which nothing of the user's is replaced or removed.

A manifest lists the files that were written, each with its digest. A file is *ours* only while it is listed
and unchanged. New files are written beside the folder's contents, and moved in when they are whole.
"""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from node_agent.errors import InputError, RunError

LEAST_FREE_BYTES = 32 * 2**20
MANIFEST, LOCK = ".consensor-files.json", ".consensor-lock"

#: For a folder of format 1, which has no manifest: the names of the files that are ours.
Recogniser = Callable[[Path], Iterable[str]]


class OutputFolder:
    def __init__(self, path: Path, recognise: Recogniser, inputs: Collection[Path]) -> None:
        self.path = path
        self._recognise = recognise
        self._inputs = {file.resolve() for file in inputs}
        self._digests: dict[tuple[str, int, int, int], str] = {}  # by name, inode, size and time

    def refuse_to_replace(self, patterns: Iterable[str]) -> None:
        """Raise `InputError` if a file that is not ours matches any of these globs."""
        ours = self._ours()
        names = {_name(file, self.path) for pattern in patterns for file in self.path.glob(pattern)}
        if theirs := sorted(names - ours.keys()):
            raise InputError(
                f"{self.path}: holds {', '.join(theirs[:5])}, which no earlier run left as it is now and "
                "which results would replace; move it, or choose another folder"
            )

    def save(self, write: Callable[[Path], object], replace_all: bool = True) -> None:
        """Move in what `write` puts in an empty folder. With `replace_all`, our other files are removed.

        If they cannot go here, they are kept elsewhere, and a `RunError` says where.
        """
        try:
            with tempfile.TemporaryDirectory(prefix=".writing-", dir=self.path) as staging:
                write(Path(staging))
                self._move_in(Path(staging), replace_all)
        except OSError as error:
            rescue = Path(tempfile.mkdtemp(prefix=f"consensor-{time.strftime('%Y%m%d-%H%M%S')}-"))
            write(rescue)
            place = error.filename or self.path
            raise RunError(f"{place}: {error.strerror}; the results are in {rescue} instead") from error

    def _move_in(self, staging: Path, replace_all: bool) -> None:
        ours = self._ours()
        names = [_name(file, staging) for file in sorted(staging.rglob("*")) if file.is_file()]
        new = {name: self._digest(staging, name) for name in names}
        for name in new.keys() - ours.keys():
            if (target := self.path / name).exists() or target.is_symlink():
                raise FileExistsError(0, "is not an earlier run's, so it stays", target)
        stale = ours.keys() - new.keys() if replace_all else set()
        for name in new:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.path / name)
        for name in stale:
            (self.path / name).unlink()
        kept = {name: digest for name, digest in ours.items() if name not in stale}
        (staging / MANIFEST).write_bytes(msgspec.json.encode(kept | new))
        (staging / MANIFEST).replace(self.path / MANIFEST)

    def _ours(self) -> dict[str, str]:
        """Digests by name. A file that the scenario reads is the user's now, whoever wrote it."""
        listed: dict[str, str | None]
        try:
            listed = {**msgspec.json.decode((self.path / MANIFEST).read_bytes(), type=dict[str, str])}
        except FileNotFoundError:
            listed = dict.fromkeys(self._recognise(self.path))
        except msgspec.DecodeError:
            listed = {}
        home, found = self.path.resolve(), {}
        for name, written in listed.items():
            file = (home / name).resolve()
            if file == home / name and file.is_relative_to(home) and file.is_file():
                digest = self._digest(home, name)
                if written in (None, digest) and file not in self._inputs:
                    found[name] = digest
        return found

    def _digest(self, folder: Path, name: str) -> str:
        status = (folder / name).stat()
        if (key := (name, status.st_ino, status.st_size, status.st_mtime_ns)) not in self._digests:
            with (folder / name).open("rb") as file:
                self._digests[key] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._digests[key]


@contextmanager
def reserved(
    path: Path, force: bool, recognise: Recogniser = lambda path: (), inputs: Collection[Path] = ()
) -> Iterator[OutputFolder]:
    """Hold the folder against other runs. Without `force` it must be empty. Raises `InputError`."""
    from filelock import FileLock, Timeout

    created, lock = not path.exists(), FileLock(path / LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{path}: another run is writing there; choose another folder") from error
    except OSError as error:
        raise InputError(f"{path}: cannot write results there: {error.strerror}") from error
    try:
        _check_room(path, force)
        yield OutputFolder(path, recognise, inputs)
    finally:
        lock.release()
        if created:
            remove_if_unused(path)


def remove_if_unused(path: Path) -> None:
    if all(file.name == LOCK for file in path.iterdir()):
        (path / LOCK).unlink(missing_ok=True)
        path.rmdir()


def _check_room(path: Path, force: bool) -> None:
    if not force and any(not file.name.startswith(".") for file in path.iterdir()):
        raise InputError(
            f"{path}: is not empty; choose another folder, or pass --force to replace its results"
        )
    if (free := shutil.disk_usage(path).free) < LEAST_FREE_BYTES:
        raise InputError(
            f"{path}: its disk has only {free >> 20} MB free; results need {LEAST_FREE_BYTES >> 20}"
        )


def _name(file: Path, folder: Path) -> str:
    return file.relative_to(folder).as_posix()
