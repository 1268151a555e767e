"""Writes a class from a script or a notebook as a plug-in file, with all that its code refers to.

The script itself cannot serve: loading it would run it again, and a notebook has no file.
"""

import ast
import importlib
import inspect
import linecache
import math
import re
import symtable
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from node_agent.errors import InputError
from node_agent.plugins import importing_from

_OURS = ("consensor", "node_agent", "orchestrator")


def plugin_of(classes: Iterable[type], name: str) -> dict[Path, bytes]:
    """A plug-in of this name, and the user's own modules that it imports, by their paths beside it.

    Raises `InputError` if a part has no source, or is a value that cannot be written as code.
    """
    writer = _Writer()
    for one in classes:
        writer.define(one.__name__, one, _scope_of(one))
    code = "\n".join(["from __future__ import annotations", *writer.statements, ""])
    return writer.helpers | {Path(name): code.encode()}


def is_installed(module_name: str) -> bool:
    """Whether any process in this environment can import it."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if module_name == "__main__" or module_name not in sys.modules:
        return False
    if module_name.partition(".")[0] in (*_OURS, *sys.stdlib_module_names):
        return True
    homes = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
    return bool(file) and ("site-packages" in str(file) or str(file).startswith(homes))


class _Writer:
    def __init__(self) -> None:
        self.statements: list[str] = []
        self.helpers: dict[Path, bytes] = {}
        self._defined: dict[str, object] = {}

    def define(self, name: str, value: object, scope: dict[str, object]) -> None:
        """Add statements that bind `name` to `value`, after those for whatever it refers to."""
        if name in self._defined:
            if self._defined[name] is not value:
                raise InputError(f"`{name}` stands for two different things")
            return
        self._defined[name] = value
        if isinstance(value, ModuleType):
            self._import(name, value)
        elif home := _installed_home(value):
            self.statements.append(f"from {home[0]} import {home[1]} as {name}")
        elif isinstance(value, type | FunctionType):
            self._copy(name, value, scope)
        else:
            self.statements += ["import numpy", f"{name} = {_literal(name, value)}"]

    def _import(self, name: str, module: ModuleType) -> None:
        if not is_installed(module.__name__) and module.__file__:
            depth = module.__name__.count(".") + hasattr(module, "__path__")
            with importing_from(folder := Path(module.__file__).parents[depth]) as files:
                importlib.import_module(module.__name__)
            self.helpers |= {file.relative_to(folder): file.read_bytes() for file in files}
        self.statements.append(f"import {module.__name__} as {name}")

    def _copy(self, name: str, value: type | FunctionType, outer: dict[str, object]) -> None:
        text, scope = _definition(value), outer | _scope_of(value)
        if isinstance(value, type):
            scope |= {base.__name__: base for base in value.__bases__}
        for used in _free_names(text):
            if used in scope and used != value.__name__:
                self.define(used, scope[used], scope)
                for submodule in _submodules(text, used, scope[used]):
                    self._import("_", submodule)
        self.statements += (
            ["", "", text] if name == value.__name__ else ["", "", text, f"{name} = {value.__name__}"]
        )


def _submodules(text: str, name: str, package: object) -> Iterator[ModuleType]:
    """Those that the code reaches as `name.sub.module`, which importing the package alone may not load."""
    if not isinstance(package, ModuleType):
        return
    for path in sorted(set(re.findall(rf"\b{name}\.([\w.]+)", text))):
        _, *names = accumulate(path.split("."), "{}.{}".format, initial=package.__name__)
        yield from (sys.modules[one] for one in names if one in sys.modules)


def _installed_home(value: object) -> tuple[str, str] | None:
    """The module and the name by which to import it."""
    module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    return (
        (module, name) if is_installed(module) and getattr(sys.modules[module], name, None) is value else None
    )


def _functions_of(value: type | FunctionType) -> list[FunctionType]:
    members: list[Any] = list(vars(value).values()) if isinstance(value, type) else [value]
    inner = [member.fget if isinstance(member, property) else inspect.unwrap(member) for member in members]
    return [one for one in inner if isinstance(one, FunctionType) and one.__module__ == value.__module__]


def _scope_of(value: type | FunctionType) -> dict[str, object]:
    scope = dict(vars(sys.modules[value.__module__])) if value.__module__ in sys.modules else {}
    for function in _functions_of(value):
        scope |= {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    return scope


def _definition(value: type | FunctionType) -> str:
    """Found by way of a method, since Python knows a function's notebook cell but not a class's."""
    code = next((function.__code__ for function in _functions_of(value)), None)
    file = code.co_filename if code else getattr(sys.modules.get(value.__module__), "__file__", "")
    lines = linecache.getlines(file or "")
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
            first = min(part.lineno for part in (node, *node.decorator_list))
            if code is None or first <= code.co_firstlineno <= (node.end_lineno or first):
                return textwrap.dedent("".join(lines[first - 1 : node.end_lineno])).rstrip()
    raise InputError(f"Python has no source for `{value.__name__}`")


def _free_names(text: str) -> Iterator[str]:
    """The names that this code reads from outside itself."""
    tables = [symtable.symtable(text, "<plug-in>", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_referenced() and (symbol.is_global() or table.get_type() != "function"):
                yield symbol.get_name()


def _literal(name: str, value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        array = f"numpy.array({_literal(name, value.tolist())}, {value.dtype.str!r}).reshape({value.shape})"
        return array if value.shape else f"{array}[()]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if type(value) in (bool, int, float, complex, str, bytes, type(None)):
        return repr(value)
    if type(value) is dict:
        return (
            "{"
            + "".join(f"{_literal(name, key)}: {_literal(name, item)}, " for key, item in value.items())
            + "}"
        )
    if isinstance(value, list | tuple | set | frozenset) and type(value).__module__ == "builtins":
        return f"{type(value).__name__}([{', '.join(_literal(name, item) for item in value)}])"
    raise InputError(f"`{name}` holds a {type(value).__name__}, which cannot be written as code")
