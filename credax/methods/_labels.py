"""Yes-or-no labels of turns, read with some noise."""

import jax
import jax.numpy as jnp


def with_noise(
    key: jax.Array, labels: jax.Array, mask: jax.Array, noise: float
) -> jax.Array:
    """`[B, G, T]` labels as 0 or 1, each flipped with chance `noise`; 0 if masked."""
    wrong = jax.random.bernoulli(key, noise, labels.shape)
    return jnp.where(mask, (labels != 0) ^ wrong, 0.0)
