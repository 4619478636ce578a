"""Hands each record of a file to the reader that knows it."""

import dataclasses
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers import _agents, _evaluations, _tracing
from credax.traces._readers._chat import is_chat
from credax.traces._readers._fields import Fields
from credax.traces._readers._format import Format, Reading
from credax.traces._readers._generic import read_record, shape_of
from credax.traces._readers._labels import labelled
from credax.traces._readers._unread import unread

FORMATS = (*_agents.FORMATS, *_evaluations.FORMATS, *_tracing.FORMATS)
MAX_DEPTH = 64
MAX_TURNS = 1000
_INHERITED = ("prompt", "gold", "task")
# What a record of the wrong shape can raise, wherever it is first touched.
_FAULTS = (AttributeError, LookupError, RecursionError, TypeError, ValueError)

Records = Iterable[tuple[str, Any]]  # Each with its place.
Results = Iterator[Episode | InputError]


def is_record(items: Any, fields: Fields) -> bool:
    """Whether a list is one episode's messages, and not a list of records."""
    try:
        return is_chat(items, fields) and not _format_of(items[0], fields)
    except _FAULTS:
        return False  # Reading the items names the fault.


class Spread:
    """Keeps the parts of episodes in a file, until no more of them can come."""

    def __init__(self, file: IO[bytes], fields: Fields):
        self._file, self._fields = file, fields
        self._parts: dict[tuple[str, str], tuple[str, Format, list[int]]] = {}

    def add(self, place: str, tool: Format, key: str, part: Any) -> None:
        _, _, offsets = self._parts.setdefault((tool.name, key), (place, tool, []))
        offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(part, self._file)

    def episodes(self, *, of_all_files: bool) -> Results:
        """An export may cut a trace in two, so only a session ends with its file."""
        sessions = [(tool.name, "") for tool in FORMATS]
        for key in list(self._parts) if of_all_files else sessions:
            if key in self._parts:
                place, tool, offsets = self._parts.pop(key)
                parts = list(map(self._load, offsets))
                yield from _guarded(place, _read_part, tool, parts, self._fields)

    def _load(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)


def episodes(records: Records, fields: Fields, spread: Spread) -> Results:
    """Reads one file. A session that is spread over its records comes last."""

    def read(place: str, record: Any, may_hold_records: bool = True) -> Results:
        _check_depth(record)
        if tool := _format_of(record, fields):
            for part in tool.unpack(record):
                if tool.episode_key is None:
                    yield from _guarded(place, _read_part, tool, part, fields)
                else:
                    spread.add(place, tool, tool.episode_key(part), part)
        elif inner := may_hold_records and _unwrapped(place, record, fields):
            for inner_place, item in inner:
                yield from _guarded(inner_place, read, inner_place, item, False)
        else:
            yield from _checked(Reading(read_record(record, fields)), record)

    for place, record in records:
        is_error = isinstance(record, InputError)
        yield from [record] if is_error else _guarded(place, read, place, record)
    yield from spread.episodes(of_all_files=False)


def _format_of(record: Any, fields: Fields) -> Format | None:
    """A user who names where the turns are has asked for the generic reader."""
    if not isinstance(record, dict) or fields.named.keys() & {"messages", "rollout"}:
        return None
    return next((tool for tool in FORMATS if tool.recognises(record)), None)


def _read_part(tool: Format, part: Any, fields: Fields) -> Results:
    found = tool.read(part)
    reading = found if isinstance(found, Reading) else Reading(found)
    if episode := reading.episode:
        prompt = fields.text(part, "prompt") if "prompt" in fields.named else ""
        episode = dataclasses.replace(
            episode, format=episode.format or tool.name, prompt=episode.prompt or prompt
        )
        episode = labelled(episode, part, tool.paths, fields)
    yield from _checked(Reading(episode, reading.left_out), part)


def _unwrapped(place: str, record: Any, fields: Fields) -> list[tuple[str, Any]]:
    """An object such as `{"question": ..., "trials": [...]}` stands for its records.

    They inherit what it says of their task.
    """
    if not isinstance(record, dict) or shape_of(record, fields):
        return []
    heads = {path.partition(".")[0] for n in _INHERITED for path in fields.paths(n)}
    shared = {name: value for name, value in record.items() if name in heads}

    def inherit(item: Any) -> Any:
        item = {fields.paths("messages")[0]: item} if is_chat(item, fields) else item
        return shared | item if isinstance(item, dict) else item

    return [
        (f"{place}, {repr(name)[1:-1]}[{index}]", inherit(item))
        for name, items in record.items()
        if isinstance(items, list)
        and not is_record(items, fields)
        and any(_format_of(x, fields) or shape_of(x, fields) for x in items)
        for index, item in enumerate(items)
    ]


def _guarded(place: str, read: Callable[..., Results], *arguments: Any) -> Results:
    try:
        yield from read(*arguments)
    except InputError as error:
        yield InputError(f"{place}: {error}")
    except _FAULTS as error:
        yield InputError(f"{place}: the record has an unexpected shape: {error!r}")


def _checked(reading: Reading, record: Any) -> Results:
    """Every reader's result passes here, so that none drops anything in silence."""
    episode = reading.episode
    if episode and (turns := len(episode.turns)) > MAX_TURNS:
        raise InputError(f"{turns:,} turns are past the limit of {MAX_TURNS:,}")
    missed = unread(reading, record)
    if episode:
        meant = [note for note, parts in reading.left_out.items() if parts]
        notes = (*episode.notes, *meant, *missed)
        yield dataclasses.replace(episode, notes=notes, record=record)
    elif missed:
        raise InputError(f"found no turn of an agent, though {missed[0]}")


def _check_depth(value: Any) -> None:
    level = [value] * isinstance(value, dict | list)
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return
    raise InputError(f"the record is nested past the limit of {MAX_DEPTH} levels")
