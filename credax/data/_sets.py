"""Finds a data set's file: a copy of the user's, or one that is downloaded once."""

import io
import os
import urllib.request
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub

from credax._core.checks import InputError, check_choice
from credax._core.environment import cache_root, write_whole
from credax.data._catalogue import DATA_SETS, DataSet

PREFIX = "data:"
_TIMEOUT = 60  # Seconds without a byte.


def local_copy(name: str) -> Path | None:
    """The file of one of the `DATA_SETS` within `$CREDAX_DATA`, if it is there."""
    check_choice("data set", name, DATA_SETS)
    found, folder = DATA_SETS[name], os.environ.get("CREDAX_DATA")
    if not folder:
        return None
    root = Path(folder).expanduser().resolve()
    copies = root / found.local, root / found.as_downloaded
    return next(filter(Path.exists, copies), None)


def fetch(name: str) -> Path:
    """Returns the set's `local_copy`, or else downloads and keeps it."""
    if copy := local_copy(name):
        return copy
    found = DATA_SETS[name]
    try:
        return _download(found)
    except Exception as error:  # The clients have errors of many kinds.
        part = f"{found.file} from " * found.is_zipped
        raise InputError(
            f"cannot download {name} ({type(error).__name__}); save {part}"
            f"{found.address} as {found.as_downloaded} in the folder that "
            "$CREDAX_DATA names"
        ) from error


def _download(found: DataSet) -> Path:
    if found.is_on_hub:
        given = found.repository, found.file
        return Path(huggingface_hub.hf_hub_download(*given, repo_type="dataset"))
    if not (kept := cache_root(None) / "data" / found.as_downloaded).exists():
        with urllib.request.urlopen(found.address, timeout=_TIMEOUT) as response:
            content = response.read()
        if found.is_zipped:
            content = zipfile.ZipFile(io.BytesIO(content)).read(found.file)
        write_whole(kept, content)
    return kept


def located(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The file that `data:NAME` stands for. Any other path is as it is."""
    is_named = isinstance(path, str) and path.startswith(PREFIX)
    return fetch(str(path).removeprefix(PREFIX)) if is_named else path


def named_in(options: Any) -> Iterator[str]:
    """The data sets that are named anywhere in some options."""
    if isinstance(options, Mapping | list | tuple):
        for value in options.values() if isinstance(options, Mapping) else options:
            yield from named_in(value)
    elif isinstance(options, str) and options.startswith(PREFIX):
        yield options.removeprefix(PREFIX)
