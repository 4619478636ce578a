"""What the commands' flags share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags

from credax._core.checks import InputError
from credax._core.environment import local_path

_DEFINERS: dict[type, Any] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def define(
    values: flags.FlagValues, texts: Mapping[str, str], defaults: Mapping[str, Any]
) -> None:
    """A flag for each help text, of its default's type."""
    for name, text in texts.items():
        _DEFINERS[type(defaults[name])](name, defaults[name], text, flag_values=values)


def writable(name: str) -> Path:
    """Fails now, and not after minutes of work."""
    path = local_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    return path
