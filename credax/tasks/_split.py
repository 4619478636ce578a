"""A task whose held-out twin is the same class, and shares what was slow to make."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

from credax.tasks._task import Task

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split(Task):
    """In the held-out task, `_training` is the task that it was made from."""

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
