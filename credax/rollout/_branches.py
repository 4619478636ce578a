"""Plays recorded episodes again up to a turn, and then on: forks and replays."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from credax._options import InputError
from credax.rollout._actors import PolicyActor
from credax.rollout._play import Edits, Script, Start, play_episodes
from credax.rollout._policy import Policy
from credax.tasks import Task
from credax.trajectory import Trajectory


def fork(
    key: jax.Array, policy: Policy, task: Task, trajectory: Trajectory, turns: jax.Array
) -> tuple[Trajectory, jax.Array]:
    """The forks `[B, G, F]`, and the tokens that the model read or wrote for them."""
    turns = jnp.broadcast_to(turns, (*trajectory.truncated.shape, turns.shape[-1]))
    return _branch(policy, task, trajectory, turns, _keys(key, turns.shape), None)


def replay(
    key: jax.Array,
    policy: Policy,
    task: Task,
    trajectory: Trajectory,
    fresh_luck: bool,
    **masks: Any,
) -> tuple[Trajectory, jax.Array]:
    """The same for replays `[B, G, M]`, under the masks of `Edits` that are given."""
    batch, spec = trajectory.truncated.shape, task.spec
    widths = dict.fromkeys(("silenced", "redrawn"), spec.max_turns)
    widths["silenced_roles"] = max(spec.roles) + 1
    given = {name: jnp.asarray(x, bool) for name, x in masks.items() if x is not None}
    if not given:
        raise InputError(f"a replay needs at least one of {', '.join(widths)}")
    counts = {mask.shape[-2] for mask in given.values() if mask.ndim > 1}
    for name, mask in given.items():
        fits = mask.shape[:-2] in ((), batch) and mask.shape[-1:] == (widths[name],)
        if not fits or mask.ndim < 2 or len(counts) > 1:
            raise InputError(
                f"{name} must have shape [M, {widths[name]}] or [B, G, M, "
                f"{widths[name]}], with one M for all masks; got {mask.shape}"
            )
    shape = (*batch, *counts)
    edits = Edits(
        key=_keys(key, shape),
        fresh_luck=jnp.full(shape, fresh_luck),
        **{
            name: jnp.broadcast_to(given.get(name, False), (*shape, width))
            for name, width in widths.items()
        },
    )

    role = jnp.take_along_axis(trajectory.role, trajectory.context, -1)[..., None, :]
    changed = edits.silenced | edits.redrawn
    changed |= jnp.take_along_axis(edits.silenced_roles, role, -1)
    turns = jnp.where(changed.any(-1), changed.argmax(-1), spec.max_turns)
    keys = jnp.broadcast_to(trajectory.rollout_key[..., None], shape)
    return _branch(policy, task, trajectory, turns, keys, edits)


def _keys(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    numbers = jnp.arange(math.prod(shape))
    return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers).reshape(shape)


def _branch(
    policy: Policy,
    task: Task,
    trajectory: Trajectory,
    turns: jax.Array,
    keys: jax.Array,
    edits: Edits | None,
) -> tuple[Trajectory, jax.Array]:
    """Repeats so many `turns` `[B, G, F]`, then plays on with those rollout `keys`."""
    if not task.can_fork:
        raise InputError(f"a fork or replay needs a task with {task._lacks({'fork'})}")
    shape, spec = turns.shape, task.spec
    size, count = math.prod(shape[:-1]), shape[-1]
    played = turns < trajectory.turn_mask.sum(-1, keepdims=True)
    episodes = jax.tree.map(lambda x: x.reshape(size, *x.shape[2:]), trajectory)
    actions, log_prob = episodes.actions(spec.max_action_tokens)
    turns, keys, edits = jax.tree.map(
        lambda x: x.reshape(size * count, *x.shape[3:]),
        (jnp.where(played, turns, spec.max_turns), keys, edits),
    )

    def play_chunk(chunk: jax.Array) -> Trajectory:
        def source(field: Any) -> Any:
            return jax.tree.map(lambda x: x[chunk // count], field)

        start = Start(source(episodes.problem), source(episodes.reset_key), keys[chunk])
        script = Script(
            source(actions),
            source(log_prob),
            turns[chunk],
            source(episodes.rollout_key),
            jax.tree.map(lambda x: x[chunk], edits),
        )
        return play_episodes(PolicyActor(policy, task), task, start, script=script)

    # Chunks are as large as the batch. Those that branch alike skip the same turns.
    order = jnp.argsort(turns, stable=True)
    chunks = order.reshape(count, size)
    if task.jittable:
        branches = jax.lax.map(play_chunk, chunks)
    else:
        branches = jax.tree.map(lambda *x: jnp.stack(x), *map(play_chunk, chunks))
    branches = branches[jnp.divmod(jnp.argsort(order).reshape(shape), size)]
    return branches, branches.token_mask.sum((-2, -1)).sum(where=played)
