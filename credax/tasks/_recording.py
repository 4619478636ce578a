"""Remembers what the outside world answered, so that episodes can be played again."""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

_CAPACITY = 2**16

T = TypeVar("T")


class Recording:
    """The results of the most recently used requests."""

    def __init__(self) -> None:
        self._results = collections.OrderedDict[str, Any]()

    def get(
        self, requests: Sequence[str], fetch: Callable[[list[str]], Iterable[T]]
    ) -> list[T]:
        """Fetches the new requests together, each once."""
        if new := [r for r in dict.fromkeys(requests) if r not in self._results]:
            self._results.update(zip(new, fetch(new), strict=True))
        results = [self._results[request] for request in requests]
        for request in requests:
            self._results.move_to_end(request)
        while len(self._results) > _CAPACITY:
            self._results.popitem(last=False)
        return results
