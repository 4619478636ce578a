"""Streams the episodes of files, folders and records, and passes over the bad ones."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from credax._core.checks import InputError
from credax.data import read_records
from credax.traces._episode import Episode
from credax.traces._readers._fields import Fields
from credax.traces._readers._recognition import (
    FORMATS,
    Records,
    Spread,
    episodes,
    is_record,
)
from credax.traces._readers._tasks import TaskNames

MAX_BYTES = 2**28
_SUFFIXES: tuple[str, ...] = (".json", ".jsonl", ".ndjson", ".parquet")
_SUFFIXES += tuple(dict.fromkeys(x.suffix for x in FORMATS if x.suffix))
# Such a file is named, so that a folder is not read in part without a word.
_PACKED = (".zst", ".zstd", ".bz2", ".xz", ".lz4", ".zip")

Source = str | os.PathLike[str] | Sequence[Any]


def read_episodes(
    source: Source,
    *,
    fields: Mapping[str, str] | None = None,
    on_error: Callable[[ValueError], object] | None = None,
) -> Iterator[Episode]:
    """Reads logs one episode at a time.

    Args:
        source: A file, a folder or a list of them; or a list of records.
        fields: Dotted paths for what is not under a usual name, such as
            `{"gold": "labels.answer"}`.
        on_error: Is given each bad record's error, which names its file and line, and
            the record is skipped. By default the error is raised.
    """
    finder = Fields(fields or {})
    yield from stream(source, finder, on_error)
    finder.check_found()


def stream(
    source: Source, fields: Fields, on_error: Callable[[ValueError], object] | None
) -> Iterator[Episode]:
    tasks = TaskNames()
    for name, result in _results(source, fields):
        if isinstance(result, Episode):
            yield tasks.named(dataclasses.replace(result, id=result.id or name))
        elif on_error is None:
            raise result
        else:
            on_error(result)


def _results(
    source: Source, fields: Fields
) -> Iterator[tuple[str, Episode | InputError]]:
    """Yields each episode or error, with the name that it gets if it has no id."""
    with tempfile.TemporaryFile() as file:
        spread = Spread(file, fields)
        for name, records in _inputs(source, fields):
            for number, result in enumerate(episodes(records, fields, spread), 1):
                yield f"{name}#{number}", result
        yield from (("", result) for result in spread.episodes(of_all_files=True))


def paths_of(source: Source) -> list[Path]:
    """Returns the source's paths; none if it is a list of records."""
    listed = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(listed, Sequence):
        raise InputError(
            f"the logs must be a path or a list, got {type(source).__name__}"
        )
    named = all(isinstance(item, str | os.PathLike) for item in listed)
    return [Path(item).expanduser() for item in listed] if named else []


def _inputs(source: Source, fields: Fields) -> list[tuple[str, Records]]:
    if not (paths := paths_of(source)):
        records: Any = [source] if is_record(source, fields) else source
        return [("record", ((f"record {n}", x) for n, x in enumerate(records, 1)))]
    return [(name, _records(file, fields)) for x in paths for name, file in _files(x)]


def _records(path: Path, fields: Fields) -> Records:
    if path.suffix.lower() in _PACKED:
        yield str(path), InputError(f"{path} is compressed; unpack it, or use gzip")
        return
    load = next((x.load for x in FORMATS if x.suffix == path.suffix.lower()), None)
    if load is None:
        yield from read_records(
            path, max_bytes=MAX_BYTES, is_record=lambda x: is_record(x, fields)
        )
        return
    try:
        for number, record in enumerate(load(path), 1):
            yield f"{path}, record {number}", record
    except (OSError, ValueError) as error:
        yield str(path), InputError(f"cannot read {path}: {error}")


def _is_log(path: Path) -> bool:
    name = path.stem if path.suffix.lower() in (".gz", *_PACKED) else path.name
    return name.lower().endswith(_SUFFIXES)


def _files(path: Path) -> list[tuple[str, Path]]:
    if path.is_file():
        return [(path.name, path)]
    if not path.is_dir():
        raise InputError(f"{path} is neither a file nor a folder")
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    files = [
        (name.as_posix(), path / name)
        for name in names
        if _is_log(name) and not any(part.startswith(".") for part in name.parts)
    ]
    if not files:
        raise InputError(f"{path} holds no file that ends in {', '.join(_SUFFIXES)}")
    return files
