"""Masked float32 statistics along the last axis.

Each is one program, so that a rule's first call does not compile every operation apart.
"""

import math

import jax
import jax.numpy as jnp

EPSILON = 1e-6


def pooled(values: jax.Array) -> jax.Array:
    """Merges the last two axes, for statistics over all the turns of a group."""
    return values.reshape(*values.shape[:-2], math.prod(values.shape[-2:]))


@jax.jit
def count(mask: jax.Array) -> jax.Array:
    return mask.sum(-1, keepdims=True)


@jax.jit
def last(mask: jax.Array) -> jax.Array:
    """True only at the last True entry."""
    return mask & (mask.cumsum(-1) == count(mask))


@jax.jit
def mean(values: jax.Array, votes: jax.Array) -> jax.Array:
    """The mean, with the last axis kept; exact for ties, and 0 for no values.

    `votes` is a mask, or how much each value counts.
    """
    origin, offsets = _offsets(values, votes)
    return origin + _average(offsets, votes)


@jax.jit
def centre(values: jax.Array, votes: jax.Array) -> jax.Array:
    """Subtracts the mean; exactly 0 for padding and when all values tie."""
    offsets = _offsets(values, votes)[1]
    return jnp.where(votes > 0, offsets - _average(offsets, votes), 0.0)


@jax.jit
def safe_root(variance: jax.Array) -> jax.Array:
    """The square root, with a gradient of 0 where that would be infinite."""
    return jnp.where(
        variance == 0, 0.0, jnp.sqrt(jnp.where(variance == 0, 1.0, variance))
    )


@jax.jit
def standardise(
    values: jax.Array,
    votes: jax.Array,
    ddof: int,
    *,
    epsilon: float = EPSILON,
    added_variance: float = 0.0,
) -> jax.Array:
    """`(x - mean) / (sqrt(var + added_variance) + epsilon)`, in two passes."""
    centred = centre(values, votes)
    variance = _average(jnp.square(centred), votes, ddof) + added_variance
    return jnp.where(votes > 0, centred / (safe_root(variance) + epsilon), 0.0)


@jax.jit
def scale_by_std(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Divides by the whole array's std, unless that is about 0; does not centre."""
    std = safe_root(jnp.var(values, where=mask))
    return jnp.where(mask, values / jnp.where(std > EPSILON, std, 1), 0.0)


@jax.jit
def median(values: jax.Array, mask: jax.Array) -> jax.Array:
    """The median, with the last axis kept; 0 where nothing is selected."""
    if not values.size:
        return values.sum(-1, keepdims=True)
    middle = jnp.nanmedian(jnp.where(mask, values, jnp.nan), axis=-1, keepdims=True)
    return jnp.where(count(mask) > 0, middle, 0.0)


def _offsets(values: jax.Array, votes: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Measuring from one real value lets ties cancel without rounding residue.
    origin = jnp.max(values, -1, where=votes > 0, initial=-jnp.inf, keepdims=True)
    origin = jnp.where(count(votes) > 0, origin, 0.0)
    return origin, jnp.where(votes > 0, values - origin, 0.0)


def _average(values: jax.Array, votes: jax.Array, ddof: int = 0) -> jax.Array:
    weighted = values if votes.dtype == bool else values * votes
    return weighted.sum(-1, keepdims=True) / jnp.maximum(count(votes) - ddof, 1)
