"""What credax takes from the machine: folders, files and optional packages."""

import importlib
import json
import os
import re
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

from credax._core.checks import InputError


def cache_root(chosen: str | os.PathLike[str] | None) -> Path:
    folder = chosen or os.environ.get("CREDAX_CACHE") or "~/.cache/credax"
    return local_path(folder)


def scheme_of(name: str | os.PathLike[str]) -> str:
    """Returns an address's scheme, even if `Path` has merged its two slashes."""
    found = re.match(r"([a-zA-Z][\w+.-]+):/", os.fspath(name))
    return found[1].lower() if found else ""


def local_path(name: str | os.PathLike[str]) -> Path:
    if scheme_of(name):
        raise InputError(f"{name} must be a path on this machine, and no address")
    return Path(name).expanduser()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'{error}; run pip install "credax[{extra}]"') from error


def write_whole(path: Path, content: str | bytes) -> None:
    """A reader sees the old file or the new one, whoever else writes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
