"""Users' functions in a config. A stored config names them, and finds them again."""

import functools
import importlib
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from credax._options import InputError

Function = Callable[..., Any]


def name_function(function: Any) -> str:
    """`file.py:name`, or `module:name` in a package or the main program.

    It serves as the `default` of `json.dumps`, and so raises `TypeError`.
    """
    if not inspect.isfunction(plain := inspect.unwrap(function)):
        raise TypeError(f"{function!r:.60} is neither that nor a function")
    source, file = plain.__module__, Path(plain.__code__.co_filename)
    # Running the main program's file again would start its training again.
    named = source == "__main__" or plain.__globals__.get("__package__")
    place = source if named or not file.is_file() else file.resolve()
    return f"{place}:{plain.__qualname__}"


def find_function(option: str, value: str | Function) -> Function:
    if callable(value):
        return value
    place, _, name = str(value).rpartition(":")
    if not place:
        raise InputError(
            f"{option} must be a function, module:name or file.py:name; got {value!r}"
        )
    try:
        found = _names_in(place).get(name)
    except Exception as error:  # The user's file may raise anything.
        raise InputError(f"cannot load {option} {value!r}: {error}") from error
    if not callable(found):
        raise InputError(
            f"{place} has no function {name} at its top level; set {option} to "
            "file.py:name"
        )
    return found


@functools.cache
def _names_in(place: str) -> dict[str, Any]:
    if not place.endswith(".py"):
        return vars(importlib.import_module(place))
    file = Path(place).expanduser().absolute()
    sys.path.append(str(file.parent))
    return runpy.run_path(str(file))


def call_function(function: Function, *arguments: Any, **named: Any) -> Any:
    """Turns an exception into one line, which says where it was raised."""
    try:
        return function(*arguments, **named)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[:2][-1]
        raise InputError(
            f"{frame.name} ({frame.filename}, line {frame.lineno}) raised "
            f"{type(error).__name__}: {error}"
        ) from error
