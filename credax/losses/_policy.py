"""The clipped surrogate, the KL estimators, and sums of them over tokens."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_array, as_mask, as_values, check_number
from credax._core.checks import check_choice
from credax._core.shapes import names_wrong_shape
from credax.credit import mean

KL_ESTIMATORS = ("k1", "k2", "k3")
RATIOS = ("token", "sequence", "trace")
_MAX_LOG_RATIO = 20.0
_MAX_K3 = 10.0
AGGREGATIONS = ("token_mean", "sequence_mean", "sequence_sum", "constant")


@names_wrong_shape
def clipped_surrogate(
    log_prob: ArrayLike,
    old_log_prob: ArrayLike,
    advantages: ArrayLike,
    action_mask: ArrayLike | None = None,
    *,
    clip_low: float = 0.2,
    clip_high: float = 0.2,
    dual_clip: float | None = None,
    ratio: str = "token",
) -> jax.Array:
    """PPO's loss per token: `max(-A r, -A clip(r, 1 - clip_low, 1 + clip_high))`.

    `r = exp(log_prob - old_log_prob)`, with the exponent clamped to 20 either way.
    Gradients flow through `log_prob` alone.

    With `ratio="sequence"` the exponent is its mean over the sequence's action tokens,
    so a sequence is clipped whole. Each token keeps its own gradient (GSPO-token), so
    advantages may differ by turn. With one advantage per sequence and `sequence_mean`
    aggregation, loss and gradient are GSPO's. Its clips are tiny: 3e-4 and 4e-4.
    With `ratio="trace"` the exponent is the sum, and `sequence_sum` gives the gradient
    of one clipped term for each sequence, as in SHARP.

    Args:
        log_prob: Of the sampled tokens under the current policy, shape `[..., L]`.
        old_log_prob: Under the policy that sampled them, shape `[..., L]`.
        advantages: Shape `[..., L]`.
        action_mask: True for the tokens that the policy wrote, shape `[..., L]`.
        clip_low: How far below 1 the ratio may fall.
        clip_high: How far above 1 it may rise; DAPO uses 0.28.
        dual_clip: If given, above 1: caps the loss at `-dual_clip * A` where `A < 0`.
        ratio: `token`, `sequence` for GSPO, or `trace`.

    Returns:
        Float32 losses, shape `[..., L]`. Masked tokens have loss and gradient exactly
        0, even if they hold NaN.

    Examples:
        >>> clipped_surrogate(jnp.log(jnp.array([2.0, 2.0])), [0.0, 0.0], [1.0, -1.0])
        Array([-1.2,  2. ], dtype=float32)

    References:
        Schulman et al., "Proximal policy optimization", arXiv:1707.06347.
        Zheng et al., "Group sequence policy optimization", arXiv:2507.18071.
    """
    check_number("clip_low", clip_low, 0, 1)
    check_number("clip_high", clip_high, 0)
    check_choice("ratio", ratio, RATIOS)
    new, old, advantage = _select(
        action_mask, log_prob, old_log_prob=old_log_prob, advantages=advantages
    )
    r = jnp.exp(
        log_ratio(new, old, as_mask("action_mask", action_mask, new.shape), ratio)
    )
    loss = jnp.maximum(
        -advantage * r, -advantage * jnp.clip(r, 1 - clip_low, 1 + clip_high)
    )
    if dual_clip is not None:
        check_number("dual_clip", dual_clip, 1, strict=True)
        loss = jnp.where(advantage < 0, jnp.minimum(loss, -dual_clip * advantage), loss)
    return loss.astype(jnp.float32)


@names_wrong_shape
def kl_penalty(
    log_prob: ArrayLike,
    reference_log_prob: ArrayLike,
    action_mask: ArrayLike | None = None,
    *,
    estimator: str = "k3",
    old_log_prob: ArrayLike | None = None,
) -> jax.Array:
    """Estimates the KL to a reference policy from each sampled token.

    With `d = log_prob - reference_log_prob`, clamped to 20 either way:

    | `estimator` | Value             | Mean         | Mean gradient                |
    |-------------|-------------------|--------------|------------------------------|
    | `k1`        | `d`               | KL(pi, ref)  | 0: use it as a reward term   |
    | `k2`        | `d**2 / 2`        | biased       | that of KL(pi, ref)          |
    | `k3`        | `exp(-d) + d - 1` | KL(pi, ref)  | that of KL(ref, pi)          |

    `k3` is capped at 10, as in verl.

    Args:
        log_prob: Of the sampled tokens under the current policy, shape `[..., L]`.
        reference_log_prob: Under the reference policy, shape `[..., L]`.
        action_mask: True for the tokens that the policy wrote, shape `[..., L]`.
        estimator: `k1`, `k2` or `k3`.
        old_log_prob: If given, multiplies by `exp(log_prob - old_log_prob)`, which
            gives `k1` and `k3` the gradient of KL(pi, ref).

    Returns:
        Float32 estimates, shape `[..., L]`. Masked tokens have value and gradient
        exactly 0, even if they hold NaN.

    Examples:
        >>> kl_penalty([-1.0, -3.0], [-1.0, -1.0], estimator="k2")
        Array([0., 2.], dtype=float32)
    """
    check_choice("KL estimator", estimator, KL_ESTIMATORS)
    new, reference = _select(
        action_mask, log_prob, reference_log_prob=reference_log_prob
    )
    d = _clamped(new, reference)
    estimate = {
        "k1": d,
        "k2": d**2 / 2,
        "k3": jnp.minimum(jnp.expm1(-d) + d, _MAX_K3),
    }[estimator]
    if old_log_prob is None:
        return estimate
    _, old = _select(action_mask, log_prob, old_log_prob=old_log_prob)
    return estimate * jnp.exp(_clamped(new, old))


def log_ratio(new: jax.Array, old: jax.Array, mask: jax.Array, ratio: str) -> jax.Array:
    """The log of the ratio that is clipped, for each token."""
    own = _clamped(new, old)
    if ratio == "token":
        return own
    fixed = jax.lax.stop_gradient
    whole = mean(own, mask)
    if ratio == "trace":
        whole = _clamped(own.sum(-1, where=mask, keepdims=True), jnp.zeros(()))
    return fixed(whole) + (own - fixed(own))


def _clamped(new: jax.Array, old: jax.Array) -> jax.Array:
    return jnp.clip(new - old, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)


def _select(
    action_mask: ArrayLike | None, log_prob: ArrayLike, **constants: ArrayLike
) -> list[jax.Array]:
    """Zeroes masked entries before any `exp`, and stops the constants' gradients."""
    arrays = [as_array("log_prob", log_prob, jnp.float32)]
    shape = arrays[0].shape
    for name, constant in constants.items():
        arrays.append(jax.lax.stop_gradient(as_values(name, constant, shape)))
    mask = as_mask("action_mask", action_mask, shape)
    return [jnp.where(mask, array, 0.0) for array in arrays]


