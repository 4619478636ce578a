"""Sampling that is limited to a list of whole actions.

A list is `[K, A]` token ids, padded with -1. None of its actions begins another.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from credax.models._engine._engine import Engine
from credax.models._transformer import Transformer
from credax.trajectory import Tokens


def next_choices(choices: Any, action: Any) -> Any:
    """The tokens that were open at each place of `[..., A]` actions, `[..., A, K]`.

    Each stands once, and the other entries are -1.
    """
    xp = choices.__array_namespace__()
    differs = choices != action[..., None, :]
    tokens = xp.where(differs.cumsum(-1) - differs == 0, choices, -1).swapaxes(-1, -2)
    tokens = xp.sort(tokens, axis=-1)
    return xp.where(xp.diff(tokens, axis=-1, prepend=-1) == 0, -1, tokens)


def is_forced(tokens: np.ndarray) -> np.ndarray:
    """Whether `[..., K]` open tokens leave no choice."""
    return (tokens >= 0).sum(-1) <= 1


class Choices:
    """A list of actions that remembers where they part ways."""

    def __init__(self, actions: Sequence[Sequence[int]] | np.ndarray):
        """Takes the actions' token ids, which may be padded with -1."""
        lengths = np.fromiter(map(len, actions), int)
        self.table = np.full((len(actions), lengths.max()), -1, np.int32)
        filled = np.arange(lengths.max()) < lengths[:, None]
        self.table[filled] = np.fromiter(itertools.chain.from_iterable(actions), int)
        self._open: dict[tuple[int, ...], np.ndarray] = {}

    def open_after(self, begun: tuple[int, ...]) -> np.ndarray:
        """The tokens that may come next, in order."""
        if begun not in self._open:
            fitting = (self.table[:, : len(begun)] == begun).all(-1)
            tokens = np.unique(self.table[fitting, len(begun) : len(begun) + 1])
            self._open[begun] = tokens[tokens >= 0]
        return self._open[begun]


def choice_log_probs(
    engine: Engine,
    model: Transformer,
    asked: Sequence[tuple[np.ndarray, Choices, np.ndarray]],
    temperature: float,
) -> list[np.ndarray]:
    """Returns the log-probabilities of the chosen actions of each context's list."""
    forks: dict[
        tuple[int, tuple[int, ...]], np.ndarray
    ] = {}  # Where the model chooses.
    paths = []
    for row, (_, choices, numbers) in enumerate(asked):
        for column, action in enumerate(choices.table[numbers].tolist()):
            for place, token in enumerate(action):
                if (
                    len(tokens := choices.open_after(begun := tuple(action[:place])))
                    > 1
                ):
                    forks[row, begun] = tokens
                    paths.append((row, column, begun, tokens.searchsorted(token)))
    read = [np.array([*asked[row][0], *begun], np.int32) for row, begun in forks]
    found = engine.listed_log_probs(model, read, [*forks.values()], temperature)
    scores = dict(zip(forks, found, strict=True))
    totals = [np.zeros(len(numbers), np.float32) for _, _, numbers in asked]
    for row, column, begun, index in paths:
        totals[row][column] += scores[row, begun][index]
    return totals


def sample_choices(
    engine: Engine,
    keys: np.ndarray,
    model: Transformer,
    contexts: Sequence[np.ndarray],
    limits: np.ndarray,
    choices: Sequence[Choices],
    temperature: float,
) -> tuple[Tokens, np.ndarray]:
    """Samples listed actions. The model runs only where they begin to differ."""
    ids = np.zeros((len(contexts), limits.max()), np.int32)
    log_prob, length = np.zeros(ids.shape, np.float32), np.zeros(len(ids), np.int32)

    def next_choice(row: int) -> np.ndarray:
        """Writes what is forced, and gives the tokens that are then open."""
        while (place := length[row]) < limits[row]:
            tokens = choices[row].open_after(tuple(ids[row, :place].tolist()))
            if len(tokens) != 1:
                return tokens
            ids[row, place], length[row] = tokens[0], place + 1
        return ids[row, :0]

    live: Iterable[int] = range(len(contexts))
    while live := {row: x for row in live if len(x := next_choice(row))}:
        read = [np.append(contexts[row], ids[row, : length[row]]) for row in live]
        found = engine.listed_log_probs(model, read, [*live.values()], temperature or 1)
        for (row, tokens), scores in zip(live.items(), found, strict=True):
            # On the host, since the number of rows changes from call to call.
            rng = np.random.default_rng([*keys[row], place := length[row]])
            drawn = (scores + bool(temperature) * rng.gumbel(size=len(scores))).argmax()
            ids[row, place], log_prob[row, place] = tokens[drawn], scores[drawn]
            length[row] += 1
    return Tokens(ids, length), log_prob
