"""Masked float32 statistics along the last axis."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._options import InputError

EPSILON = 1e-6


def as_values(name: str, values: ArrayLike, axes: str) -> jax.Array:
    """Float32 values that have at least the trailing `axes`, such as `"G, T"`."""
    values = jnp.asarray(values, jnp.float32)
    if values.ndim < len(axes.split(",")):
        raise InputError(f"{name} must have shape [..., {axes}], got {values.shape}")
    return values


def as_mask(name: str, mask: ArrayLike | None, shape: tuple[int, ...]) -> jax.Array:
    """A boolean mask of exactly `shape`; all True by default."""
    mask = jnp.ones(shape, bool) if mask is None else jnp.asarray(mask, bool)
    if mask.shape != shape:
        raise InputError(f"{name} must have shape {shape}, got {mask.shape}")
    return mask


def count(mask: jax.Array) -> jax.Array:
    return mask.sum(-1, keepdims=True)


def centre(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Subtracts the mean; exactly 0 for padding and when all values tie."""
    # Measuring from one real value lets ties cancel without rounding residue.
    origin = jnp.max(values, -1, where=mask, initial=-jnp.inf, keepdims=True)
    offsets = jnp.where(mask, values - origin, 0.0)
    mean = offsets.sum(-1, keepdims=True) / jnp.maximum(count(mask), 1)
    return jnp.where(mask, offsets - mean, 0.0)


def standardise(values: jax.Array, mask: jax.Array, ddof: int) -> jax.Array:
    """`(x - mean) / (std + 1e-6)`, with a two-pass variance."""
    centred = centre(values, mask)
    squares = jnp.square(centred).sum(-1, keepdims=True)
    std = jnp.sqrt(squares / jnp.maximum(count(mask) - ddof, 1))
    return jnp.where(mask, centred / (std + EPSILON), 0.0)


def median(values: jax.Array, mask: jax.Array) -> jax.Array:
    """The median, with the last axis kept; 0 where nothing is selected."""
    middle = jnp.nanmedian(jnp.where(mask, values, jnp.nan), axis=-1, keepdims=True)
    return jnp.where(count(mask) > 0, middle, 0.0)
