"""Lays the records of played episodes out as a trajectory's arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from credax.models import Choices
from credax.tasks import Episode, Task

_SHORTEST_ROW, _FEWEST_BYTES = 32, 4096
_SMALL_ROOM = 1024  # Tokens. So little padding costs less than another shape.


class Record(NamedTuple):
    """What is kept of an episode, which one process can send to another."""

    contexts: list[Any]
    turns: list[Any]
    texts: list[str]
    done: bool

    @classmethod
    def of(cls, episode: Episode) -> "Record":
        return cls(episode.contexts, episode.turns, episode.texts, episode.done)


class Layout:
    """Sizes are rounded up, and never shrink, so that few shapes are compiled."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}

    def fields(
        self, task: Task, episodes: Mapping[int, Record], count: int
    ) -> dict[str, Any]:
        """Lays out a trajectory of `count` episodes. A missing one is blank."""
        spec, played = task.spec, episodes.values()
        longest = max(len(context.ids) for x in played for context in x.contexts)
        is_fixed = task.jittable or spec.max_tokens <= _SMALL_ROOM
        least = spec.max_length if is_fixed else _SHORTEST_ROW
        width = self._size("tokens", max(longest, least), spec.max_length)
        contexts = self._size(
            "contexts", max(len(x.contexts) for x in played), spec.max_contexts
        )
        rows, turns = (count, contexts, width), (count, spec.max_turns)
        fields = {
            "tokens": np.zeros(rows, np.int32),
            "token_mask": np.zeros(rows, bool),
            "action_mask": np.zeros(rows, bool),
            "log_prob": np.zeros(rows, np.float32),
            "turn": np.full(rows, -1, np.int32),
            "role": np.zeros(rows[:2], np.int32),
            "context": np.zeros(turns, np.int32),
            "reward": np.zeros(turns, np.float32),
            "turn_mask": np.zeros(turns, bool),
            "truncated": np.zeros(count, bool),
        }
        for number, episode in episodes.items():
            _fill({name: x[number, ...] for name, x in fields.items()}, episode)
            fields["truncated"][number] = not episode.done
        return fields | {
            "info": self._facts(episodes, turns),
            "legal": self._legal(episodes, turns),
            "texts": None if task.jittable else self._texts(episodes, count),
        }

    def _facts(
        self, episodes: Mapping[int, Record], shape: tuple[int, int]
    ) -> dict[str, np.ndarray]:
        """A fact that a turn does not report is 0 there, and a short row is padded."""
        reported: dict[str, dict[tuple[int, int], Any]] = {}
        for number, episode in episodes.items():
            for turn, played in enumerate(episode.turns):
                # With an axis, since a scalar would be logged.
                for name, value in (played.info | {"request": [played.digest]}).items():
                    reported.setdefault(name, {})[number, turn] = value
        facts = {}
        for name, by_place in sorted(reported.items()):
            rows = list(by_place.values())
            lengths = {len(row) for row in rows if isinstance(row, list)}
            if len(lengths) > 1:
                width = self._size(name, max(lengths))
                rows = [row + [type(row[0])()] * (width - len(row)) for row in rows]
            values = np.array(rows)
            facts[name] = np.zeros((*shape, *values.shape[1:]), values.dtype)
            facts[name][*np.transpose(list(by_place))] = values
        return facts

    def _legal(
        self, episodes: Mapping[int, Record], shape: tuple[int, int]
    ) -> np.ndarray | None:
        limits = {
            (number, turn): played.legal
            for number, episode in episodes.items()
            for turn, played in enumerate(episode.turns)
            if played.legal is not None
        }
        if not isinstance(first := next(iter(limits.values()), None), Choices):
            legal = None if first is None else np.zeros((*shape, *first.shape), bool)
            for place, mask in limits.items():
                legal[place] = mask  # type: ignore[index]
            return legal
        tables = {place: choices.table for place, choices in limits.items()}  # type: ignore[union-attr]
        count, width = np.max([table.shape for table in tables.values()], 0)
        size = self._size("choices", count), self._size("choice", width)
        legal = np.full((*shape, *size), -1, np.int32)
        for place, table in tables.items():
            legal[*place, : len(table), : table.shape[1]] = table
        return legal

    def _texts(self, episodes: Mapping[int, Record], count: int) -> np.ndarray:
        joined = {
            number: b"\xff".join(text.encode(errors="replace") for text in x.texts)
            for number, x in episodes.items()
        }
        width = self._size("texts", max(_FEWEST_BYTES, *map(len, joined.values())))
        texts = np.full((count, width), 255, np.uint8)
        for number, data in joined.items():
            texts[number, : len(data)] = np.frombuffer(data, np.uint8)
        return texts

    def _size(self, axis: str, needed: int, usual_limit: int = 0) -> int:
        size = 1 << (int(needed) - 1).bit_length()
        size = min(size, usual_limit) if needed <= usual_limit else size
        self._sizes[axis] = max(size, self._sizes.get(axis, 0))
        return self._sizes[axis]


def _fill(fields: dict[str, np.ndarray], episode: Record) -> None:
    for row, context in enumerate(episode.contexts):
        used = row, slice(len(context.ids))
        fields["tokens"][used], fields["turn"][used] = context.ids, context.turn
        fields["token_mask"][used], fields["role"][row] = True, context.role
    for turn, played in enumerate(episode.turns):
        used = (
            played.context,
            slice(played.start, played.start + len(played.action.ids)),
        )
        fields["action_mask"][used] = fields["turn_mask"][turn] = True
        fields["log_prob"][used] = played.action.log_prob[: len(played.action.ids)]
        fields["context"][turn], fields["reward"][turn] = played.context, played.reward
