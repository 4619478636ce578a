"""What a team would have earned with only some of its agents."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax.rollout._branches import replay
from credax.rollout._generators import generator_for
from credax.rollout._policy import Policy
from credax.tasks import Task
from credax.trajectory import Trajectory


def coalition_returns(
    policy: Policy | None, task: Task, trajectory: Trajectory, masks: ArrayLike
) -> jax.Array:
    """Plays each episode again, on its own random keys, with the other agents silent.

    Args:
        policy: Who played the episodes; None for the task's demonstrator.
        task: What they played. The function is jittable if the task is.
        trajectory: Episodes from `play` or `demonstrate`, with leading axes `[B, G]`.
        masks: True for the roles that take part, shape `[M, N]` or `[B, G, M, N]`; for
            instance those of `credax.shapley_plan`.

    Returns:
        The value of each coalition, shape `[B, G, M]`.
    """
    generator = generator_for(task, trajectory.truncated.size)
    silent = ~jnp.asarray(masks, bool)
    unused = jax.random.key(0)  # Nothing is redrawn.
    replays, _ = replay(
        generator, unused, policy, task, trajectory, False, silenced_roles=silent
    )
    return replays.returns
