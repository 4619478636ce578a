"""One advantage per agent, from what the team would have earned otherwise."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_ids, as_mask, as_values
from credax._core.shapes import names_wrong_shape


@names_wrong_shape
def coma_advantages(
    q_values: ArrayLike,
    probs: ArrayLike,
    actions: ArrayLike,
    agent_mask: ArrayLike | None = None,
    legal: ArrayLike | None = None,
) -> jax.Array:
    """`A[a] = Q(u) - sum_v pi_a(v) Q(u with agent a playing v)`, the others held fixed.

    Args:
        q_values: The team's value if each of `N` agents alone changed to each of its
            `U` actions, shape `[..., N, U]`.
        probs: Each agent's policy, shape `[..., N, U]`. It is renormalised over the
            legal actions.
        actions: The index of the action that each agent took, shape `[..., N]`.
        agent_mask: True for real agents, shape `[..., N]`.
        legal: True for the actions that were open, shape `[..., N, U]`.

    Returns:
        Float32 advantages without gradient, shape `[..., N]`; exactly 0 for padding and
        for an agent whose legal actions tie. An action outside `0 ... U - 1` gives NaN.

    Examples:
        >>> coma_advantages([[4, 0], [4, 4]], [[0.25, 0.75], [0.5, 0.5]], [0, 1])
        Array([3., 0.], dtype=float32)

    References:
        Foerster et al., "Counterfactual multi-agent policy gradients",
        arXiv:1705.08926.
    """
    q_values = as_values("q_values", q_values, "N, U")
    probs = as_values("probs", probs, q_values.shape)
    actions = as_ids("actions", actions, q_values.shape[:-1])
    mask = as_mask("agent_mask", agent_mask, actions.shape)
    options = as_mask("legal", legal, q_values.shape) & (probs != 0)

    taken = jnp.take_along_axis(q_values, actions[..., None], -1)
    taken = jnp.where(actions[..., None] < 0, jnp.nan, taken)
    total = probs.sum(-1, where=options)
    lead = (probs * (taken - q_values)).sum(-1, where=options)
    return jax.lax.stop_gradient(jnp.where(mask & (total != 0), lead / total, 0.0))


@names_wrong_shape
def difference_rewards(
    rewards: ArrayLike, counterfactuals: ArrayLike, agent_mask: ArrayLike | None = None
) -> jax.Array:
    """`D[a] = R - R(with agent a absent, or playing a default action)`.

    The differences need not sum to `R`, and two agents who can stand in for each other
    both get 0; `credax.shapley` splits their value instead.

    Args:
        rewards: The team's reward, shape `[...]`.
        counterfactuals: Its reward without each agent, shape `[..., N]`.
        agent_mask: True for real agents, shape `[..., N]`.

    Returns:
        Float32 differences, shape `[..., N]`; exactly 0 for padding and for no change.

    Examples:
        >>> difference_rewards(1.0, [1.0, 0.25])
        Array([0.  , 0.75], dtype=float32)
    """
    counterfactuals = as_values("counterfactuals", counterfactuals, "N")
    rewards = as_values("rewards", rewards, counterfactuals.shape[:-1])
    mask = as_mask("agent_mask", agent_mask, counterfactuals.shape)
    return jnp.where(mask, rewards[..., None] - counterfactuals, 0.0)
