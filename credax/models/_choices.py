"""Sampling that is limited to a list of whole actions.

A list is `[K, A]` token ids, padded with -1. None of its actions begins another.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax.models._engine import Engine
from credax.models._transformer import Transformer
from credax.trajectory import Tokens


def next_choices(choices: Any, action: Any) -> Any:
    """The tokens that were open at each place of `[..., A]` actions, `[..., A, K]`."""
    xp = choices.__array_namespace__()
    differs = choices != action[..., None, :]
    return xp.where(differs.cumsum(-1) - differs == 0, choices, -1).swapaxes(-1, -2)


def as_mask(tokens: np.ndarray, vocab_size: int) -> np.ndarray:
    """From `[n, K]` tokens and -1 to `[n, V]`."""
    mask = np.zeros((len(tokens), vocab_size + 1), bool)
    mask[np.arange(len(tokens))[:, None], tokens] = True
    return mask[:, :-1]


def is_forced(tokens: np.ndarray) -> np.ndarray:
    """Whether `[..., K]` tokens leave only one value."""
    return ((tokens == tokens.max(-1, keepdims=True)) | (tokens < 0)).all(-1)


def sample_choices(
    engine: Engine,
    keys: np.ndarray,
    model: Transformer,
    contexts: list[np.ndarray],
    limits: np.ndarray,
    choices: np.ndarray,
    temperature: float,
) -> tuple[Tokens, np.ndarray]:
    """As `Engine.sample`. The model runs only where the listed actions part ways."""
    count, _, width = choices.shape
    ids, log_prob = (
        np.zeros((count, width + 1), np.int32),
        np.zeros((count, width), np.float32),
    )
    choices = np.pad(choices, [(0, 0), (0, 0), (0, 1)], constant_values=-1)
    rows, length = np.arange(count), np.zeros(count, np.int32)
    while True:
        options = next_choices(choices, ids)[rows, length]
        live = (options >= 0).any(-1) & (length < limits)
        if (step := live & is_forced(options)).any():
            ids[step, length[step]] = options[step].max(-1)
        elif (step := live).any():
            written, scores = engine.sample(
                np.asarray(_folded(keys, length))[step],
                model,
                [np.r_[contexts[row], ids[row, : length[row]]] for row in rows[step]],
                np.ones(step.sum(), int),
                temperature=temperature,
                legal=as_mask(options[step], model.config.vocab_size)[:, None],
            )
            ids[step, length[step]] = written.ids[:, 0]
            log_prob[step, length[step]] = scores[:, 0]
        else:
            return Tokens(ids[:, :width], length), log_prob
        length += step


@jax.jit
@jax.vmap
def _folded(key: jax.Array, place: jax.Array) -> jax.Array:
    return jax.random.key_data(
        jax.random.fold_in(jax.random.wrap_key_data(jnp.asarray(key)), place)
    )
