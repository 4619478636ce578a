"""Keeps episodes on disk, so that logs are read once and need not fit in memory."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from credax.traces._episode import Episode


class Spool:
    """Keeps episodes in a private `folder`, which lasts as long as this object."""

    def __init__(self) -> None:
        self._held = tempfile.TemporaryDirectory()
        self.folder = Path(self._held.name)

    def keeping(self, episodes: Iterable[Episode]) -> Iterator[Episode]:
        with (self.folder / "episodes").open("wb") as file:
            for episode in episodes:
                pickle.dump(episode, file)
                yield episode

    def __iter__(self) -> Iterator[Episode]:
        with (self.folder / "episodes").open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)
