"""Plays a group of episodes for each problem, and reports on each."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.checks import InputError
from credax.rollout._generators import Generator, generator_for
from credax.rollout._play import group_starts
from credax.rollout._policy import Policy
from credax.tasks import Task
from credax.trajectory import Trajectory


def play(
    key: jax.Array,
    policy: Policy,
    task: Task,
    problems: ArrayLike,
    *,
    group_size: int = 1,
) -> Trajectory:
    """Plays `group_size` episodes of each problem; jittable if the task is.

    A group shares one reset key, so its episodes start alike. All later randomness
    comes from each episode's own rollout key.

    Args:
        key: The source of all randomness.
        policy: Who plays.
        task: What is played.
        problems: Indices into the task's pool, shape `[B]`. A task without a pool uses
            only their number.
        group_size: `G`.

    Returns:
        Episodes with leading axes `[B, G]`.
    """
    generator = generator_for(task, jnp.asarray(problems).size * group_size)
    return play_on(generator, key, policy, task, problems, group_size)[0]


def demonstrate(
    key: jax.Array, task: Task, problems: ArrayLike, *, group_size: int = 1
) -> Trajectory:
    """Plays the task's scripted demonstrator on each problem, giving `[B, G]`."""
    start = group_starts(key, problems, group_size)
    generator = generator_for(task, len(start.problem))
    return in_groups(generator.play(None, task, start)[0], group_size)


def play_on(
    generator: Generator,
    key: jax.Array,
    policy: Policy,
    task: Task,
    problems: ArrayLike,
    group_size: int = 1,
) -> tuple[Trajectory, jax.Array]:
    """`play`, and the tokens that the model ran."""
    config, spec = policy.model.config, task.spec
    if task.jittable and spec.vocab_size > config.vocab_size:
        raise InputError(
            f"the task has {spec.vocab_size} tokens, the model {config.vocab_size}"
        )
    played, read = generator.play(policy, task, group_starts(key, problems, group_size))
    return in_groups(played, group_size), read


def in_groups(episodes: Trajectory, size: int) -> Trajectory:
    return jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), episodes)


def episode_metrics(trajectory: Trajectory) -> dict[str, jax.Array]:
    """One number per episode for each of the task's scalar facts, and for its size."""
    played = trajectory.turn_mask
    facts = {
        name: jnp.where(played, values, 0).sum(-1)
        for name, values in trajectory.info.items()
        if values.shape == played.shape
    }
    metrics = (
        {"success": trajectory.returns}
        | facts
        | {
            "reward": trajectory.returns,
            "turns": played.sum(-1),
            "action_tokens": trajectory.action_mask.sum((-2, -1)),
            "truncated": trajectory.truncated,
        }
    )
    return {name: values.astype(jnp.float32) for name, values in metrics.items()}
