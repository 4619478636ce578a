"""A digest of what a user's function or class does, so that an edit is noticed."""

import contextlib
import dis
import functools
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from credax._core.hashing import json_digest

_SPECIAL = ("__call__", "__init__", "__post_init__")
_PLAIN = (bool, int, float, str, tuple)
_PLACE = re.compile(r"\w+://|/")
_INSTALLED = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
)


def code_digest(value: Any) -> str:
    """Of its bytecode, that of the user's own helpers, and the constants they name.

    Comments, docstrings and layout do not count. Nor do addresses and paths that are
    kept outside a function, or the data in any object, list or dict.
    """
    inner = getattr(value, "func", value)  # Of a partial.
    home = _package(getattr(inner, "__module__", None))
    return json_digest(list(_Reader(home).describe(value)))[:16]


def is_built_in(cls: type) -> bool:
    return _package(cls.__module__) == "credax"


class _Reader:
    """Follows what is in the package `home`, or is not installed."""

    def __init__(self, home: str):
        self._home, self._seen = home, dict[int, Any]()

    def describe(self, value: Any) -> Iterator[Any]:
        if type(value) in (bool, int, float, re.Pattern):
            yield str(getattr(value, "pattern", value))
        elif type(value) is str:
            yield "" if _PLACE.match(value) else value
        elif isinstance(value, CodeType):
            yield _plain(value)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value  # Held, so that its id is not used again.
            for part in self._parts(value):
                yield from self.describe(part)

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, functools.partial):
            yield from (value.func, *value.args, *value.keywords.values())
        elif inspect.ismethod(value):
            yield from (value.__func__, type(value.__self__))
        elif isinstance(value, property | functools.cached_property):
            yield value.fget if isinstance(value, property) else value.func
        elif isinstance(value, type):
            yield from self._members(value)
        elif isinstance(value, FunctionType) and self._is_users(value.__globals__):
            yield from (value.__code__, *self._named(value))
        elif type(value) is tuple:
            yield from value
        elif type(value) in (list, dict):  # It may fill up as the run goes.
            yield from filter(
                callable, value.values() if type(value) is dict else value
            )
        else:
            yield type(value)
        if inspect.getattr_static(value, "__wrapped__", None):
            yield value.__wrapped__

    def _members(self, cls: type) -> Iterator[Any]:
        for owner in cls.__mro__:
            module = sys.modules.get(owner.__module__)
            if self._is_users(vars(module) if module else {}):
                members = sorted(vars(owner).items())
                yield from (x for k, x in members if k[:2] != "__" or k in _SPECIAL)

    def _named(self, function: FunctionType) -> Iterator[Any]:
        """Its defaults, what it closes over, and the globals that it names."""
        yield from function.__defaults__ or ()
        yield from (function.__kwdefaults__ or {}).values()
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # Not yet assigned.
                yield cell.cell_contents
        names, own = sorted(set(_names(function.__code__))), function.__globals__
        modules = [vars(x) for name in names if inspect.ismodule(x := own.get(name))]
        for scope in filter(self._is_users, [own, *modules]):
            # A plain value counts only under a constant's name; others may be counters.
            values = ((name, scope[name]) for name in names if name in scope)
            yield from (x for k, x in values if k.isupper() or type(x) not in _PLAIN)

    def _is_users(self, scope: dict[str, Any]) -> bool:
        package = _package(scope.get("__name__"))
        if package == "credax" or package in sys.stdlib_module_names:
            return False
        is_installed = str(scope.get("__file__")).startswith(_INSTALLED)
        return package == self._home or not is_installed


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _plain(value: Any) -> Any:
    if isinstance(value, CodeType):
        return [[x.opname, _plain(x.argval)] for x in dis.get_instructions(value)]
    # A set's order differs between runs.
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
