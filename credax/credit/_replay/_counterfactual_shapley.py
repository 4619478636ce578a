"""Shapley values of one episode's actions, from replays with some of them redrawn."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_key, as_mask, as_size, as_values
from credax._core.shapes import names_wrong_shape


def counterfactual_coalitions(
    key: jax.Array, turn_mask: ArrayLike, samples: int = 1
) -> jax.Array:
    """Draws which turns to redraw: a number `k`, and then any `k` of the real turns.

    For `n` turns, the chance of `k` goes with the square root of `(1 / k + 1 / (n - k))
    / n`, and that of `n` with `1 / n`.

    Args:
        key: The source of randomness.
        turn_mask: True for real turns, shape `[..., T]`.
        samples: `M`, for each episode.

    Returns:
        Masks for `Probes.replay`, shape `[..., M, T]`. **True means redrawn**, where in
        credax's games it means kept.

    Examples:
        >>> print(counterfactual_coalitions(jax.random.key(0), [True, False]))
        [[ True False]]
    """
    mask = (as_values("turn_mask", turn_mask, "T") != 0)[..., None, :]
    shape = (*mask.shape[:-2], as_size("samples", samples), mask.shape[-1])
    size_key, order_key = jax.random.split(as_key(key))
    chances = _size_chances(mask.sum(-1, keepdims=True), shape[-1])
    sizes = jax.random.categorical(size_key, jnp.log(chances), shape=shape[:-1])
    luck = jnp.where(mask, jax.random.uniform(order_key, shape), 2)
    return mask & (luck.argsort(-1).argsort(-1) < sizes[..., None])


@names_wrong_shape
def counterfactual_shapley(
    redrawn: ArrayLike,
    losses: ArrayLike,
    turn_mask: ArrayLike | None = None,
    complement_losses: ArrayLike | None = None,
) -> jax.Array:
    """An unbiased estimate of each action's Shapley value, from even one replay.

    A coalition's value is the return that is lost when its actions are redrawn. The
    paper uses the values as turn rewards. It claims that their policy gradient is
    unbiased, which does not hold: for the AND of two fair bits it is `[0.125, 0.094]`
    and not `[0.125, 0.125]`.

    Args:
        redrawn: From `counterfactual_coalitions`, shape `[..., M, T]`.
        losses: The episode's return less each replay's, shape `[..., M]`.
        turn_mask: True for real turns, shape `[..., T]`.
        complement_losses: The same for replays that redraw exactly the other turns, if
            they were played. The paper pairs its samples so; the weights are credax's.

    Returns:
        Float32 values, shape `[..., T]`; exactly 0 for padding. Only on average do they
        sum to the loss from redrawing everything, and give an idle action 0.

    Examples:
        >>> print(counterfactual_shapley([[1, 0, 0]], [1]).round(2))
        [ 2.47 -1.24 -1.24]

    References:
        Li, Lee and Bareinboim, "Counterfactual Shapley credit assignment",
        arXiv:2607.16999.
    """
    redrawn = as_values("redrawn", redrawn, "M, T") != 0
    *batch, _, width = redrawn.shape
    mask = as_mask("turn_mask", turn_mask, (*batch, width))[..., None, :]
    turns = mask.sum(-1, keepdims=True)
    chances = _size_chances(turns, width)

    def terms(name: str, values: ArrayLike, members: jax.Array) -> list[jax.Array]:
        """Weighted losses and chances, times `C(n, k)`, which a pair shares."""
        size = members.sum(-1, keepdims=True)
        weight = jnp.where(members, 1 / size, -1 / (turns - size))
        loss = as_values(name, values, redrawn.shape[:-1])[..., None]
        return [
            jnp.where(size > 0, weight * loss, 0),
            jnp.take_along_axis(chances, size, -1),
        ]

    total, chance = terms("losses", losses, redrawn & mask)
    if complement_losses is not None:
        other = terms("complement_losses", complement_losses, ~redrawn & mask)
        total, chance = total + other[0], chance + other[1]
    return jnp.where(mask, total / chance, 0.0).mean(-2)


def _size_chances(turns: jax.Array, width: int) -> jax.Array:
    """Returns the chance of redrawing 0 to `width` turns, `[..., width + 1]`."""
    size = jnp.arange(width + 1)
    spread = jnp.where(
        size < turns, (1 / size + 1 / (turns - size)) / turns, 1 / turns**2
    )
    weights = jnp.where((size > 0) & (size <= turns), jnp.sqrt(spread), 0)
    return weights / weights.sum(-1, keepdims=True)
