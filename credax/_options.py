"""Checks option values, and builds dataclasses from names and plain mappings."""

import contextlib
import dataclasses
import difflib
import importlib
import inspect
import math
import os
import types
import typing
import urllib.parse
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """The user's options or files are wrong; the message says how, in one line."""


@contextlib.contextmanager
def as_input_error() -> Iterator[None]:
    """Lets users' own tasks and methods refuse options with a plain `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        close = difflib.get_close_matches(str(value), map(str, choices), n=1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        valid = ", ".join(map(str, choices)) or "there are none"
        raise InputError(f"unknown {name} {value!r}{hint}; valid choices: {valid}")


def check_range(
    name: str, value: float, low: float, high: float = math.inf, *, strict: bool = False
) -> None:
    """Requires a finite `low <= value <= high`, and `low < value` if `strict`."""
    if low <= value <= high and math.isfinite(value) and not (strict and value == low):
        return
    bounds = f"above {low}" if strict else f"at least {low}"
    if high < math.inf:
        bounds += f" and at most {high}"
    raise InputError(f"{name} must be {bounds}, got {value}")


def check_fields(options: object, prefix: str = "", **lowest: float) -> None:
    """Requires each named field of `options` to be at least the value given for it."""
    for name, low in lowest.items():
        check_range(prefix + name, getattr(options, name), low)


def check_url(name: str, url: str) -> None:
    """A URL is stored with the config, so it may have no place for a secret."""
    parts = urllib.parse.urlsplit(url)
    if "@" in parts.netloc or parts.query:
        raise InputError(f"{name} would be saved, so it may hold no login or query")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError(f"{name} must start with http:// or https://, got {url!r}")


def find_class(
    kind: str, name: str, builtin: Mapping[str, type[T]], base: type
) -> type[T]:
    """Looks up a built-in name, or imports `module:Class`."""
    module, colon, attribute = name.partition(":")
    if not (module and colon):
        check_choice(kind, name, builtin)
        return builtin[name]
    is_module = all(part.isidentifier() for part in module.split("."))
    if not is_module or module.endswith(".py"):
        raise InputError(f"{kind} {name!r} must name a module, as in mine:Class")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"cannot load {kind} {name!r}: {error}; is its folder on PYTHONPATH?"
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{kind} {name!r} is not a subclass of {base.__name__}")
    return typing.cast(type[T], found)


def from_mapping(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Builds a dataclass, nested ones included, checking names and types."""
    if not dataclasses.is_dataclass(cls) or inspect.isabstract(cls):
        undefined = ", ".join(sorted(getattr(cls, "__abstractmethods__", ())))
        duty = f"define {undefined}" if undefined else "be a dataclass"
        raise InputError(f"{cls.__name__} must {duty}")
    fields = {f.name: f for f in dataclasses.fields(cls) if f.init}  # type: ignore[arg-type]
    hints = typing.get_type_hints(cls)
    for name in values:
        check_choice("option", prefix + name, [prefix + field for field in fields])
    for name, field in fields.items():
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and name not in values:
            raise InputError(f"option {prefix}{name} is required")
    with as_input_error():
        return cls(**{k: _convert(v, hints[k], prefix + k) for k, v in values.items()})


def _convert(value: Any, hint: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union) and arguments[1:] == (types.NoneType,):
        return None if value is None else _convert(value, arguments[0], name)
    if origin is tuple and arguments[1:] == (...,):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, arguments[0], name) for item in items)
    if dataclasses.is_dataclass(hint) or origin is dict:
        if not isinstance(value, Mapping):
            raise InputError(f"{name} is a section: set {name}.<option>, not {value!r}")
        return dict(value) if origin else from_mapping(hint, value, f"{name}.")  # type: ignore[arg-type]
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if hint in (bool, int, float, str) and type(value) is not hint:
        # 1 for 1.0, and 1e3 for 1000.
        if {hint, type(value)} == {int, float} and value % 1 == 0:
            return hint(value)
        raise InputError(f"{name} must be of type {hint.__name__}, got {value!r}")
    return value
