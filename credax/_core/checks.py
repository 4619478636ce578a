"""The error for bad input, and checks of option values."""

import contextlib
import difflib
import math
import urllib.parse
from collections.abc import Collection, Iterator
from typing import Any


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
