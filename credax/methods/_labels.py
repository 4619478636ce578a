"""Labels of turns and episodes, from the task or a judge, read with some noise."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.checks import check_range
from credax.credit import observation_hashes
from credax.judges import Criterion, Verdicts
from credax.methods._method import Method
from credax.rollout import Probes
from credax.trajectory import Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judged(Method):
    """A method that asks the judge. With chance `noise`, a verdict is any other."""

    noise: float = 0.0

    def __post_init__(self) -> None:
        check_range("noise", self.noise, 0, 1)

    def _ask(
        self,
        key: jax.Array,
        probes: Probes,
        trajectory: Trajectory,
        criterion: Criterion,
        where: ArrayLike,
    ) -> Verdicts:
        judge_key, noise_key, other_key = jax.random.split(key, 3)
        verdicts = probes.judge(judge_key, trajectory, criterion, where)
        asked = trajectory.turn_mask & jnp.asarray(where, bool)
        count = len(criterion.options)
        choice = misread(
            noise_key, verdicts.choice, asked, self.noise, count, other_key
        )
        return dataclasses.replace(verdicts, choice=choice)


def misread(
    key: jax.Array,
    labels: jax.Array,
    where: jax.Array,
    noise: float,
    count: int = 2,
    other_key: jax.Array | None = None,
) -> jax.Array:
    """Replaces each label, with chance `noise`, by another of `count` labels."""
    if not noise:
        return labels
    shift = where & jax.random.bernoulli(key, noise, labels.shape)
    if other_key is not None:
        shift *= jax.random.randint(other_key, labels.shape, 1, count)
    return (labels + shift) % count


def total(trajectory: Trajectory, fact: str) -> jax.Array:
    """A scalar fact of the task's, summed over each episode."""
    return jnp.sum(trajectory.info[fact], -1, jnp.float32, where=trajectory.turn_mask)


def succeeded(trajectory: Trajectory) -> jax.Array:
    """Marks a full `success` if the task reports that, or else a positive return."""
    if "success" in trajectory.info:
        return total(trajectory, "success") > 1 - 1e-4
    return trajectory.returns > 0


def marked(trajectory: Trajectory, fact: str) -> jax.Array:
    """The turns that have a fact, `[B, G, T]`; none, if the task does not report it."""
    return trajectory.turn_mask & (trajectory.info.get(fact, 0) != 0)


def state_ids(trajectory: Trajectory) -> jax.Array:
    """The task's ids, or a hash of what a context was told since its last action."""
    if "state_id" in trajectory.info:
        return trajectory.info["state_id"][..., 0]
    hashes = observation_hashes(trajectory.tokens, trajectory.action_mask)
    ends = trajectory.turn_starts[..., None] - 1
    before = jnp.take_along_axis(trajectory._by_turn(hashes), ends, axis=-1)
    return before[..., 0] + trajectory.context


def action_ids(trajectory: Trajectory, width: int) -> jax.Array:
    if "action_id" in trajectory.info:
        return trajectory.info["action_id"][..., 0]
    actions = trajectory.actions(width)[0]
    tokens = jnp.where(actions.mask, actions.ids, -1)
    return observation_hashes(tokens, jnp.zeros(tokens.shape, bool))[..., -1]
