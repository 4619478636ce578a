"""Tells held-out problems from training ones, and makes a task's held-out twin."""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

from credax.data import file_name
from credax.tasks._task import Task

T = TypeVar("T")


def gist(text: str) -> str:
    """What copies share, which differ in spacing, letter case or their last mark."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip("?. ")


def source_of(record: dict[str, Any]) -> str:
    """Returns a record's set. In verl's files, one file may hold several."""
    return str(record.get("data_source") or "").strip().replace("/", "_")


def set_names(
    places: Sequence[str], sources: Sequence[str], files: tuple[str, ...]
) -> list[str]:
    """Names each record's set by its file, and by its source if the file mixes."""
    pairs = [(file_name(x, files), y) for x, y in zip(places, sources, strict=True)]
    counts = collections.Counter(file for file, _ in set(pairs))
    return [
        f"{file}{'_' * bool(file)}{source or 'other'}" if counts[file] > 1 else file
        for file, source in pairs
    ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split(Task):
    """A task with a held-out twin, whose `_training` is the original."""

    _training: Any = dataclasses.field(default=None, metadata={"internal": True})

    @functools.cached_property
    def held_out(self) -> Self:
        return self if self._training else dataclasses.replace(self, _training=self)


def shared(compute: Callable[[Any], T]) -> "functools.cached_property[T]":
    """A cached property that a held-out task takes from its training task."""

    @functools.wraps(compute)
    def get(task: Split) -> T:
        return (
            getattr(task._training, compute.__name__)
            if task._training
            else compute(task)
        )

    return functools.cached_property(get)
