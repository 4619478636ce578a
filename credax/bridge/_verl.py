"""A credax rule in the shape of one of verl's advantage estimators."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from credax._core.checks import InputError
from credax.bridge._layout import Layout
from credax.bridge._verl_checks import check_batch
from credax.credit import dr_grpo_advantages, grpo_advantages, rloo_advantages

_EPISODE_RULES = (dr_grpo_advantages, grpo_advantages, rloo_advantages)


def verl_estimator(
    rule: Callable[[jax.Array, jax.Array], Any], *, max_turns: int | None = None
) -> Callable[..., tuple[Any, Any]]:
    """Wraps a turn-level rule for verl's `register_adv_est`.

    verl tells an estimator nothing of its padding. So, as in its own GRPO, a reward
    counts wherever it lies: it goes to the latest turn that had started. Token
    rejection, and rollouts of several rows, are refused.

    Args:
        rule: Maps turn rewards and the turn mask, `[B, G, T]` each, to advantages of
            shape `[B, G, T]` or `[B, G]`. Bind its options with `functools.partial`;
            none is taken from verl's config, not even `algorithm.gamma`.
        max_turns: As for `Layout`.

    Returns:
        A function of `token_level_rewards`, `response_mask` and `index`. It returns the
        token advantages twice, since verl wants advantages and returns.

    Examples:
        >>> from credax import turn_rloo_advantages
        >>> estimator = verl_estimator(turn_rloo_advantages)
        >>> rewards, mask = [[1, 0, 2], [1, 0, 0]], [[1, 0, 1], [1, 1, 0]]
        >>> estimator(rewards, mask, index=["q", "q"])[0].tolist()
        [[2.0, 0.0, 1.0], [-2.0, -2.0, 0.0]]
    """
    if getattr(rule, "func", rule) in _EPISODE_RULES:
        raise InputError(
            "this rule takes returns, not turn rewards; wrap it as "
            "lambda rewards, mask: rule(rewards.sum(-1), mask.any(-1))"
        )

    def estimator(
        token_level_rewards: Any,
        response_mask: Any,
        index: Any = None,
        config: Any = None,
        **unused: Any,
    ) -> tuple[Any, Any]:
        if index is None:
            raise InputError("the batch has no uid, so its groups are unknown")
        check_batch(config)
        everywhere = np.ones(np.shape(response_mask), bool)
        layout = Layout(response_mask, index, everywhere, max_turns=max_turns)
        rewards = layout.turn_rewards(token_level_rewards)
        advantages = layout.to_tokens(rule(rewards, layout.turn_mask))
        return advantages, advantages

    return estimator