def aggregation_weights(
    action_mask: ArrayLike, *, mode: str = "token_mean", max_length: int | None = None
) -> jax.Array:
    """Returns the weights `w` for which the batch's loss is `(w * token_loss).sum()`.

    Compute them once for the whole batch. The losses of its micro-batches then add up
    to the same total, however it is cut. With `S_i` the summed loss of sequence `i`,
    `N_i` its number of action tokens and `n` the number of sequences that have any:

    | `mode`          | Loss                          | verl's name           |
    |-----------------|-------------------------------|-----------------------|
    | `token_mean`    | `sum S_i / sum N_i`           | `token-mean`          |
    | `sequence_mean` | `sum (S_i / N_i) / n`         | `seq-mean-token-mean` |
    | `sequence_sum`  | `sum S_i / n`                 | `seq-mean-token-sum`  |
    | `constant`      | `sum S_i / (rows max_length)` | TRL's `dr_grpo`       |

    Args:
        action_mask: True for the tokens that the policy wrote, shape `[..., L]`.
        mode: One of the four above.
        max_length: The constant of Dr. GRPO's denominator; `L` by default.

    Returns:
        Float32 weights, shape `[..., L]`; exactly 0 where masked, so that an
        all-masked batch has loss 0.

    Examples:
        >>> aggregation_weights([[1, 1], [1, 0]], mode="sequence_mean")
        Array([[0.25, 0.25],
               [0.5 , 0.  ]], dtype=float32)
    """
    check_choice("aggregation", mode, AGGREGATIONS)
    mask = as_values("action_mask", action_mask, "L") != 0
    max_length = mask.shape[-1] if max_length is None else max_length
    check_number("max_length", max_length, 1)
    lengths = mask.sum(-1, keepdims=True, dtype=jnp.float32)
    sequences = (lengths > 0).sum(dtype=jnp.float32)
    denominator = {
        "token_mean": lengths.sum(),
        "sequence_mean": sequences * lengths,
        "sequence_sum": sequences,
        "constant": jnp.float32(lengths.size * max_length),
    }[mode]
    return jnp.where(mask, 1 / jnp.maximum(denominator, 1), 0.0)
