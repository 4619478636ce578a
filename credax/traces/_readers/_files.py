"""Streams the episodes of files, folders and records, and passes over the bad ones."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from credax._options import InputError
from credax.tasks._records import read_records
from credax.traces._episode import Episode
from credax.traces._readers._chat import is_chat
from credax.traces._readers._fields import Fields
from credax.traces._readers._record import check_depth, read_record, shape_of
from credax.traces._readers._spans import Span, find_spans, read_trace

MAX_BYTES = 2**28
MAX_TURNS = 1000
_INHERITED = ("prompt", "gold", "task")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
# What a record of the wrong shape can raise, wherever it is first touched.
_FAULTS = (AttributeError, LookupError, RecursionError, TypeError, ValueError)

Source = str | os.PathLike[str] | Sequence[Any]
Records = Iterable[tuple[str, Any]]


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
    for name, records in _inputs(source, fields):
        for number, result in enumerate(_episodes(records, fields), 1):
            if isinstance(result, Episode):
                yield dataclasses.replace(result, id=result.id or f"{name}#{number}")
            elif on_error is None:
                raise result
            else:
                on_error(result)


def paths_of(source: Source) -> list[Path]:
    """Empty if the source is a list of records."""
    listed = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(listed, Sequence):
        raise InputError(
            f"the logs must be a path or a list, got {type(source).__name__}"
        )
    named = all(isinstance(item, str | os.PathLike) for item in listed)
    return [Path(item).expanduser() for item in listed] if named else []


def _inputs(source: Source, fields: Fields) -> list[tuple[str, Records]]:
    is_record = functools.partial(is_chat, fields=fields)
    if not (paths := paths_of(source)):
        records: Any = [source] if is_record(source) else source
        return [("record", ((f"record {n}", x) for n, x in enumerate(records, 1)))]
    return [
        (name, read_records(file, max_bytes=MAX_BYTES, is_record=is_record))
        for path in paths
        for name, file in _files(path)
    ]


def _files(path: Path) -> list[tuple[str, Path]]:
    if path.is_file():
        return [(path.name, path)]
    if not path.is_dir():
        raise InputError(f"{path} is neither a file nor a folder")
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    files = [
        (name.as_posix(), path / name)
        for name in names
        if name.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and not any(part.startswith(".") for part in name.parts)
    ]
    if not files:
        raise InputError(f"{path} holds no file that ends in {', '.join(_SUFFIXES)}")
    return files


def _episodes(records: Records, fields: Fields) -> Iterator[Episode | InputError]:
    """A trace's spans may lie anywhere in its file, so traces come last."""
    traces: dict[str, tuple[str, list[Span]]] = {}

    def read(place: str, record: Any) -> Iterator[Episode]:
        if isinstance(record, dict | list):
            check_depth(record)
        spans = [] if shape_of(record, fields) else list(find_spans(record))
        for span in spans:
            traces.setdefault(span.trace, (place, []))[1].append(span)
        if not spans:
            yield read_record(record, fields)

    for entry in records:
        try:
            inner = _unwrapped(*entry, fields)
        except _FAULTS:
            inner = [entry]  # Reading it names the fault.
        for place, record in inner:
            if isinstance(record, InputError):
                yield record
            else:
                yield from _checked(place, read(place, record))
    # Traces of a service's other work hold nothing about a model.
    about_models = [t for t in traces.values() if any(s.attributes for s in t[1])]
    for place, spans in about_models or itertools.islice(traces.values(), 1):
        yield from _checked(place, map(read_trace, [spans]))


def _unwrapped(place: str, record: Any, fields: Fields) -> Records:
    """An object such as `{"question": ..., "trials": [...]}` stands for its records.

    They inherit what it says of their task.
    """
    if not isinstance(record, dict) or shape_of(record, fields):
        return [(place, record)]
    heads = {path.partition(".")[0] for n in _INHERITED for path in fields.paths(n)}
    shared = {name: value for name, value in record.items() if name in heads}

    def inherit(item: Any) -> Any:
        item = {fields.paths("messages")[0]: item} if is_chat(item, fields) else item
        return shared | item if isinstance(item, dict) else item

    return [
        (f"{place}, {repr(name)[1:-1]}[{index}]", inherit(item))
        for name, items in record.items()
        if isinstance(items, list) and any(shape_of(x, fields) for x in items)
        for index, item in enumerate(items)
    ] or [(place, record)]


def _checked(place: str, episodes: Iterator[Episode]) -> Iterator[Episode | InputError]:
    try:
        for episode in episodes:
            if (turns := len(episode.turns)) > MAX_TURNS:
                raise InputError(f"{turns:,} turns are past the limit of {MAX_TURNS:,}")
            yield episode
    except InputError as error:
        yield InputError(f"{place}: {error}")
    except _FAULTS as error:
        yield InputError(f"{place}: the record has an unexpected shape: {error!r}")
