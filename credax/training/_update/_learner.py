"""The gradient of a loss on a batch, shared by the warm start and the trainer."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from credax._core.devices import replicated, split_weights
from credax.models import Backbone, Params
from credax.rollout import Policy, policy_of
from credax.tasks import Task
from credax.training._update._batches import Batch
from credax.training._update._objectives import Metrics, Objective, action_limit
from credax.training._update._packed import Packed
from credax.trajectory import Trajectory

_TOKENS_AT_ONCE = 2048

Found = tuple[Params, Metrics]


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """Differentiates an objective of what it reads: by default, `ActionScores`.

    It reads padded rows, `micro_batch_size` a device or else all at once, and can be
    traced. Both methods also return the number of tokens that the model ran.
    """

    task: Task
    objective: Objective
    micro_batch_size: int = 0
    temperature: float = 1.0
    read: Callable[[Policy, Trajectory], Any] | None = None
    long_ratio: bool = False  # Whether the objective's ratio spans an episode.

    def gradients(
        self, backbone: Backbone, params: Params, batch: Batch
    ) -> tuple[Params, Metrics, jax.Array]:
        one = functools.partial(self._gradients, backbone, params)
        return *self._sum(one, batch), batch.episodes.token_mask.sum()

    def log_probs(
        self, backbone: Backbone, params: Params, batch: Batch
    ) -> tuple[jax.Array, jax.Array]:
        one = functools.partial(self._log_probs, backbone, params)
        scores = jax.lax.map(one, batch.stacked(self.micro_batch_size))
        episodes = batch.episodes
        return scores.reshape(episodes.tokens.shape), episodes.token_mask.sum()

    def _sum(self, one: Callable[[Batch], Found], batch: Batch) -> Found:
        def add(total: Found, part: Batch) -> tuple[Found, None]:
            return optax.tree.add(total, one(part)), None

        parts = batch.stacked(self.micro_batch_size)
        shapes = jax.eval_shape(one, jax.tree.map(lambda x: x[0], parts))
        return jax.lax.scan(add, optax.tree.zeros_like(shapes), parts)[0]

    def _score(self, backbone: Backbone, params: Params, batch: Batch) -> Any:
        return policy_of(backbone, params, self.temperature).score_actions(
            batch.episodes,
            max_actions=action_limit(self.task.spec),
            roles=self.task.spec.roles,
        )

    @functools.partial(jax.jit, static_argnums=0)
    def _log_probs(self, backbone: Backbone, params: Params, batch: Batch) -> jax.Array:
        return replicated(self._score(backbone, params, batch).log_prob)

    @functools.partial(jax.jit, static_argnums=0)
    def _gradients(
        self, backbone: Backbone, params: Params, batch: Batch
    ) -> tuple[Params, Metrics]:
        def loss(params: Params) -> tuple[jax.Array, Metrics]:
            if self.read:
                policy = policy_of(backbone, params, self.temperature)
                seen = self.read(policy, batch.episodes)
            else:
                seen = self._score(backbone, params, batch)
            value, metrics = self.objective(seen, batch)
            return value, metrics | {"loss": value}

        return split_weights(jax.grad(loss, has_aux=True)(params))


class PackedLearner(Learner):
    """A learner on the host, which reads packed trees and only the needed tokens.

    With a `read` of its own it takes padded rows, by default a few thousand tokens'.
    """

    def gradients(
        self, backbone: Backbone, params: Params, batch: Batch
    ) -> tuple[Params, Metrics, jax.Array]:
        if self.read:
            return super().gradients(backbone, params, batch)
        packed = self._packed(backbone, params, batch)
        # Without old log-probabilities every ratio is 1. A context is in one pack.
        coupled = self.long_ratio and "old" in batch.per_token
        coupled &= batch.episodes.tokens.shape[-2] > 1
        gradients, metrics = packed.gradients(self.objective, params, coupled=coupled)
        if "log_prob_gap" in metrics:  # Known only where it was read.
            share = batch.per_token["mean"].sum(where=batch.needed)
            metrics["log_prob_gap"] /= jnp.where(share > 0, share, 1)
        return gradients, metrics, jnp.int32(packed.tokens)

    def log_probs(
        self, backbone: Backbone, params: Params, batch: Batch
    ) -> tuple[jax.Array, jax.Array]:
        packed = self._packed(backbone, params, batch)
        return packed.log_probs(), jnp.int32(packed.tokens)

    def _sum(self, one: Callable[[Batch], Found], batch: Batch) -> Found:
        fitting = max(_TOKENS_AT_ONCE // batch.episodes.tokens[0].size, 1)
        parts = batch.stacked(self.micro_batch_size or fitting)
        each = (
            one(jax.tree.map(operator.itemgetter(i), parts).trimmed())
            for i in range(len(parts.episodes.tokens))
        )
        return functools.reduce(optax.tree.add, each)

    def _packed(self, backbone: Backbone, params: Params, batch: Batch) -> Packed:
        policy = policy_of(backbone, params, self.temperature)
        return Packed(policy, batch, batch.needed, self.micro_batch_size)
