"""The one update: collect episodes, assign credit, descend the clipped loss."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from credax.losses import kl_penalty
from credax.methods import Credit, Method
from credax.rollout import Policy, Probes
from credax.tasks import Task
from credax.training._batches import Batch
from credax.training._config import Config
from credax.training._evaluation import episode_metrics
from credax.training._learner import Learner, LearnerState, jit_if_possible
from credax.training._objectives import Metrics, policy_loss, token_weights
from credax.training._parameters import Backbone, Params
from credax.trajectory import Trajectory


class TrainState(NamedTuple):
    """All that a checkpoint holds. Keys and problems follow from seed and step."""

    learner: LearnerState
    reference: Params | None  # The policy that the KL terms stay close to.
    method: Any


class Trainer:
    """Knows a method only by its protocol. `init` and `update` are pure functions."""

    def __init__(self, config: Config, task: Task, method: Method):
        self.config, self.task, self.method = config, task, method
        self.learner = Learner(
            task,
            functools.partial(policy_loss, config.loss),
            config.optimizer,
            config.micro_batch_size,
            config.temperature,
        )
        self.update = jit_if_possible(task, self._update)

    def init(self, key: jax.Array, backbone: Backbone, params: Params) -> TrainState:
        loss, model = self.config.loss, backbone.model(params)
        state = init_method(key, self.method, Policy(model, self.config.temperature))
        reference = params if loss.kl_weight or loss.kl_reward_weight else None
        return TrainState(self.learner.init(params), reference, state)

    def _update(
        self, key: jax.Array, backbone: Backbone, state: TrainState, problems: jax.Array
    ) -> tuple[TrainState, Metrics]:
        config, method = self.config, self.method
        collect_key, credit_key, update_key = jax.random.split(key, 3)
        policy = Policy(backbone.model(state.learner.params), config.temperature)
        probes = Probes(policy, self.task, problems, group_size=config.group_size)

        played = trajectory = method.collect(collect_key, state.method, probes)
        per_token = {}
        if state.reference is not None:
            reference = self.learner.log_probs(
                backbone, state.reference, Batch.of(played)
            )
            per_token["reference"] = reference.reshape(played.tokens.shape)
            trajectory = _charge_kl(
                played, per_token["reference"], config.loss.kl_reward_weight
            )
        credit = method.credit(credit_key, state.method, probes, trajectory)

        batch = Batch.of(
            trajectory, **per_token, **self._loss_inputs(trajectory, credit)
        )
        learner, reports = state.learner, []
        for _ in range(config.epochs):
            learner, report = self.learner.step(backbone, learner, batch)
            reports.append(report)
        method_state = method.update(update_key, state.method, trajectory, credit)
        method_state = optax.tree.where(
            learner.skipped == 0, method_state, state.method
        )

        train = jax.tree.map(lambda *values: jnp.array(values).mean(), *reports)
        train |= jax.tree.map(jnp.mean, episode_metrics(played))
        train["tied_groups"] = (jnp.ptp(played.returns, axis=-1) == 0).mean()
        sections = {"train": train, "method": credit.metrics, "tokens": probes.tokens}
        metrics = {
            f"{s}/{name}": x
            for s, values in sections.items()
            for name, x in values.items()
        }
        return TrainState(learner, state.reference, method_state), metrics

    def _loss_inputs(
        self, trajectory: Trajectory, credit: Credit
    ) -> dict[str, jax.Array]:
        weights = token_weights(
            trajectory, self.task.spec, self.config.loss.aggregation
        )
        return {
            "advantages": credit.advantages,
            "weights": weights if credit.weights is None else weights * credit.weights,
            "mean": token_weights(trajectory, self.task.spec),
        }


def init_method(key: jax.Array, method: Method, policy: Policy) -> Any:
    """Makes Python numbers the arrays that a restored checkpoint would hold."""
    state = method.init(key, policy)
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state)


def _charge_kl(
    trajectory: Trajectory, reference: jax.Array, weight: float
) -> Trajectory:
    """Takes `weight` times each turn's k1 estimate out of its reward."""
    if not weight:
        return trajectory
    kl = kl_penalty(
        trajectory.log_prob, reference, trajectory.action_mask, estimator="k1"
    )
    return dataclasses.replace(
        trajectory, reward=trajectory.reward - weight * trajectory.to_turns(kl)
    )
