"""What credax takes from the machine: a cache folder, and optional packages."""

import importlib
import os
import re
from pathlib import Path
from types import ModuleType

from credax._options import InputError


def cache_root(chosen: str | os.PathLike[str] | None) -> Path:
    folder = chosen or os.environ.get("CREDAX_CACHE") or "~/.cache/credax"
    return local_path(folder)


def scheme_of(name: str | os.PathLike[str]) -> str:
    """Of an address, even if `Path` has made one slash of its two."""
    found = re.match(r"([a-zA-Z][\w+.-]+):/", os.fspath(name))
    return found[1].lower() if found else ""


def local_path(name: str | os.PathLike[str]) -> Path:
    if scheme_of(name):
        raise InputError(f"{name} must be a path on this machine, and no address")
    return Path(name).expanduser()


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'{error}; run pip install "credax[{extra}]"') from error
