"""Loads a user's Python file, with the files beside it that it imports. Edited code is loaded again."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from node_agent.errors import InputError, in_words


class Plugin(NamedTuple):
    module: ModuleType
    sources: dict[Path, bytes]  # its own file first, then those that it imported from its folder


_NEVER_BESIDE = ("__main__", "consensor", "node_agent", "orchestrator", "broker")
_loaded: dict[Path, Plugin] = {}
_helpers: set[str] = set()  # the modules that plug-ins brought in


def load_plugin(path: Path) -> Plugin:
    """Raises `InputError`."""
    known = _loaded.get(path)
    if known and all(file.is_file() and file.read_bytes() == code for file, code in known.sources.items()):
        return known
    if not (path.is_file() and path.suffix == ".py"):
        raise InputError(f"{path}: no such Python file")
    code = path.read_bytes()
    module = ModuleType(f"consensor_plugin_{hashlib.sha256(bytes(path) + code).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    try:
        with importing_from(path.parent) as files:
            exec(compile(code, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path}: the plug-in failed to load: {in_words(error)}") from error
    _loaded[path] = Plugin(module, {path: code} | {file: file.read_bytes() for file in files})
    return _loaded[path]


@contextmanager
def importing_from(folder: Path) -> Iterator[list[Path]]:
    """Import from this folder afresh, as an agent would. Afterwards the list holds the files that it took.

    No bytecode is written, since Python would take it for current after an edit in the same second.
    """
    if "consensor" not in sys.modules and importlib.util.find_spec("consensor") is None:  # on a device
        sys.modules["consensor"] = importlib.import_module("node_agent.public")
    while _helpers:  # this folder may have its own of that name
        sys.modules.pop(_helpers.pop(), None)
    users_own, files = {name: sys.modules.pop(name) for name in _modules_in(folder)}, list[Path]()
    wrote, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield files
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode, found = wrote, _modules_in(folder)
        files += found.values()
        _helpers.update(found.keys() - users_own.keys())
        sys.modules.update(users_own)


def _modules_in(folder: Path) -> dict[str, Path]:
    """The files of the modules that have been imported from this folder, unless it holds installed ones."""
    if folder.name in ("site-packages", "dist-packages"):
        return {}
    home = folder.absolute()
    found, tops = {}, {entry.name.removesuffix(".py") for entry in folder.iterdir()}.difference(_NEVER_BESIDE)
    for name in sorted(name for name in list(sys.modules) if name.partition(".")[0] in tops):
        top, file = (
            name.partition(".")[0],
            Path(getattr(sys.modules[name], "__file__", None) or "").absolute(),
        )
        if file.suffix == ".py" and (file == home / f"{top}.py" or file.is_relative_to(home / top)):
            found[name] = folder / file.relative_to(home)
    return found
