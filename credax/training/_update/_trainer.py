"""The one update: collect episodes, assign credit, descend."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from credax._devices import split_weights
from credax.judges import Judge
from credax.losses import kl_penalty
from credax.methods import Credit, Method
from credax.models._parameters import Backbone, Params, with_own_copies
from credax.rollout import Policy, Probes
from credax.rollout._policy import policy_of
from credax.tasks import Task
from credax.training._config import Config
from credax.training._evaluation import episode_metrics
from credax.training._update._batches import Batch
from credax.training._update._learner import Learner, LearnerState, jit_if_possible
from credax.training._update._objectives import (
    Metrics,
    mean_loss,
    policy_loss,
    token_weights,
)
from credax.training._update._roles import moving, trained_roles
from credax.trajectory import Trajectory


class TrainState(NamedTuple):
    """All that a checkpoint holds. Keys and problems follow from seed and step."""

    learner: LearnerState
    reference: Params | None  # The policy that the KL terms stay close to.
    method: Any
    pool: jax.Array | None = None  # True for the problems that the method kept.
    updates: jax.Array | None = None  # Counted where roles are frozen or take turns.


class Collected(NamedTuple):
    problems: jax.Array
    trajectory: Trajectory
    tokens: dict[str, jax.Array]
    judge_counts: dict[str, jax.Array]


class _Keys(NamedTuple):
    collect: jax.Array
    credit: jax.Array
    update: jax.Array

    @classmethod
    def of(cls, key: jax.Array) -> "_Keys":
        return cls(*jax.random.split(key, 3))


class Experience(NamedTuple):
    """One step's episodes and credit, ready for the loss."""

    trajectory: Trajectory  # As the method saw it, with any KL in its rewards.
    credit: Credit
    batch: Batch
    metrics: Metrics


