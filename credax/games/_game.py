"""What every attribution method shares: its result, and batched evaluation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax._options import InputError, check_range

ValueFn = Callable[[jax.Array], jax.Array]


class Attribution(NamedTuple):
    """Each player's share of a game.

    Attributes:
        values: Float32, shape `[N]`.
        stderr: The standard error of each value, shape `[N]`; 0 for exact methods.
    """

    values: jax.Array
    stderr: jax.Array


def evaluate(value_fn: ValueFn, masks: jax.Array, chunk_size: int) -> jax.Array:
    """Maps `[M, N]` masks to `[M]` float32 values, `chunk_size` in parallel."""
    check_range("chunk_size", chunk_size, 1)

    def value(mask: jax.Array) -> jax.Array:
        result = jnp.asarray(value_fn(mask), jnp.float32)
        if result.shape != ():
            raise InputError(f"value_fn must return a scalar, got shape {result.shape}")
        return result

    # Equal chunks, the last one padded: every mask then runs the same compiled code,
    # so a player who changes nothing gets exactly 0.
    num_chunks = -(-len(masks) // chunk_size)
    size = -(-len(masks) // num_chunks)
    padded = jnp.pad(masks, ((0, num_chunks * size - len(masks)), (0, 0)), mode="edge")
    values = jax.lax.map(jax.vmap(value), padded.reshape(num_chunks, size, -1))
    return values.reshape(-1)[: len(masks)]
