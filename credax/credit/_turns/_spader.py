"""SPADER: pay for each newly found answer, and more for one that few siblings found."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_mask, as_values, check_number
from credax._core.shapes import names_wrong_shape
from credax.credit._masked import last, standardise
from credax.credit._returns import returns_to_go


@names_wrong_shape
def spader_rewards(
    rewards: ArrayLike,
    hits: ArrayLike,
    turn_mask: ArrayLike | None = None,
    gold_mask: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 4.0,
    decay: float = 1.0,
) -> jax.Array:
    """Pays a turn the value of the gold answers that it is its episode's first to find.

    An answer that `n` rollouts of the group found is worth `alpha + beta * exp(-decay *
    (n - 1))`. A turn's sum, less its cost, is divided by the number of gold answers.

    Args:
        rewards: Added to each episode's last turn, shape `[..., G]`. The paper
            pays the answer's F1; for a malformed one it pays -1, and its code 0.
        hits: True where a turn's observation holds a gold answer, `[..., G, T, E]`.
        turn_mask: True for real turns, shape `[..., G, T]`.
        gold_mask: True for real gold answers, shape `[..., E]`.
        costs: Of each turn, such as 0.01 a query, shape `[..., G, T]`; by default none.
        alpha: The value of any answer.
        beta: The premium for one that no sibling found.
        decay: How fast the premium falls with each sibling that did.

    Returns:
        Float32 rewards, shape `[..., G, T]`; exactly 0 for padding. Without gold
        answers only `rewards` are paid.

    Examples:
        >>> print(spader_rewards([0.5], [[[1, 0], [1, 0], [0, 0]]]))
        [[2.5 0.  0.5]]
    """
    check_number("decay", decay, 0)
    hits = as_values("hits", hits, "G, T, E") != 0
    mask = as_mask("turn_mask", turn_mask, hits.shape[:-1])
    gold = as_mask("gold_mask", gold_mask, (*hits.shape[:-3], hits.shape[-1]))
    answers = as_values("rewards", rewards, mask.shape[:-1])
    costs = 0.0 if costs is None else as_values("costs", costs, mask.shape)

    hits &= mask[..., None] & gold[..., None, None, :]
    new = hits & (hits.cumsum(-2) == 1)
    worth = alpha + beta * jnp.exp(-decay * (new.sum((-3, -2), keepdims=True) - 1))
    size = gold.sum(-1)[..., None, None]
    searching = jnp.where(
        size > 0, (jnp.where(new, worth, 0).sum(-1) - costs) / size, 0
    )
    return jnp.where(
        mask, searching + jnp.where(last(mask), answers[..., None], 0), 0.0
    )


@names_wrong_shape
def spader_advantages(
    turn_rewards: ArrayLike,
    turn_mask: ArrayLike | None = None,
    *,
    gamma: float = 0.9,
    count_ended: bool = True,
) -> jax.Array:
    """Standardises each turn's return-to-go among the rollouts, at the same turn index.

    As in the authors' code, a rollout that has ended counts as a return of 0. That
    pushes towards long episodes: a lone survivor gets about `sqrt(G - 1)`, however
    little it earns. The divisor is `sqrt(population variance + 1e-6)`.

    Args:
        turn_rewards: From `spader_rewards`, shape `[..., G, T]`.
        turn_mask: True for real turns, shape `[..., G, T]`.
        gamma: The discount per turn.
        count_ended: False compares only the rollouts that played the turn; credax's
            own.

    Returns:
        Float32 advantages, shape `[..., G, T]`; exactly 0 for padding, identical
        rollouts and a lone rollout.

    Examples:
        >>> print(spader_advantages([[0, 1], [0, 0]]).round(2))
        [[ 1.  1.]
         [-1. -1.]]

    References:
        Shi et al., "SPADER: step-wise peer advantage with diversity-aware exploration
        rewards", arXiv:2606.00593.
    """
    turn_rewards = as_values("turn_rewards", turn_rewards, "G, T")
    mask = as_mask("turn_mask", turn_mask, turn_rewards.shape)
    returns = returns_to_go(turn_rewards, mask, gamma=gamma)
    peers = mask | (count_ended & mask.any(-1, keepdims=True))  # No padding row.
    scores = standardise(returns.mT, peers.mT, 0, epsilon=0, added_variance=1e-6).mT
    return jnp.where(mask, scores, 0.0)
