"""Numbers observations, so that GiGPO can tell which turns began alike."""

import difflib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from credax._core.arrays import as_ids
from credax._core.checks import InputError, check_range
from credax.credit._flat import TokenTurns, sum_by_turn, turn_starts


def number_states(
    observations: Sequence[Sequence[str]], *, similarity: float = 1.0
) -> np.ndarray:
    """Gives equal observations equal ids, for `credax.gigpo_advantages`.

    Args:
        observations: For each episode, the text that it saw before each turn.
        similarity: Below 1, a text joins the first cluster whose first member has at
            least this `difflib` ratio to it, as in GiGPO's code (0.95, or 0.9 for
            search). The result then depends on the order, and the work is quadratic:
            number one group at a time.

    Returns:
        Integers, shape `[episodes, T]`; -1 for padding.

    Examples:
        >>> number_states([["hall", "kitchen"], ["hall"]]).tolist()
        [[0, 1], [0, -1]]
    """
    check_range("similarity", similarity, 0, 1)
    if any(isinstance(episode, str) for episode in observations):
        raise InputError("observations must hold a list of texts for each episode")
    known: dict[str, int] = {}
    founders: list[str] = []

    def cluster(text: str) -> int:
        for index, founder in enumerate(founders if similarity < 1 else ()):
            if difflib.SequenceMatcher(None, text, founder).ratio() >= similarity:
                return index
        founders.append(text)
        return len(founders) - 1

    ids = np.full((len(observations), max(map(len, observations), default=0)), -1)
    for row, episode in enumerate(observations):
        for turn, text in enumerate(episode):
            if text not in known:
                known[text] = cluster(text)
            ids[row, turn] = known[text]
    return ids


def hash_states(tokens: ArrayLike, turns: TokenTurns) -> jax.Array:
    """State ids for `credax.gigpo_advantages` from token ids, under `jit`.

    A turn's state is the tokens between the action before it and its own. The first
    turn's is whatever precedes it, so all of a group's are equal if the sequences hold
    only responses. Ids are 32-bit hashes: two different states share one about once in
    four billion pairs.

    Args:
        tokens: The ids that the response mask describes, shape `[..., L]`.
        turns: From `credax.split_turns`.

    Returns:
        Integers, shape `[..., T]`; exactly 0 for padding.

    Examples:
        >>> from credax import split_turns
        >>> turns = split_turns([[1, 0, 1, 0], [1, 1, 0, 1], [1, 0, 1, 0]], max_turns=2)
        >>> ids = hash_states([[3, 8, 4, 0], [5, 6, 8, 7], [3, 9, 4, 0]], turns)
        >>> (ids == ids[0]).tolist()
        [[True, True], [True, True], [True, False]]
    """
    acted = turns.action_mask
    hashes = observation_hashes(as_ids("tokens", tokens, acted.shape), acted)
    before = jnp.roll(hashes, 1, -1).at[..., :1].set(0)
    return sum_by_turn(jnp.where(turn_starts(acted), before, 0), turns)


@jax.jit
def observation_hashes(tokens: jax.Array, acted: jax.Array) -> jax.Array:
    """Hashes, at each token, the tokens since the last action, itself included."""
    index = jnp.arange(tokens.shape[-1])
    last_action = jax.lax.cummax(jnp.where(acted, index, -1), axis=acted.ndim - 1)

    def mix(value: jax.Array, salt: jax.Array) -> jax.Array:
        return jax.random.bits(jax.random.fold_in(jax.random.key(salt), value))

    mixed = jnp.vectorize(mix)(tokens, index - last_action)
    totals = jnp.where(acted, 0, mixed).cumsum(-1)
    earlier = jnp.where(
        last_action < 0, 0, jnp.take_along_axis(totals, last_action, axis=-1)
    )
    return (totals - earlier).astype(jnp.int32)