class Trainer:
    """Knows a method only by its protocol. `init` and `update` are pure functions."""

    def __init__(
        self, config: Config, task: Task, method: Method, judge: Judge | None = None
    ):
        self.config, self.task, self.method, self.judge = config, task, method, judge
        self.learner = Learner(
            task,
            mean_loss
            if method._has_loss
            else functools.partial(policy_loss, config.loss),
            config.optimizer,
            config.micro_batch_size,
            config.temperature,
            read=method.loss if method._has_loss else None,
            plain=method._estimates_gradient,
        )
        self.update = jit_if_possible(task, self._update)

    def init(self, key: jax.Array, backbone: Backbone, params: Params) -> TrainState:
        config, roles = self.config, self.config.roles
        params = with_own_copies(params, roles.apart)
        policy = policy_of(backbone, params, config.temperature)
        state = init_method(key, self.method, policy)
        reference = params if self._has_kl or self.method.needs_reference else None
        start = TrainState(self.learner.init(params), reference, state)
        probes = self.probes(backbone, start, jnp.zeros(self.config.batch_size, int))
        size = self.task.spec.num_problems
        start = start._replace(
            method=self.method.prepare(state, probes),
            pool=jnp.ones(size, bool) if self.method.filters_pool else None,
            updates=jnp.int32(0) if roles.frozen or roles.alternate else None,
        )
        return split_weights(start)

    def collect(
        self, key: jax.Array, backbone: Backbone, state: TrainState, problems: jax.Array
    ) -> Collected:
        """The first stage of an update. The audit runs the stages one by one."""
        if state.pool is not None:
            problems = within_pool(jax.random.fold_in(key, 3), problems, state.pool)
        probes = self.probes(backbone, state, problems)
        played = self.method.collect(_Keys.of(key).collect, state.method, probes)
        return Collected(probes.problems, played, probes.tokens, probes.judge_counts)

    def assign(
        self,
        key: jax.Array,
        backbone: Backbone,
        state: TrainState,
        collected: Collected,
    ) -> Experience:
        """The second stage: credit, and all else that the loss needs."""
        config, credit_key = self.config, _Keys.of(key).credit
        probes = self.probes(backbone, state, collected.problems)
        probes.tokens |= collected.tokens
        probes.judge_counts |= collected.judge_counts
        played = trajectory = collected.trajectory
        given = self._reference(backbone, state, played)
        if weight := config.loss.kl_reward_weight:
            trajectory = _charge_kl(played, given["reference"], weight)
        credit = self.method.credit(credit_key, state.method, probes, trajectory)
        batch = self._batch(backbone, state, trajectory, credit, given)

        train = jax.tree.map(jnp.mean, episode_metrics(played))
        train["tied_groups"] = (jnp.ptp(played.returns, axis=-1) == 0).mean()
        metrics = _under(
            train=train,
            method=credit.metrics,
            tokens=probes.tokens,
            judge=probes.judge_counts,
        )
        return Experience(trajectory, credit, batch, metrics)

    def update_method(self, key: jax.Array, state: Any, experience: Experience) -> Any:
        return self.method.update(
            _Keys.of(key).update, state, experience.trajectory, experience.credit
        )

    def _update(
        self,
        key: jax.Array,
        backbone: Backbone,
        state: TrainState,
        problems: jax.Array,
        pace: float = 1.0,
    ) -> tuple[TrainState, Metrics]:
        collected = self.collect(key, backbone, state, problems)
        experience = self.assign(key, backbone, state, collected)
        learner, reports, moves = state.learner, [], None
        if state.updates is not None:
            trained = trained_roles(self.config.roles, self.task, state.updates)
            moves = moving(self.config.roles, trained, learner.params)
            state = state._replace(updates=state.updates + 1)
        for _ in range(self.config.epochs):
            gradients, report = self._gradients(
                backbone, state.method, learner.params, experience
            )
            learner, progress = self.learner.descend(learner, gradients, pace, moves)
            reports.append(report | progress)
        method_state = optax.tree.where(
            learner.skipped == 0,
            self.update_method(key, state.method, experience),
            state.method,
        )
        train = jax.tree.map(lambda *values: jnp.array(values).mean(), *reports)
        metrics = _under(train=train) | experience.metrics
        state = state._replace(learner=learner, method=method_state)
        return split_weights(state), metrics

    def _gradients(
        self, backbone: Backbone, state: Any, params: Params, experience: Experience
    ) -> tuple[Params, Metrics]:
        trajectory, credit, batch, _ = experience
        if self.method._estimates_gradient:
            return self.method.estimate_gradient(state, params, trajectory, credit), {}
        return self.learner.gradients(backbone, params, batch)

    def probes(
        self, backbone: Backbone, state: TrainState, problems: jax.Array
    ) -> Probes:
        def policy(params: Params) -> Policy:
            return policy_of(backbone, params, self.config.temperature)

        return Probes(
            policy(state.learner.params),
            self.task,
            problems,
            group_size=self.config.group_size,
            judge=self.judge,
            reference=policy(state.reference) if state.reference else None,
        )

    @property
    def _has_kl(self) -> bool:
        weight = self.config.loss.kl_weight or self.config.loss.kl_reward_weight
        return bool(weight) and self.method._uses_advantages

    def _reference(
        self, backbone: Backbone, state: TrainState, trajectory: Trajectory
    ) -> dict[str, jax.Array]:
        if state.reference is None or not self._has_kl:
            return {}
        scores = self.learner.log_probs(backbone, state.reference, Batch.of(trajectory))
        return {"reference": scores.reshape(trajectory.tokens.shape)}

    def _batch(
        self,
        backbone: Backbone,
        state: TrainState,
        trajectory: Trajectory,
        credit: Credit,
        given: dict[str, jax.Array],
    ) -> Batch:
        """Every episode that is trained on, with what the loss needs of each token."""
        scale = jnp.ones(trajectory.tokens.shape)
        scale *= 1 if credit.weights is None else credit.weights
        given = given | {"advantages": credit.advantages, "weights": scale}
        if (extra := credit.extra) is not None:
            more = self._reference(backbone, state, extra.trajectory)
            more["advantages"] = extra.advantages
            more["weights"] = jnp.ones_like(extra.advantages)
            trajectory, given = jax.tree.map(
                lambda *parts: jnp.concatenate(parts, 1),
                (trajectory, given),
                (extra.trajectory, more),
            )
        if state.updates is not None:
            trained = trained_roles(self.config.roles, self.task, state.updates)
            acted = trajectory.action_mask & trained[trajectory.role][..., None]
            trajectory = dataclasses.replace(trajectory, action_mask=acted)
        spec, mode = self.task.spec, self.config.loss.aggregation
        given["weights"] *= token_weights(trajectory, spec, mode)
        given["share"] = jnp.full(trajectory.tokens.shape, 1 / trajectory.problem.size)
        return Batch.of(trajectory, **given, mean=token_weights(trajectory, spec))


def init_method(key: jax.Array, method: Method, policy: Policy) -> Any:
    """Makes Python numbers the arrays that a restored checkpoint would hold."""
    state = method.init(key, policy)
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state)


def within_pool(key: jax.Array, problems: jax.Array, kept: jax.Array) -> jax.Array:
    """Replaces each problem that was dropped with any that was kept."""
    others = jax.random.choice(key, len(kept), problems.shape, p=kept / kept.sum())
    return jnp.where(kept[problems], problems, others)


def tokens_spent(metrics: Metrics) -> jax.Array:
    """The model tokens of one step, over all its probes."""
    spent = [x for name, x in metrics.items() if name.startswith("tokens/")]
    return sum(spent, jnp.int32(0))


def _under(**sections: Metrics) -> Metrics:
    return {
        f"{section}/{name}": value
        for section, metrics in sections.items()
        for name, value in metrics.items()
    }


def _charge_kl(
    trajectory: Trajectory, reference: jax.Array, weight: float
) -> Trajectory:
    """Takes `weight` times each turn's k1 estimate out of its reward."""
    kl = kl_penalty(
        trajectory.log_prob, reference, trajectory.action_mask, estimator="k1"
    )
    return dataclasses.replace(
        trajectory, reward=trajectory.reward - weight * trajectory.to_turns(kl)
    )
