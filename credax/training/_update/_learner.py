"""One optimiser step on a batch, shared by the warm start and the trainer."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax

from credax._devices import split_weights, whole
from credax._options import InputError
from credax.models._parameters import Backbone, Params
from credax.rollout._policy import Policy, policy_of
from credax.tasks import Task
from credax.training._config import OptimizerConfig
from credax.training._update._batches import Batch, MicroBatches
from credax.training._update._objectives import Metrics, Objective, action_limit
from credax.trajectory import Trajectory

_MAX_SKIPPED = 10

F = TypeVar("F", bound=Callable[..., Any])


class LearnerState(NamedTuple):
    params: Params
    optimizer: optax.OptState
    skipped: jax.Array  # Steps in a row that were not finite.


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """Descends an objective of what it reads of episodes: by default, `ActionScores`.

    A `plain` one takes SGD's steps, unclipped, in place of AdamW's.
    """

    task: Task
    objective: Objective
    config: OptimizerConfig
    micro_batch_size: int
    temperature: float = 1.0
    read: Callable[[Policy, Trajectory], Any] | None = None
    plain: bool = False

    def init(self, params: Params) -> LearnerState:
        moments = make_optimizer(self.config, self.plain).init(params)
        return split_weights(LearnerState(params, moments, jnp.int32(0)))

    def step(
        self,
        backbone: Backbone,
        state: LearnerState,
        batch: Batch,
        pace: float = 1.0,
        moving: Params | None = None,
    ) -> tuple[LearnerState, Metrics]:
        """Updates the parameters, unless the gradient is not finite.

        `pace` scales the learning rate, so that a sweep compiles once. An array that
        `moving` marks False stays as it is, and so do its moments.
        """
        gradients, metrics = self.gradients(backbone, state.params, batch)
        state, report = self.descend(state, gradients, pace, moving)
        return state, metrics | report

    def descend(
        self,
        state: LearnerState,
        gradients: Params,
        pace: float = 1.0,
        moving: Params | None = None,
    ) -> tuple[LearnerState, Metrics]:
        state, norm = self._apply(state, gradients, pace, moving or {})
        return state, {"grad_norm": norm, "skipped": state.skipped > 0}

    def gradients(
        self, backbone: Backbone, params: Params, batch: Batch
    ) -> tuple[Params, Metrics]:
        one = functools.partial(self._gradients, backbone, params)
        return MicroBatches(self.task, self.micro_batch_size).sum(one, batch)

    def log_probs(self, backbone: Backbone, params: Params, batch: Batch) -> jax.Array:
        one = functools.partial(self._log_probs, backbone, params)
        return MicroBatches(self.task, self.micro_batch_size).per_token(one, batch)

    def _score(self, backbone: Backbone, params: Params, batch: Batch) -> Any:
        policy = policy_of(backbone, params, self.temperature)
        if self.read:
            return self.read(policy, batch.episodes)
        return policy.score_actions(
            batch.episodes,
            max_actions=action_limit(self.task.spec),
            roles=self.task.spec.roles,
        )

    @functools.partial(jax.jit, static_argnums=0)
    def _log_probs(self, backbone: Backbone, params: Params, batch: Batch) -> jax.Array:
        return whole(self._score(backbone, params, batch).log_prob)

    @functools.partial(jax.jit, static_argnums=0)
    def _gradients(
        self, backbone: Backbone, params: Params, batch: Batch
    ) -> tuple[Params, Metrics]:
        def loss(params: Params) -> tuple[jax.Array, Metrics]:
            value, metrics = self.objective(self._score(backbone, params, batch), batch)
            return value, metrics | {"loss": value}

        return split_weights(jax.grad(loss, has_aux=True)(params))

    @functools.partial(jax.jit, static_argnums=0)
    def _apply(
        self, state: LearnerState, gradients: Params, pace: float, moving: Params
    ) -> tuple[LearnerState, jax.Array]:
        def hold(path: tuple[Any, ...], new: jax.Array, old: jax.Array) -> jax.Array:
            moves = moving.get(getattr(path[-1], "key", ""))
            return new if moves is None else jnp.where(moves, new, old)

        def descend() -> LearnerState:
            optimizer = make_optimizer(self.config, self.plain)
            updates, moments = optimizer.update(
                gradients, state.optimizer, state.params
            )
            params = optax.apply_updates(state.params, optax.tree.scale(pace, updates))
            moved = LearnerState(params, moments, jnp.int32(0))
            return jax.tree.map_with_path(hold, moved, state)

        def skip() -> LearnerState:
            return state._replace(skipped=state.skipped + 1)

        # Testing each array instead of the norm makes XLA compile for many minutes.
        norm = optax.tree.norm(gradients)
        return split_weights(jax.lax.cond(jnp.isfinite(norm), descend, skip)), norm


def make_optimizer(
    config: OptimizerConfig, plain: bool = False
) -> optax.GradientTransformation:
    def learning_rate(count: jax.Array) -> jax.Array:
        rate = config.learning_rate * jnp.minimum(
            (count + 1) / (config.warmup_steps + 1), 1
        )
        if not config.decay_steps:
            return rate
        return rate * optax.cosine_decay_schedule(
            1, config.decay_steps, config.final_fraction
        )(count)

    if plain:
        return optax.chain(
            optax.add_decayed_weights(config.weight_decay), optax.sgd(learning_rate)
        )
    return optax.chain(
        optax.clip_by_global_norm(config.max_grad_norm),
        optax.adamw(learning_rate, weight_decay=config.weight_decay),
    )


def check_progress(state: LearnerState, step: int) -> None:
    if state.skipped >= _MAX_SKIPPED:
        raise InputError(
            f"stopped at step {step}: {_MAX_SKIPPED} updates in a row were not "
            "finite, and none was applied; check the rewards and the learning rate"
        )


def jit_if_possible(task: Task, function: F) -> F:
    """A token task's step is compiled whole; a text task's runs on the host."""
    return jax.jit(function) if task.jittable else function  # type: ignore[return-value]
