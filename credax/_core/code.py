"""Digests of what a function or class does, so that an edit is noticed."""

import ast
import contextlib
import functools
import hashlib
import inspect
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

import jax
import numpy as np

from credax._core.hashing import json_digest
from credax._core.syntax import (
    imported_files,
    source_of,
    statements,
    tree_of,
    without_address,
)

_BUILDERS = ("__init__", "__post_init__")
_FILLERS = ("add", "append", "clear", "extend", "pop", "remove", "setdefault", "update")
_RULES = ("credax.methods.", "credax.credit.", "credax.games.", "credax.losses.")
_OURS = f"{Path(__file__).parents[1]}{os.sep}"
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())


def code_digest(value: Any) -> str:
    """Hashes the user's files that define it, their imports, and its plain data.

    Comments, docstrings, layout and addresses do not count. Nor does credax's own code,
    or what in a file only sets up a run.
    """
    reader = _Reader(_package(getattr(getattr(value, "func", value), "__module__", "")))
    return json_digest([reader.read(value), reader.parts()])[:32]


def rule_digest(method: type) -> str:
    """Hashes a method's module in credax, and the rules that it imports."""
    names = [x.__module__ for x in method.__mro__ if x.__module__ in sys.modules]
    for name in names:
        used = (getattr(x, "__module__", "") for x in vars(sys.modules[name]).values())
        names += {x for x in used if str(x).startswith(_RULES)} - set(names)
    files = {str(sys.modules[x].__file__) for x in names if x.startswith(_RULES)}
    return json_digest(sorted(statements(source_of(x)) for x in files))[:32]


def is_built_in(cls: type) -> bool:
    return _package(cls.__module__) == "credax"


