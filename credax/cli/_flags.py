"""What the commands' flags share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from absl import flags

from credax._core.checks import InputError, check_range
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


def define_process_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "distributed", False, "Join the other processes of a TPU or Slurm job.", values
    )
    flags.DEFINE_string(
        "coordinator", None, "Elsewhere: HOST:PORT of process 0.", values
    )
    flags.DEFINE_integer("processes", None, "With it: how many.", flag_values=values)
    flags.DEFINE_integer(
        "process", None, "With it: which this is, from 0.", flag_values=values
    )


def join_processes(values: flags.FlagValues) -> None:
    """Must come before JAX computes anything."""
    named = values.coordinator, values.processes, values.process
    if named != (None, None, None):
        if None in named:
            raise InputError("--coordinator, --processes and --process go together")
        if not values.coordinator.rpartition(":")[2].isdigit():
            raise InputError(f"--coordinator is HOST:PORT, got {values.coordinator!r}")
        check_range("--processes", values.processes, 1)
        check_range("--process", values.process, 0, values.processes - 1)
    elif not values.distributed:
        return
    try:
        jax.distributed.initialize(*named)
    except ValueError as error:
        raise InputError(
            f"cannot find the other processes ({error}); give --coordinator, "
            "--processes and --process"
        ) from error
