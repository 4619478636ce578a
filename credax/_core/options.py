"""Builds dataclasses of options from names and plain mappings."""

import dataclasses
import functools
import importlib
import inspect
import os
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import pydantic

from credax._core.checks import InputError, as_input_error, check_choice

T = TypeVar("T")

# An option that may change when stored work carries on. It sets when that stops, saves
# or evaluates, or where and how fast it runs; not what it finds, but for rounding.
Free = Annotated[T, "free"]

_adapter = functools.cache(pydantic.TypeAdapter)


def option_fields(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    return {
        f.name: f
        for f in dataclasses.fields(cls)
        if f.init and not f.metadata.get("internal")
    }


@functools.cache
def free_options(cls: Any, prefix: str = "") -> frozenset[str]:
    """The dotted names of those that are declared `Free`, in its sections too."""
    names: set[str] = set()
    for name, hint in typing.get_type_hints(cls, include_extras=True).items():
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            names |= free_options(hint, f"{prefix}{name}.")
        elif typing.get_args(hint)[1:] == ("free",):
            names.add(prefix + name)
    return frozenset(names)


def find_class(
    kind: str, name: str, builtin: Mapping[str, type[T]], base: type
) -> type[T]:
    """Looks up a built-in name, or imports `module:Class`."""
    module, colon, attribute = name.partition(":")
    if not (module and colon):
        check_choice(kind, name, sorted(builtin))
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
    fields, hints = option_fields(cls), typing.get_type_hints(cls)
    for name in values:
        check_choice("option", prefix + name, [prefix + field for field in fields])
    for name, field in fields.items():
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and name not in values:
            raise InputError(f"option {prefix}{name} is required")
    with as_input_error():
        return cls(**{k: _checked(x, hints[k], prefix + k) for k, x in values.items()})


def _checked(value: Any, hint: Any, name: str) -> Any:
    """Checks the types that a flag can spell. Other objects pass unchecked."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union) and arguments[1:] == (types.NoneType,):
        return None if value is None else _checked(value, arguments[0], name)
    if origin is tuple and arguments[1:] == (...,):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_checked(item, arguments[0], name) for item in items)
    if dataclasses.is_dataclass(hint) or origin is dict:
        if not isinstance(value, Mapping):
            raise InputError(f"{name} is a section: set {name}.<option>, not {value!r}")
        return dict(value) if origin else from_mapping(hint, value, f"{name}.")  # type: ignore[arg-type]
    if hint not in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    # Between numbers it is lax, which takes 1e3 for 1000.
    strict = hint not in (int, float) or type(value) not in (int, float)
    try:
        return _adapter(hint).validate_python(value, strict=strict)
    except pydantic.ValidationError as error:
        raise InputError(
            f"{name} must be of type {hint.__name__}, got {value!r}"
        ) from error
