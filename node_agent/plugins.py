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


_OURS = ("__main__", "consensor", "node_agent", "orchestrator", "broker")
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
    present = {path.stem for path in folder.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))}
    names, files = present - _installed_names(), list[Path]()
    users_own = {name: sys.modules.pop(name) for name in _loaded_under(names)}
    wrote, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    added = f"{folder}/"
    sys.path.insert(0 if names == present else len(sys.path), added)  # it must hide no library
    importlib.invalidate_caches()
    try:
        yield files
    finally:
        sys.path[:] = [entry for entry in sys.path if entry != added]
        sys.dont_write_bytecode, home = wrote, folder.absolute()
        for name, file in _loaded_under(names).items():
            if file.is_relative_to(home):
                files.append(folder / file.relative_to(home))
                _helpers.update({name} - users_own.keys())
        sys.modules.update(users_own)


def _installed_names() -> set[str]:
    sites = [Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return {*_OURS, *sys.stdlib_module_names, *(path.stem for site in sites for path in site.glob("*"))}


def _loaded_under(names: set[str]) -> dict[str, Path]:
    """The files of the loaded Python modules that have, or are in a package of, one of these names."""
    chosen = sorted(name for name in list(sys.modules) if name.partition(".")[0] in names)
    files = {name: Path(getattr(sys.modules[name], "__file__", None) or "").absolute() for name in chosen}
    return {name: file for name, file in files.items() if file.suffix == ".py"}
