"""ProVer: a bonus for a proposed run of turns, once rollouts confirm its value."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_ids, as_mask, as_values, check_number
from credax._core.shapes import names_wrong_shape
from credax.credit._masked import centre


@names_wrong_shape
def prover_source(rewards: ArrayLike, turn_mask: ArrayLike) -> jax.Array:
    """The success with the fewest turns, in groups where under half succeeded.

    Args:
        rewards: Episode outcomes, shape `[..., G]`. Any above 0 is a success.
        turn_mask: True for real turns, shape `[..., G, T]`.

    Returns:
        Its index, the lowest on ties, shape `[...]`; -1 for any other group.

    Examples:
        >>> print(prover_source([0, 1, 0], [[1, 0], [1, 1], [1, 1]]))
        1
    """
    mask = as_values("turn_mask", turn_mask, "G, T") != 0
    played = mask.any(-1)
    won = played & (as_values("rewards", rewards, played.shape) > 0)
    eligible = won.any(-1) & (2 * won.sum(-1) < played.sum(-1))
    return jnp.where(eligible, jnp.where(won, mask.sum(-1), jnp.inf).argmin(-1), -1)


@names_wrong_shape
def prover_advantages(
    rewards: ArrayLike,
    turn_mask: ArrayLike,
    segment: ArrayLike,
    before: ArrayLike,
    after: ArrayLike,
    *,
    weight: float = 1.0,
    max_turns: int = 4,
) -> jax.Array:
    """`R - mean R`, plus `weight * max(mean after - mean before, 0)` on one segment.

    The segment lies in the episode that `prover_source` picks. The difference is
    unbiased, but its clipping is not: a useless segment earns a bonus on average. This
    follows reports of the paper.

    Args:
        rewards: Episode outcomes, shape `[..., G]`.
        turn_mask: True for real turns, which come first, shape `[..., G, T]`.
        segment: Its first and last turn, shape `[..., 2]`. One that is negative, too
            long, or holds the episode's last turn earns nothing.
        before: The outcomes of continuations from just before it, shape `[..., K]`.
        after: Those from just after it, shape `[..., K]`. Where nothing is earned,
            these and `before` may be NaN.
        weight: Of the bonus.
        max_turns: The longest segment.

    Returns:
        Float32 advantages, shape `[..., G, T]`; exactly 0 for padding, a tied group and
        a lone rollout.

    Examples:
        >>> mask = [[1, 1, 1]] * 4
        >>> print(prover_advantages([1, 0, 0, 0], mask, [1, 1], [0, 1], [1, 1])[0])
        [0.75 1.25 0.75]

    References:
        Jung et al., "Targeting pivotal decisions for credit assignment in agentic
        reinforcement learning", arXiv:2609.36178.
    """
    check_number("weight", weight, 0)
    source = prover_source(rewards, turn_mask)
    shape = as_values("turn_mask", turn_mask, "G, T").shape
    mask, rewards = (
        as_mask("turn_mask", turn_mask, shape),
        as_values("rewards", rewards, "G"),
    )
    segment = as_ids("segment", segment, (*source.shape, 2))
    count = as_values("before", before, "K").shape[-1]
    before = as_values("before", before, (*source.shape, count))
    gain = (as_values("after", after, before.shape) - before).mean(-1)

    first, last = segment[..., :1, None], segment[..., 1:, None]
    turns = jnp.arange(shape[-1])
    chosen = (jnp.arange(shape[-2]) == source[..., None])[..., None]
    chosen &= (first >= 0) & (last - first < max_turns)
    chosen &= (
        (last < mask.sum(-1, keepdims=True) - 1) & (first <= turns) & (turns <= last)
    )
    bonus = jnp.where(chosen, weight * jnp.maximum(gain, 0)[..., None, None], 0.0)
    return jnp.where(mask, centre(rewards, mask.any(-1))[..., None] + bonus, 0.0)
