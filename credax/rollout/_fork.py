"""Plays fresh continuations from the middle of recorded episodes."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from credax.rollout._actors import PolicyActor
from credax.rollout._play import Script, Start, play_episodes
from credax.rollout._policy import Policy
from credax.tasks import Task
from credax.trajectory import Trajectory


def fork(
    key: jax.Array, policy: Policy, task: Task, trajectory: Trajectory, turns: jax.Array
) -> tuple[Trajectory, jax.Array]:
    """The forks `[B, G, F]`, and the tokens that the model read or wrote for them."""
    batch, spec = trajectory.truncated.shape, task.spec
    size, count = math.prod(batch), turns.shape[-1]
    episodes = jax.tree.map(lambda x: x.reshape(size, *x.shape[2:]), trajectory)
    actions, log_prob = episodes.actions(spec.max_action_tokens)
    turns = jnp.broadcast_to(turns, (*batch, count)).reshape(size, count)
    played = turns < episodes.turn_mask.sum(-1, keepdims=True)
    turns = jnp.where(played, turns, spec.max_turns).ravel()

    def play_chunk(forks: jax.Array) -> Trajectory:
        def source(field: Any) -> Any:
            return jax.tree.map(lambda x: x[forks // count], field)

        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, forks)
        start = Start(source(episodes.problem), source(episodes.reset_key), keys)
        script = Script(
            source(actions),
            source(log_prob),
            turns[forks],
            source(episodes.rollout_key),
        )
        return play_episodes(PolicyActor(policy, task), task, start, script=script)

    # Chunks are as large as the batch. Those that fork alike skip the same turns.
    order = jnp.argsort(turns, stable=True)
    chunks = order.reshape(count, size)
    if task.jittable:
        forks = jax.lax.map(play_chunk, chunks)
    else:
        forks = jax.tree.map(lambda *x: jnp.stack(x), *map(play_chunk, chunks))
    place = jnp.divmod(jnp.argsort(order).reshape(*batch, count), size)
    forks = forks[place]
    return forks, forks.token_mask.sum((-2, -1)).sum(
        where=played.reshape(*batch, count)
    )
