"""Measures a policy on held-out episodes."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.devices import whole
from credax.methods import Evaluation
from credax.rollout import Policy, Probes, generator_for
from credax.training._experiment import Experiment, Stream
from credax.training._memory import evaluated_together
from credax.training._stages import compiled
from credax.training._update._objectives import Metrics, episode_metrics


def make_evaluator(
    experiment: Experiment,
) -> Callable[..., dict[str, np.ndarray]]:
    """Returns a function from a policy to `episode_metrics`, on fixed episodes.

    A pool is never played twice over, so that the episodes stay independent. A reseeded
    experiment, as second argument, picks other episodes without compiling again.
    """
    config, task = experiment.config.eval, experiment.task.held_out
    episodes = min(config.episodes, task.spec.num_problems or config.episodes)
    batches = -(-episodes // config.batch_size)
    size = -(-episodes // batches)
    on_host, together = experiment.on_host, evaluated_together(experiment.config)
    method = experiment.method if isinstance(experiment.method, Evaluation) else None

    def measure(policy: Policy, key: jax.Array, problems: jax.Array) -> Metrics:
        policy = dataclasses.replace(policy, temperature=config.temperature)
        generator = generator_for(task, together, on_host=on_host)
        probes = Probes(policy, task, problems, group_size=1, generator=generator)
        if method and (own := method.evaluate(key, probes)):
            return own
        played = probes.play(key)
        metrics, names = episode_metrics(played), task.role_names
        if config.agents:
            alone = jnp.eye(len(names), dtype=bool)
            without = probes.replay(key, played, silenced_roles=alone).returns
            for role, name in enumerate(names):
                metrics[f"adds/{name}"] = played.returns - without[..., role]
        return metrics

    run = measure if on_host else compiled(measure, config, task, method)

    def evaluate(
        policy: Policy, seeded: Experiment = experiment
    ) -> dict[str, np.ndarray]:
        results = [
            whole(run(policy, *seeded.inputs(Stream.EVAL, task, batch, size)))
            for batch in range(batches)
        ]
        return jax.tree.map(
            lambda *parts: np.concatenate(parts).ravel()[:episodes], *results
        )

    return evaluate
