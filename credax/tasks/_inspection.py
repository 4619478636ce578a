"""What can be asked of any task: whether it meets a need, and how a turn reads."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import InputError
from credax.tasks._task import Task
from credax.trajectory import Tokens, Trajectory


def name_of(task: Task) -> str:
    return type(getattr(task, "unwrapped", task)).__name__


def check_needs(reader: object, task: Task, needs: Collection[str]) -> None:
    """The message names the `reader`, and quotes any of the task's `_remedies`."""
    facts = {need for need in needs if need.startswith("info.")}
    offered = task.provides | ({"fork"} if task.can_fork else set())
    if missing := sorted(set(needs) - facts - offered):
        remedies = getattr(task, "_remedies", {})
        raise InputError(
            f"{reader if isinstance(reader, str) else type(reader).__name__} needs a "
            f"task with {', '.join(missing)}, which {name_of(task)} lacks"
            + "".join(f" ({remedies[need]})" for need in missing if need in remedies)
        )
    if facts:
        check_info(reader, task, *(fact.removeprefix("info.") for fact in facts))


def turn_text(task: Task, episode: Trajectory, turn: int, *, action: bool) -> str:
    """A turn's action or observation, or for turn -1 the prompt; on the host."""
    chosen = episode.token_mask & (episode.turn == turn)
    chosen &= episode.action_mask == action
    rows = zip(episode.tokens, chosen, strict=True)
    text = " | ".join(task.decode(ids[m].tolist()) for ids, m in rows if m.any())
    tidy = getattr(task, "_without_template", None)
    return tidy(text, episode, turn, action) if tidy else text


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
            f"{', '.join(sorted(missing))}, which {name_of(task)}'s lacks"
        )
    return info
