"""Losses that learn from outcomes or preferences, and not from advantages."""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from credax._core.arrays import as_array, as_mask, as_values, check_number
from credax._core.checks import check_choice
from credax._core.shapes import names_wrong_shape

POOLINGS = ("softmax", "mean", "max", "copied")
_CLAMP = 1e-6


@names_wrong_shape
def lca_pool(
    error_probs: ArrayLike, turn_mask: ArrayLike | None = None, *, alpha: float = 5.0
) -> jax.Array:
    """The chance that a chain is wrong: its steps' chances, weighted by their softmax.

    Args:
        error_probs: That the chain has gone wrong by each step, shape `[..., T]`.
        turn_mask: True for real steps, shape `[..., T]`.
        alpha: Multiplies the chances inside the softmax. 0 gives their mean, and a
            large one their maximum. No weight exceeds another by more than
            `exp(alpha)`, so long chains need more. The default is a placeholder.

    Returns:
        Float32 chances, shape `[...]`; 0 for a chain without steps.

    Examples:
        >>> print(lca_pool([0.1, 0.2, 0.9, 0.6]).round(2))
        0.82
    """
    check_number("alpha", alpha, 0)
    probs = as_values("error_probs", error_probs, "T")
    mask = as_mask("turn_mask", turn_mask, probs.shape)
    probs = jnp.where(mask, probs, 0)
    return (jax.nn.softmax(jnp.where(mask, alpha * probs, -1e30)) * probs).sum(-1)


@names_wrong_shape
def lca_loss(
    error_logits: ArrayLike,
    correct: ArrayLike,
    turn_mask: ArrayLike | None = None,
    *,
    alpha: float = 5.0,
    pooling: str = "softmax",
) -> jax.Array:
    """Each chain's cross-entropy between its pooled step scores and its outcome.

    The formula is our reconstruction: only the paper's abstract was available.

    Args:
        error_logits: A causal model's output at the end of each step, `[..., T]`.
        correct: Whether each chain's final answer is right, shape `[...]`.
        turn_mask: True for real steps, shape `[..., T]`.
        alpha: See `lca_pool`.
        pooling: `softmax` is LCA. The controls are `mean`, `max`, and `copied`, which
            trains every step on the outcome and averages the losses.

    Returns:
        Float32 losses, shape `[...]`. Padding, and a chain without steps, have loss and
        gradient exactly 0.

    Examples:
        >>> print(lca_loss([0.0, 0.0], True).round(3))
        0.693

    References:
        Jia, Fang, Ding et al., "The weakest link tells it all", arXiv:2606.27739.
    """
    check_choice("pooling", pooling, POOLINGS)
    logits = as_values("error_logits", error_logits, "T")
    mask = as_mask("turn_mask", turn_mask, logits.shape)
    correct = as_mask("correct", correct, logits.shape[:-1])
    if pooling == "copied":
        return step_loss(logits, ~correct[..., None], mask)
    probs = jnp.where(mask, jax.nn.sigmoid(jnp.where(mask, logits, 0)), 0)
    if pooling == "max":
        wrong = probs.max(-1)
    else:
        wrong = lca_pool(probs, mask, alpha=alpha if pooling == "softmax" else 0)
    wrong = jnp.clip(wrong, _CLAMP, 1 - _CLAMP)
    return jnp.where(mask.any(-1), -jnp.log(jnp.where(correct, 1 - wrong, wrong)), 0)


@names_wrong_shape
def lca_first_error(
    error_probs: ArrayLike,
    turn_mask: ArrayLike | None = None,
    *,
    threshold: float = 0.5,
) -> jax.Array:
    """The first step whose chance of an error is above `threshold`, or -1 for none.

    Args:
        error_probs: Shape `[..., T]`.
        turn_mask: True for real steps, shape `[..., T]`.
        threshold: From 0 to 1.

    Returns:
        Int32 indices, shape `[...]`, as ProcessBench's labels are.

    Examples:
        >>> print(lca_first_error([[0.1, 0.9, 0.6], [0.1, 0.2, 0.3]]))
        [ 1 -1]
    """
    check_number("threshold", threshold, 0, 1)
    probs = as_values("error_probs", error_probs, "T")
    flagged = as_mask("turn_mask", turn_mask, probs.shape) & (probs > threshold)
    return jnp.where(flagged.any(-1), flagged.argmax(-1), -1)


def step_loss(logits: jax.Array, wrong: jax.Array, mask: jax.Array) -> jax.Array:
    """The mean cross-entropy of each chain's steps, against labels for them."""
    losses = optax.sigmoid_binary_cross_entropy(jnp.where(mask, logits, 0), wrong)
    return losses.sum(-1, where=mask) / jnp.maximum(mask.sum(-1), 1)


@names_wrong_shape
def dpo_loss(
    chosen_log_ratio: ArrayLike,
    rejected_log_ratio: ArrayLike,
    pair_mask: ArrayLike | None = None,
    *,
    beta: float = 0.1,
) -> jax.Array:
    """DPO's loss for each pair: `-log sigmoid(beta * (chosen - rejected))`.

    Args:
        chosen_log_ratio: The better response's summed log-probability under the policy,
            less that under the reference, shape `[...]`.
        rejected_log_ratio: The same for the worse one, shape `[...]`.
        pair_mask: True for real pairs, shape `[...]`.
        beta: Above 0.

    Returns:
        Float32 losses, shape `[...]`. Masked pairs have loss and gradient exactly 0,
        even if they hold NaN.

    Examples:
        >>> print(dpo_loss(0.0, 0.0).round(3))
        0.693

    References:
        Rafailov et al., "Direct preference optimization", arXiv:2305.18290.
    """
    check_number("beta", beta, 0, strict=True)
    chosen = as_array("chosen_log_ratio", chosen_log_ratio, "float32")
    rejected = as_values("rejected_log_ratio", rejected_log_ratio, chosen.shape)
    mask = as_mask("pair_mask", pair_mask, chosen.shape)
    margin = jnp.where(mask, chosen - rejected, 0)
    return jnp.where(mask, -jax.nn.log_sigmoid(beta * margin), 0)
