"""GiGPO: an episode's advantage, plus a turn's among those from the same state."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_labels, as_mask, as_values
from credax._core.shapes import names_wrong_shape
from credax.credit._masked import EPSILON, centre, count, pooled, safe_root, standardise
from credax.credit._returns import returns_to_go


@names_wrong_shape
def gigpo_advantages(
    turn_rewards: ArrayLike,
    state_ids: ArrayLike,
    turn_mask: ArrayLike | None = None,
    *,
    gamma: float = 0.95,
    weight: float = 1.0,
    divide_by_std: bool = False,
    count_turns: bool = False,
    penalties: ArrayLike | None = None,
) -> jax.Array:
    """Compares each turn with all the turns of its group that began in the same state.

    `A[i, t] = norm(R[i]) + weight * norm(G[i, t])`. The first `norm` runs over the
    group's summed rewards. The second runs over the discounted returns-to-go of turns
    with the same state id, at any index, an episode's own repeat visits included.

    Args:
        turn_rewards: What each turn earned, the outcome included, shape `[..., G, T]`.
        state_ids: Integers or strings, equal where turns began in the same state, shape
            `[..., G, T]`. `credax.number_states` can also merge similar texts, and
            `credax.hash_states` makes them from token ids.
        turn_mask: True for real turns, shape `[..., G, T]`.
        gamma: The discount per turn, from 0 to 1.
        weight: The paper's omega.
        divide_by_std: False only subtracts the mean (the authors' `mean_norm`). True
            also divides by Bessel's std + 1e-6 (`mean_std_norm`).
        count_turns: True counts an episode once per turn in the first `norm`, as the
            authors' code does by default. That gives long episodes more votes.
        penalties: Taken from that turn's `R` and `G` after discounting, such as 0.1 for
            an invalid action; shape `[..., G, T]`.

    Returns:
        Float32 advantages, shape `[..., G, T]`; exactly 0 for padding. A term is
        exactly 0 for ties, and for a state or an episode that is alone.

    Examples:
        >>> print(gigpo_advantages([[0, 1], [0, 0]], [[5, 6], [5, 7]], gamma=0.5))
        [[ 0.75  0.5 ]
         [-0.75 -0.5 ]]

    References:
        Feng et al., "Group-in-group policy optimization", arXiv:2505.10978.
    """
    turn_rewards = as_values("turn_rewards", turn_rewards, "G, T")
    shape = turn_rewards.shape
    states = pooled(as_labels("state_ids", state_ids, shape))
    mask = as_mask("turn_mask", turn_mask, shape)
    charged = jnp.zeros(shape) if penalties is None else penalties
    charged = as_values("penalties", charged, shape)

    def norm(values: jax.Array, votes: jax.Array) -> jax.Array:
        return standardise(values, votes, 1) if divide_by_std else centre(values, votes)

    totals = pooled(turn_rewards.sum(-1, where=mask, keepdims=True) - charged)
    votes = mask if count_turns else mask / jnp.maximum(count(mask), 1)
    by_episode = norm(totals, pooled(votes))

    returns = pooled(returns_to_go(turn_rewards, mask, gamma=gamma) - charged)
    compare = functools.partial(_among_peers, divide_by_std=divide_by_std)
    by_state = jnp.vectorize(compare, signature="(n),(n),(n)->(n)")(
        returns, states, pooled(mask)
    )
    total = (by_episode + weight * by_state).astype(jnp.float32)
    return jnp.where(mask, total.reshape(shape), 0.0)


@jax.jit(static_argnames="divide_by_std")
def _among_peers(
    returns: jax.Array, states: jax.Array, mask: jax.Array, divide_by_std: bool
) -> jax.Array:
    """Centres each of a group's turns among those of its state, in linear memory."""
    if not (size := len(returns)):
        return returns
    slot = jnp.searchsorted(jnp.sort(states), states)

    def total(values: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(jnp.where(mask, values, 0.0), slot, size)[slot]

    # Measuring from one real value lets ties cancel without rounding residue.
    highest = jax.ops.segment_max(jnp.where(mask, returns, -jnp.inf), slot, size)
    offsets = jnp.where(mask, returns - jax.lax.stop_gradient(highest)[slot], 0.0)
    peers = total(jnp.ones(size))
    centred = offsets - total(offsets) / jnp.maximum(peers, 1)
    if not divide_by_std:
        return centred
    return centred / (
        safe_root(total(centred**2) / jnp.maximum(peers - 1, 1)) + EPSILON
    )