class _Reader:
    """Follows what is not installed, or is in the package `home`."""

    def __init__(self, home: str):
        file = getattr(sys.modules.get(home), "__file__", None) or "\0"
        self._home = file.removesuffix("__init__.py")
        self._seen: dict[int, Any] = {}
        self._files: list[Path] = []
        self._code: list[str] = []
        self._data: list[tuple[str, Any]] = []
        self._changing: set[str] = set()  # Counters and caches, which are no data.

    def parts(self) -> list[str]:
        """All that the values read so far rest on."""
        for file in self._files:
            new = set(imported_files(file)) - set(self._files)
            self._files += filter(self._is_users, new)
        sources = (statements(source_of(str(file))) for file in self._files)
        data = (x for x in self._data if x[0] not in self._changing)
        return sorted({str(x) for x in (*sources, *self._code, *data)})

    def read(self, value: Any) -> Any:
        """A plain value as it is, and anything else by its name."""
        if isinstance(value, str):
            return without_address(value)
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, int | float | bytes | PurePath | np.generic | None):
            return str(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = [value, ""]  # Held, so that its id stays its own.
            self._seen[id(value)][1] = self._contents(value)
        return self._seen[id(value)][1]

    def _contents(self, value: Any) -> Any:
        if (
            isinstance(value, np.ndarray | jax.Array)
            and getattr(value.dtype, "kind", "O") != "O"
        ):
            return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        if isinstance(value, list | tuple):
            return list(map(self.read, value))
        if isinstance(value, dict | set | frozenset):
            items = value.items() if isinstance(value, dict) else value
            return sorted(str(self.read(x)) for x in items)
        if isinstance(value, functools.partial):
            return self.read([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return self.read([value.__func__, value.__self__])
        if isinstance(value, property | functools.cached_property):
            return self.read(value.fget if isinstance(value, property) else value.func)
        if inspect.getattr_static(value, "__wrapped__", None):
            self.read(value.__wrapped__)
        if isinstance(value, FunctionType) and self._takes(value.__globals__):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif self._takes(_scope(type(value))):
            self._instance(value)
            return self.read(type(value))
        return (
            value.__name__
            if inspect.isroutine(value) or isinstance(value, type)
            else ""
        )

    def _class(self, cls: type) -> None:
        for owner in (x for x in cls.__mro__ if self._takes(_scope(x))):
            self._code.append(str([x.__name__ for x in owner.__bases__]))
            for name, member in vars(owner).items():
                if name[:2] != "__" or name in ("__call__", *_BUILDERS):
                    self._datum(name, member)

    def _instance(self, value: Any) -> None:
        """What it was built with. Its other attributes may differ at each start."""
        code = getattr(type(value).__init__, "__code__", None)
        for name, attribute in getattr(value, "__dict__", {}).items():
            if name.lstrip("_") in getattr(code, "co_varnames", ()):
                self._datum(name, attribute)

    def _function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        source = source_of(code.co_filename)
        for node in ast.walk(tree_of(source)):
            if _first_line(node) == code.co_firstlineno:
                self._code.append(ast.unparse(node))
                self._changing.update(_changed(node, code.co_name in _BUILDERS))
        # It has no source, or that was edited after it was imported. What a dataclass
        # writes for itself has none either, but its file says enough.
        if _bytecode(code) not in _compiled(source) and (
            source or "__file__" not in scope
        ):
            self._code.append(_bytecode(code))
        self._datum("", [function.__defaults__, function.__kwdefaults__])
        for name, cell in zip(
            code.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # Not yet assigned.
                self._datum(name, cell.cell_contents)
        names = {name for x in _nested(code) for name in x.co_names}
        modules = [vars(x) for name in names if inspect.ismodule(x := scope.get(name))]
        for own in filter(self._takes, [scope, *modules]):
            for name in sorted(names & own.keys()):
                # A file says what its variables are; they may differ at each start.
                if name.isupper() or "__file__" not in own or callable(own[name]):
                    self._datum(name, own[name])

    def _datum(self, name: str, value: Any) -> None:
        self._data.append((name, self.read(value)))

    def _takes(self, scope: dict[str, Any]) -> bool:
        """Whether a module is the user's. If so, its file is part of the digest."""
        if not (file := scope.get("__file__")):
            return _package(scope.get("__name__")) not in sys.stdlib_module_names
        if (is_users := self._is_users(Path(file))) and Path(file) not in self._files:
            self._files.append(Path(file))
        return is_users

    def _is_users(self, file: Path) -> bool:
        if str(file).startswith(_INSTALLED):
            return str(file).startswith(self._home) and not str(file).startswith(_OURS)
        return not str(file).startswith((_OURS, sysconfig.get_path("stdlib")))


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _scope(cls: type) -> dict[str, Any]:
    """A config file is no module, so its classes are known by their functions."""
    if module := sys.modules.get(cls.__module__):
        return vars(module)
    functions = (x for x in vars(cls).values() if isinstance(x, FunctionType))
    return next((x.__globals__ for x in functions), {"__name__": "builtins"})


def _first_line(node: ast.AST) -> int | None:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
    return None


def _changed(function: ast.AST, builds: bool) -> Iterator[str]:
    """The names of the variables and attributes that a function goes on changing."""
    for node in ast.walk(function):
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                yield from names
            case ast.Attribute(attr=name, ctx=ast.Store()) if not builds:
                yield name
            case ast.Subscript(ast.AST() as x, ctx=ast.Store()) | ast.AugAssign(x):
                yield ast.unparse(x).rpartition(".")[2]
            case ast.Attribute(x, name) if name in _FILLERS:
                yield ast.unparse(x).partition("[")[0].rpartition(".")[2]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _bytecode(code: CodeType) -> str:
    def constants(code: CodeType) -> list[Any]:  # A set's order differs between runs.
        plain = (x for x in code.co_consts if not isinstance(x, CodeType))
        return [sorted(map(repr, x)) if type(x) is frozenset else x for x in plain]

    return repr([(x.co_code, x.co_names, constants(x)) for x in _nested(code)])


@functools.cache
def _compiled(source: str) -> set[str]:
    with contextlib.suppress(SyntaxError):
        module = compile(source, "", "exec", dont_inherit=True)
        return set(map(_bytecode, _nested(module)))
    return set()
