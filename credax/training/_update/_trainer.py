"""The one update, in three stages: generate episodes, assign credit, learn."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from credax._core.devices import split_weights
from credax.judges import Judge
from credax.methods import (
    Credit,
    GradientEstimate,
    Method,
    Objective,
    filters_pool,
    uses_advantages,
)
from credax.models import (
    Backbone,
    Params,
    narrowed,
    with_frozen,
    with_own_copies,
)
from credax.rollout import (
    Generator,
    Policy,
    Probes,
    call_hook,
    policy_of,
)
from credax.tasks import Task
from credax.training._config import Config, EvalConfig, WarmStartConfig
from credax.training._defaults import with_rates
from credax.training._update._backend import ENGINE, TRACED, Backend
from credax.training._update._batches import Batch
from credax.training._update._dynamic_sampling import replace_tied
from credax.training._update._experience import (
    Collected,
    Experience,
    charge_kl,
    played_metrics,
    under,
)
from credax.training._update._objectives import (
    Metrics,
    contributing,
    mean_loss,
    policy_loss,
    token_weights,
)
from credax.training._update._optimizer import Optimizer
from credax.training._update._state import (
    TrainState,
    has_kl,
    init_method,
    keeps_reference,
    moving,
    trained_roles,
    updates_had,
)
from credax.trajectory import Trajectory, concatenate

_OUTSIDE_STAGES: Any = {
    "seed": 0,
    "steps": 0,
    "checkpoint_every": 1,
    "keep_checkpoints": 1,
    "keep_best": False,
    "episodes_every": 0,
    "eval": EvalConfig(),
    "warm_start": WarmStartConfig(steps=0),
}


class _Keys(NamedTuple):
    collect: jax.Array
    credit: jax.Array
    update: jax.Array

    @classmethod
    def of(cls, key: jax.Array) -> "_Keys":
        return cls(*jax.random.split(key, 3))


class Trainer:
    """Knows a method only by its protocol.

    Traced, its stages are pure functions, each compiled on its own. On the engine, an
    update uses up the state that it is given, once it has called `before_change`.
    """

    def __init__(
        self,
        config: Config,
        task: Task,
        method: Method,
        judge: Judge | None = None,
        *,
        backend: Backend | None = None,
        before_change: Callable[[], None] = lambda: None,
    ):
        config = dataclasses.replace(
            with_rates(config), loss=config.loss.settled(method.paper_loss)
        )
        self.config, self.task, self.method, self.judge = config, task, method, judge
        self.backend = backend = backend or (TRACED if task.jittable else ENGINE)
        self._before_change = (lambda: None) if backend.is_traced else before_change
        self.optimizer = Optimizer(
            config.optimizer, isinstance(method, GradientEstimate)
        )
        own_loss = method.loss if isinstance(method, Objective) else None
        self.learner = backend.learner(
            task,
            mean_loss if own_loss else functools.partial(policy_loss, config.loss),
            config.micro_batch_size,
            config.temperature,
            read=own_loss,
            long_ratio=config.loss.ratio == "sequence",
        )
        stages: list[Any] = [self.collect, self.assign, self._learn]
        read = dataclasses.replace(config, **_OUTSIDE_STAGES)
        self._stages = [
            backend.shared_jit(x, read, task, method, judge) for x in stages
        ]

    def init(self, key: jax.Array, backbone: Backbone, params: Params) -> TrainState:
        """The state takes `params` over; all else in it is a copy."""
        config, roles = self.config, self.config.roles
        params = with_own_copies(params, roles.apart)
        policy = policy_of(backbone, params, config.temperature)
        state, reference = init_method(key, self.method, policy), None
        if keeps_reference(config, self.method):
            reference = _copied(narrowed(params, policy.model.config.dtype))
        start = TrainState(self.optimizer.init(params), reference, state)
        probes = self.probes(backbone, start, jnp.zeros(self.config.batch_size, int))
        state = probes._call(
            self.method.prepare, with_frozen(state, backbone.frozen), probes
        )
        size = self.task.spec.num_problems
        start = start._replace(
            method=_copied(with_frozen(state, {})),
            pool=jnp.ones(size, bool) if filters_pool(self.method) else None,
            updates=jnp.int32(0) if roles.frozen or roles.alternate else None,
        )
        return split_weights(start)

    def update(
        self,
        key: jax.Array,
        backbone: Backbone,
        state: TrainState,
        problems: jax.Array,
        pace: float = 1.0,
    ) -> tuple[TrainState, Metrics]:
        experience = self.gather(key, backbone, state, problems)
        return self.learn(key, backbone, state, experience, pace)

    def gather(
        self, key: jax.Array, backbone: Backbone, state: TrainState, problems: jax.Array
    ) -> Experience:
        """The first two stages, which leave the state as it is."""
        collect, credit, _ = self._stages
        # One pool serves sampling and the probes, and then makes room for the gradient.
        shared = self.generator()
        collected = collect(key, backbone, state, problems, shared)
        return credit(key, backbone, state, collected, shared)

    def learn(
        self,
        key: jax.Array,
        backbone: Backbone,
        state: TrainState,
        experience: Experience,
        pace: float = 1.0,
    ) -> tuple[TrainState, Metrics]:
        return self._stages[2](key, backbone, state, experience, pace)

    def generator(self) -> Generator:
        episodes = self.config.batch_size * self.config.group_size
        return self.backend.generator(self.task, episodes, "fork" in self.method.needs)

    def collect(
        self,
        key: jax.Array,
        backbone: Backbone,
        state: TrainState,
        problems: jax.Array,
        generator: Generator | None = None,
    ) -> Collected:
        """The first stage. The audit runs the stages one by one."""
        if state.pool is not None:
            problems = within_pool(jax.random.fold_in(key, 3), problems, state.pool)
        return replace_tied(
            key,
            functools.partial(self._draw, backbone, state, generator),
            problems,
            self.task,
            state.pool,
            rounds=self.config.dynamic_sampling,
            backend=self.backend,
        )

    def _draw(
        self,
        backbone: Backbone,
        state: TrainState,
        generator: Generator | None,
        key: jax.Array,
        problems: jax.Array,
    ) -> Collected:
        probes = self.probes(backbone, state, problems, generator)
        own = with_frozen(state.method, backbone.frozen)
        policy = probes.policy
        played = probes._call(self.method.collect, _Keys.of(key).collect, own, probes)
        on_policy = self.method.on_policy
        if on_policy is None:
            on_policy = all(map(operator.is_, (played, policy), probes.last_played))
        counts = probes.tokens, probes.judge_counts
        return Collected(probes.problems, played, *counts, not on_policy or None)

    def assign(
        self,
        key: jax.Array,
        backbone: Backbone,
        state: TrainState,
        collected: Collected,
        generator: Generator | None = None,
    ) -> Experience:
        """The second stage: credit, and the weight of each token in the loss."""
        config, credit_key = self.config, _Keys.of(key).credit
        probes = self.probes(backbone, state, collected.problems, generator)
        probes.tokens |= collected.tokens
        probes.judge_counts |= collected.judge_counts
        played = trajectory = collected.trajectory
        given = self._reference(backbone, state, probes, played)
        if weight := config.loss.kl_reward_weight:
            trajectory = charge_kl(played, given["reference"], weight)
        own = with_frozen(state.method, backbone.frozen)
        credit = probes._call(self.method.credit, credit_key, own, probes, trajectory)
        batch = self._batch(backbone, state, probes, trajectory, credit, given)

        metrics = under(
            train=collected.first_draw or played_metrics(self.task, played),
            method=credit.metrics,
            tokens=probes.tokens,
            judge=probes.judge_counts,
        )
        return Experience(
            trajectory, credit, batch, metrics, collected.off_policy, played.reward
        )

    def update_method(
        self, key: jax.Array, backbone: Backbone, state: Any, experience: Experience
    ) -> Any:
        own = with_frozen(state, backbone.frozen)
        given = _Keys.of(key).update, own, *experience[:2]
        return with_frozen(call_hook(self.task, self.method.update, *given), {})

    def probes(
        self,
        backbone: Backbone,
        state: TrainState,
        problems: jax.Array,
        generator: Generator | None = None,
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
            generator=generator or self.generator(),
            in_training=True,
        )

    def _learn(
        self,
        key: jax.Array,
        backbone: Backbone,
        state: TrainState,
        experience: Experience,
        pace: float,
    ) -> tuple[TrainState, Metrics]:
        """The third stage. What may raise comes before the weights are used up."""
        method_state = self.update_method(key, backbone, state.method, experience)
        batch, tokens = self._with_old(backbone, state.learner.params, experience)
        learner, reports, moves, had = state.learner, [], None, {}
        if state.updates is not None:
            roles = self.config.roles
            trained = trained_roles(roles, self.task, state.updates)
            moves = moving(roles, trained, learner.params)
            if roles.alternate:
                had = updates_had(roles, self.task, state.updates, learner.params)
            state = state._replace(updates=state.updates + 1)
        parts = batch.parts(self.config.mini_batches) * self.config.epochs
        for index, part in enumerate(parts):
            if isinstance(self.method, GradientEstimate):
                own = with_frozen(state.method, backbone.frozen)
                report: Metrics = {}
                gradients = call_hook(
                    self.task,
                    self.method.estimate_gradient,
                    own,
                    learner.params,
                    *experience[:2],
                )
            else:
                gradients, report, read = self.learner.gradients(
                    backbone, learner.params, part
                )
                tokens += read
            self._before_change()
            taken = {name: x * len(parts) + index for name, x in had.items()}
            learner, progress = self.optimizer.descend(
                learner, gradients, pace, moves, taken
            )
            reports.append(report | progress)
            del gradients
        method_state = self.backend.where(
            learner.skipped > 0, state.method, method_state
        )
        train = jax.tree.map(lambda *values: jnp.array(values).mean(), *reports)
        metrics = (
            under(train=train, tokens={"learn": jnp.int32(tokens)}) | experience.metrics
        )
        return split_weights(
            state._replace(learner=learner, method=method_state)
        ), metrics

    def _with_old(
        self, backbone: Backbone, params: Params, experience: Experience
    ) -> tuple[Batch, jax.Array | int]:
        """Adds the old log-probabilities, which only an off-policy step needs."""
        batch, steps = experience.batch, self.config.epochs * self.config.mini_batches
        if experience.off_policy is not None:
            old, read = batch.episodes.log_prob, jnp.int32(0)
        elif steps > 1 and uses_advantages(self.method):
            old, read = self.learner.log_probs(backbone, params, batch)
        else:
            return batch, 0
        return batch._replace(per_token=batch.per_token | {"old": old}), read

    def _reference(
        self,
        backbone: Backbone,
        state: TrainState,
        probes: Probes,
        episodes: Trajectory,
    ) -> dict[str, jax.Array]:
        if state.reference is None or not has_kl(self.config, self.method):
            return {}
        scores, read = self.learner.log_probs(
            backbone, state.reference, Batch.of(episodes)
        )
        probes.spend("reference", read)
        return {"reference": scores.reshape(episodes.tokens.shape)}

    def _batch(
        self,
        backbone: Backbone,
        state: TrainState,
        probes: Probes,
        trajectory: Trajectory,
        credit: Credit,
        given: dict[str, jax.Array],
    ) -> Batch:
        """Every episode that is trained on, with what the loss needs of each token."""
        scale = jnp.ones(trajectory.tokens.shape)
        scale *= 1 if credit.weights is None else credit.weights
        given = given | {"advantages": credit.advantages, "weights": scale}
        if (extra := credit.extra) is not None:
            more = self._reference(backbone, state, probes, extra.trajectory)
            more["advantages"] = extra.advantages
            more["weights"] = jnp.ones_like(extra.advantages)
            both = [(trajectory, given), (extra.trajectory, more)]
            trajectory, given = concatenate(both, 1)
        if state.updates is not None:
            trained = trained_roles(self.config.roles, self.task, state.updates)
            acted = trajectory.action_mask & trained[trajectory.role][..., None]
            trajectory = dataclasses.replace(trajectory, action_mask=acted)
        spec, mode = self.task.spec, self.config.loss.aggregation
        parts, shape = self.config.mini_batches, trajectory.tokens.shape
        given["weights"] *= token_weights(trajectory, spec, mode, parts)
        given["share"] = jnp.full(shape, parts / trajectory.problem.size)
        given["mean"] = token_weights(trajectory, spec, parts=parts)
        batch = Batch.of(trajectory, **given)
        batch.per_token["needed"] = contributing(self.config.loss, batch)
        return batch


def within_pool(key: jax.Array, problems: jax.Array, kept: jax.Array) -> jax.Array:
    """Replaces each problem that was dropped with any that was kept."""
    others = jax.random.choice(key, len(kept), problems.shape, p=kept / kept.sum())
    return jnp.where(kept[problems], problems, others)


def _copied(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.array(x), tree)
