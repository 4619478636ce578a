"""Shows credit that is held in arrays."""

import importlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from credax._core.arrays import from_torch
from credax._core.checks import InputError
from credax._core.display import MOST_EPISODES, Row, Shown
from credax.games import Attribution
from credax.trajectory import Trajectory


def show(
    credit: Any,
    turns: Sequence[Any] | Trajectory | None = None,
    *,
    task: Any = None,
    titles: Sequence[str] | None = None,
) -> Shown:
    """Draws turns in the colour of their credit: blue helps, and orange harms.

    Args:
        credit: For one episode, `[T]`, or for several, `[..., T]`; an `Attribution` or
            a method's `Credit`; or a dict of those by name, to see them side by side.
        turns: A text for each turn, in lists that are nested likewise. An episode ends
            with its texts, so padding is left out. Or the `Trajectory`, with its
            `task`.
        task: Decodes a trajectory's tokens.
        titles: One for each episode.

    Examples:
        >>> show({"grpo": [0.7, 0.7], "lapo": [1.2, 0.7]}, ["search", "answer"])
         grpo   lapo
        +0.70  +1.20  search
        +0.70  +0.70  answer
    """
    named = credit if isinstance(credit, Mapping) else {"credit": credit}
    if not named:
        raise InputError("credit is an empty dict")
    values = [_episodes(name, _values_of(x)) for name, x in named.items()]
    errors = [
        _episodes(name, x.stderr) if isinstance(x, Attribution) else None
        for name, x in named.items()
    ]
    if isinstance(turns, Trajectory):
        count, texts = turns.truncated.size, _decoded(turns, task)
        usual = turns._titles()
    else:
        given = [[f"turn {n}" for n in range(len(x))] for x in values[0]]
        given = given if turns is None else _episodes("turns", turns)
        count, texts = len(given), [[(str(x), "") for x in own] for own in given]
        usual = [f"episode {n}" * (count > 1) for n in range(count)]
    titles = usual if titles is None else titles
    for name, own in [*zip(named, values, strict=True), ("titles", titles)]:
        if len(own) != count:
            raise InputError(f"{name} has {len(own)} episodes, but there are {count}")

    def rows(n: int) -> list[Row]:
        for name, own in zip(named, values, strict=True):
            if len(own[n]) < len(texts[n]):
                raise InputError(
                    f"{name} has {len(own[n])} values for the {len(texts[n])} turns of "
                    f"episode {n}"
                )
        return [
            Row(
                text,
                [_number(name, x[n][t]) for name, x in zip(named, values, strict=True)],
                [x[n][t] if x else 0.0 for x in errors],
                note,
            )
            for t, (text, note) in enumerate(texts[n])
        ]

    shown = [(str(titles[n]), rows(n)) for n in range(min(count, MOST_EPISODES))]
    return Shown(list(map(str, named)), shown, count - len(shown))


def _values_of(credit: Any) -> Any:
    is_attribution = isinstance(credit, Attribution)
    return credit.values if is_attribution else getattr(credit, "turn_credit", credit)


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers, got {value!r:.40}") from None


def _episodes(name: str, nested: Any) -> list[list[Any]]:
    """The innermost lists, which may differ in length."""
    nested = from_torch(nested)
    nested = nested.tolist() if hasattr(nested, "tolist") else nested
    if not isinstance(nested, list | tuple):
        raise InputError(f"{name} must have an entry for each turn, got {nested!r:.40}")
    if any(isinstance(x, list | tuple) or getattr(x, "ndim", 0) for x in nested):
        return [episode for part in nested for episode in _episodes(name, part)]
    return [list(nested)]


def _decoded(trajectory: Trajectory, task: Any) -> list[list[tuple[str, str]]]:
    """Returns the text of each turn's action and observation."""
    if task is None:
        raise InputError("a trajectory holds tokens; pass its task= to decode them")
    places = itertools.islice(np.ndindex(trajectory.truncated.shape), MOST_EPISODES)
    read = importlib.import_module("credax.tasks").turn_text  # It needs the trainer.
    return [
        [
            (read(task, episode, t, action=True), read(task, episode, t, action=False))
            for t in range(int(episode.turn_mask.sum()))
        ]
        for episode in (trajectory[place] for place in places)
    ]
