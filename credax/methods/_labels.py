"""The facts that a task reports about its turns."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._options import InputError
from credax.methods._method import Method
from credax.tasks import Task
from credax.trajectory import Tokens, Trajectory


def check_info(method: Method, task: Task, *names: str) -> None:
    """Learns what a task reports by taking one step with an empty action."""

    def step() -> dict[str, Any]:
        keys = jax.random.split(jax.random.key(0), 1)
        zero = jnp.zeros(1, jnp.int32)
        nothing = Tokens(jnp.zeros((1, task.spec.max_action_tokens), jnp.int32), zero)
        state = task.batched(task.reset)(keys, zero).state
        return task.batched(task.step)(keys, state, nothing).info

    if missing := set(names) - set(jax.eval_shape(step) if task.jittable else step()):
        raise InputError(
            f"{type(method).__name__} needs the task's info to have "
            f"{', '.join(sorted(missing))}, which {task._name}'s lacks"
        )


def read_label(
    key: jax.Array, trajectory: Trajectory, name: str, noise: float
) -> jax.Array:
    """A yes-or-no fact as 0 or 1, `[B, G, T]`, each flipped with chance `noise`."""
    label = trajectory.info[name] != 0
    wrong = jax.random.bernoulli(key, noise, label.shape)
    return jnp.where(trajectory.turn_mask, label ^ wrong, 0.0)
