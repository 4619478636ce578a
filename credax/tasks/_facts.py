"""Which facts a task reports about its turns."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._options import InputError
from credax.tasks._task import Task
from credax.trajectory import Tokens


def check_info(reader: object, task: Task, *names: str) -> dict[str, Any]:
    """Learns what a task reports by taking one step with an empty action."""

    def step() -> dict[str, Any]:
        keys = jax.random.split(jax.random.key(0), 1)
        zero = jnp.zeros(1, jnp.int32)
        nothing = Tokens(jnp.zeros((1, task.spec.max_action_tokens), jnp.int32), zero)
        state = task.batched(task.reset)(keys, zero).state
        return task.batched(task.step)(keys, state, nothing).info

    info = jax.eval_shape(step) if task.jittable else step()
    if missing := set(names) - set(info):
        raise InputError(
            f"{type(reader).__name__} needs the task's info to have "
            f"{', '.join(sorted(missing))}, which {task._name}'s lacks"
        )
    return info
