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
    helpers: list[str]  # the module names of the latter


_loaded: dict[Path, Plugin] = {}


def load_plugin(path: Path) -> Plugin:
    """Raises `InputError`."""
    known = _loaded.get(path)
    if known and all(file.is_file() and file.read_bytes() == code for file, code in known.sources.items()):
        return known
    if not (path.is_file() and path.suffix == ".py"):
        raise InputError(f"{path}: no such Python file")
    for name in (name for plugin in _loaded.values() for name in plugin.helpers):
        sys.modules.pop(name, None)  # it may have changed, or this plug-in may have its own of that name
    code, before = path.read_bytes(), set(sys.modules)
    module = ModuleType(f"consensor_plugin_{hashlib.sha256(bytes(path) + code).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    try:
        with _importing_from(path.parent):
            exec(compile(code, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        for name in _helpers(path.parent, before | {module.__name__}):
            del sys.modules[name]
        raise InputError(f"{path}: the plug-in failed to load: {in_words(error)}") from error
    helpers = _helpers(path.parent, before | {module.__name__})
    sources = {path: code} | {file: file.read_bytes() for file in helpers.values()}
    _loaded[path] = Plugin(module, sources, list(helpers))
    return _loaded[path]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """No bytecode is written, since Python would take it for current after an edit in the same second."""
    if "consensor" not in sys.modules and importlib.util.find_spec("consensor") is None:  # on a device
        sys.modules["consensor"] = importlib.import_module("node_agent.public")
    wrote, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote


def _helpers(folder: Path, before: set[str]) -> dict[str, Path]:
    """The files of the modules that have been imported from this folder since `before`."""
    found = {}
    for name in sorted(sys.modules.keys() - before):
        top, file = name.partition(".")[0], Path(getattr(sys.modules[name], "__file__", None) or "")
        beside = file == folder / f"{top}.py" or file.is_relative_to(folder / top)
        if beside and top not in before and top not in ("consensor", "orchestrator") and file.suffix == ".py":
            found[name] = file
    return found
