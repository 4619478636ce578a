"""The losses that the learner descends. Each returns sums, which micro-batches add."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from credax.credit import pooled
from credax.losses import aggregation_weights, clipped_surrogate, kl_penalty, log_ratio
from credax.rollout import ActionScores
from credax.tasks import Spec
from credax.training._config import LossConfig
from credax.training._update._batches import Batch
from credax.trajectory import Trajectory

Metrics = dict[str, jax.Array]
Objective = Callable[[Any, Batch], tuple[jax.Array, Metrics]]


def action_limit(spec: Spec) -> int:
    """The most tokens that the policy can write in one episode."""
    return min(spec.max_turns * spec.max_action_tokens, spec.max_tokens)


def token_weights(
    trajectory: Trajectory, spec: Spec, mode: str = "token_mean", parts: int = 1
) -> jax.Array:
    """Aggregation weights `[B, G, C, L]`, within each of the equal `parts` of `B`.

    An episode's contexts are one sequence.
    """
    mask, limit = trajectory.action_mask, action_limit(spec)
    weights = [
        aggregation_weights(part, mode=mode, max_length=limit)
        for part in jnp.split(pooled(mask), parts)
    ]
    return jnp.concatenate(weights).reshape(mask.shape)


def imitation_loss(scores: ActionScores, batch: Batch) -> tuple[jax.Array, Metrics]:
    return -(batch.per_token["weights"] * scores.log_prob).sum(), {}


def mean_loss(losses: jax.Array, batch: Batch) -> tuple[jax.Array, Metrics]:
    """Averages a method's own `[n]` losses over all episodes that it collected."""
    return losses @ batch.per_token["share"][:, 0, 0], {}


def contributing(config: LossConfig, batch: Batch) -> jax.Array:
    """The action tokens on which `policy_loss` depends."""
    given, acted = batch.per_token, batch.episodes.action_mask
    counts = acted & (given["weights"] != 0)
    if not (config.kl_weight or config.entropy_weight):
        counts &= given["advantages"] != 0
    if config.ratio == "token":
        return counts
    return acted & counts.any((-2, -1), keepdims=True)


def policy_loss(
    config: LossConfig, scores: ActionScores, batch: Batch
) -> tuple[jax.Array, Metrics]:
    """The clipped surrogate, plus the KL term, less the entropy bonus.

    The ratio uses the batch's `old` log-probabilities. Without those the step is
    on-policy, and the ratio is exactly 1 however the sampler rounded.
    """
    fields = (
        scores,
        batch.per_token,
        batch.episodes.action_mask,
        batch.episodes.log_prob,
    )
    # An episode's contexts are one sequence, but each is a trace of its own.
    scores, given, mask, sampled = (
        fields if config.ratio == "trace" else jax.tree.map(pooled, fields)
    )
    old = jax.lax.stop_gradient(scores.log_prob)
    if "old" in given:
        old = jnp.where(given.get("needed", mask), given["old"], old)
    loss = clipped_surrogate(
        scores.log_prob,
        old,
        given["advantages"],
        mask,
        clip_low=config.clip_low,
        clip_high=config.clip_high,
        dual_clip=config.dual_clip,
        ratio=config.ratio,
    )
    loss -= config.entropy_weight * scores.entropy
    ratio = jnp.exp(log_ratio(scores.log_prob, old, mask, config.ratio))
    watched = {
        "entropy": scores.entropy,
        "log_prob_gap": jnp.abs(scores.log_prob - sampled),
        "clip_fraction": (ratio < 1 - config.clip_low) | (ratio > 1 + config.clip_high),
    }
    if "reference" in given:
        watched["kl"] = kl_penalty(
            scores.log_prob,
            given["reference"],
            mask,
            estimator=config.kl_estimator,
            old_log_prob=old if config.kl_times_ratio else None,
        )
        loss += config.kl_weight * watched["kl"]

    def total(values: jax.Array, weights: jax.Array) -> jax.Array:
        return (jnp.where(mask, weights, 0.0) * jnp.where(mask, values, 0.0)).sum()

    metrics = {name: total(values, given["mean"]) for name, values in watched.items()}
    return total(loss, given["weights"]), metrics
