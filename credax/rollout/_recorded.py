"""The least that brings an episode back, for a replay buffer."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from credax.rollout._actors import where
from credax.rollout._groups import in_groups
from credax.rollout._play import Script, Start, group_starts
from credax.rollout._probes import Probes
from credax.tasks import Spec
from credax.trajectory import Tokens, Trajectory


class Recorded(NamedTuple):
    """`N` episodes, as plain arrays."""

    problem: jax.Array
    keys: jax.Array  # The data of the reset and the rollout key, `[N, 2, ...]`.
    actions: Tokens  # `[N, T, A]`

    @classmethod
    def of(cls, trajectory: Trajectory, width: int) -> Self:
        """Records `[B, G]` episodes, whose actions have at most `width` tokens."""
        keys = jnp.stack([trajectory.reset_key, trajectory.rollout_key], -1)
        recorded = cls(
            trajectory.problem, jax.random.key_data(keys), trajectory.actions(width)[0]
        )
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), recorded)

    @classmethod
    def blank(cls, size: int, spec: Spec) -> Self:
        ids = jnp.zeros((size, spec.max_turns, spec.max_action_tokens), jnp.int32)
        keys = jax.random.key_data(jax.random.split(jax.random.key(0), (size, 2)))
        return cls(ids[:, 0, 0], keys, Tokens(ids, ids[..., 0]))


def play_or_repeat(
    key: jax.Array, probes: Probes, recorded: Recorded, repeated: jax.Array
) -> Trajectory:
    """Works like `probes.play`, but repeats the record where `repeated` `[B * G]`.

    Its log-probabilities are the current policy's, so that clipping starts from there.
    """
    policy, task, size = probes.policy, probes.task, probes.group_size
    keys = jax.random.wrap_key_data(recorded.keys)
    start = where(
        repeated,
        Start(recorded.problem, keys[:, 0], keys[:, 1]),
        group_starts(key, probes.problems, size),
    )
    script = Script(
        recorded.actions,
        jnp.zeros(recorded.actions.ids.shape),
        repeated * task.spec.max_turns,
        start.rollout_key,
    )
    played, written = probes.generator.play(policy, task, start, script)
    scores, read = probes.generator.action_log_probs(policy, task, played, repeated)
    probes.spend("play", written)
    probes.spend("rescore", read)
    return in_groups(
        dataclasses.replace(played, log_prob=played.log_prob + scores), size
    )
