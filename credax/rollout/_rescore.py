"""The two ways to score a padded batch: inside `jit`, and over a prefix tree."""

import jax
import jax.numpy as jnp
import numpy as np

from credax.models import Transformer
from credax.models._scoring import score_and_count, score_rows
from credax.trajectory import Tokens

_CHUNK_ROWS = 64


@jax.jit
def rescore_in_chunks(
    model: Transformer, contexts: Tokens, targets: Tokens, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Scores the wanted rows of `[M, L]` by plain passes, and counts their tokens."""
    size = min(_CHUNK_ROWS, len(wanted))
    order = jnp.pad(
        jnp.argsort(~wanted, stable=True), (0, -len(wanted) % size), mode="edge"
    )

    def score_chunk(chunk: jax.Array, scores: jax.Array) -> jax.Array:
        rows = order.reshape(-1, size)[chunk]
        batch = jax.tree.map(lambda x: x[rows], (contexts, targets))
        return scores.at[rows].set(score_rows(model, *batch))

    scores = jax.lax.fori_loop(
        0, -(-wanted.sum() // size), score_chunk, jnp.zeros(len(wanted))
    )
    read = jnp.where(wanted, contexts.length + targets.length - 1, 0).sum()
    return jnp.where(wanted, scores, 0.0), read


def rescore_on_tree(
    model: Transformer, contexts: Tokens, targets: Tokens, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The same scores from the host, reading and counting each shared prefix once."""
    rows = np.flatnonzero(wanted)
    lists = [
        [ids[row, : length[row]] for row in rows]
        for ids, length in jax.device_get((contexts, targets))
    ]
    values, read = score_and_count(model, lists[0], lists[1])
    scores = np.zeros(len(wanted), np.float32)
    scores[rows] = values
    return jnp.asarray(scores), jnp.int32(read)
