"""What credax takes from the machine: a cache folder, and optional packages."""

import importlib
import os
from pathlib import Path
from types import ModuleType

from credax._options import InputError


def cache_root(chosen: str | os.PathLike[str] | None) -> Path:
    folder = chosen or os.environ.get("CREDAX_CACHE") or "~/.cache/credax"
    return Path(folder).expanduser()


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'{error}; run pip install "credax[{extra}]"') from error
