"""Turn-level baselines that need nothing but the episodes themselves."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from credax._options import check_fields, check_range
from credax.credit import gigpo_advantages, mt_grpo_advantages, turn_rloo_advantages
from credax.credit._masked import last
from credax.methods._labels import check_info, read_label
from credax.methods._method import Credit, Method
from credax.rollout import Probes
from credax.tasks import Task
from credax.trajectory import Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class TurnRLOO(Method):
    """Returns-to-go less the siblings'; see `credax.turn_rloo_advantages`."""

    gamma: float = 1.0

    def __post_init__(self) -> None:
        check_range("gamma", self.gamma, 0, 1)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        advantages = turn_rloo_advantages(
            trajectory.reward, trajectory.turn_mask, gamma=self.gamma
        )
        return Credit.from_turns(trajectory, advantages)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GiGPO(Method):
    """Compares turns that follow the same observation, token for token.

    The options are those of `credax.gigpo_advantages`.
    """

    gamma: float = 0.95
    weight: float = 1.0
    divide_by_std: bool = False
    count_turns: bool = False

    def __post_init__(self) -> None:
        check_range("gamma", self.gamma, 0, 1)
        check_fields(self, weight=0)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        advantages = gigpo_advantages(
            trajectory.reward,
            _observation_ids(trajectory),
            trajectory.turn_mask,
            **dataclasses.asdict(self),
        )
        return Credit.from_turns(trajectory, advantages)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MTGRPO(Method):
    """Standardises turn rewards and the outcome apart; see `credax.mt_grpo_advantages`.

    Attributes:
        alpha: The discount per turn.
        weight: Of the turn terms.
        label: A fact in the task's `info` to use as the turn reward, as the paper uses
            a check of what was retrieved. By default the turn rewards are the task's
            own, and the last turn's is the outcome.
        noise: The chance that a label is read wrongly.
    """

    alpha: float = 1.0
    weight: float = 1.0
    label: str = ""
    noise: float = 0.0

    def __post_init__(self) -> None:
        check_range("alpha", self.alpha, 0, 1)
        check_range("noise", self.noise, 0, 1)
        check_fields(self, weight=0)

    def check(self, task: Task) -> None:
        super().check(task)
        if self.label:
            check_info(self, task, self.label)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask = trajectory.turn_mask
        if self.label:
            outcome = trajectory.returns
            earned = read_label(key, trajectory, self.label, self.noise)
        else:
            outcome = trajectory.reward.sum(-1, where=last(mask))
            earned = jnp.where(last(mask), 0.0, trajectory.reward)
        advantages = mt_grpo_advantages(
            outcome, earned, mask, alpha=self.alpha, weight=self.weight
        )
        return Credit.from_turns(
            trajectory, advantages, evidence={"turn reward": earned}
        )


def _observation_ids(trajectory: Trajectory) -> jax.Array:
    """Hashes what each turn's context was told since its last action, `[B, G, T]`."""
    acted, index = trajectory.action_mask, jnp.arange(trajectory.tokens.shape[-1])
    last_action = jax.lax.cummax(jnp.where(acted, index, -1), axis=acted.ndim - 1)

    def mix(value: jax.Array, salt: jax.Array) -> jax.Array:
        return jax.random.bits(jax.random.fold_in(jax.random.key(salt), value))

    mixed = jnp.vectorize(mix)(trajectory.tokens, index - last_action)
    totals = jnp.where(acted, 0, mixed).cumsum(-1)

    def at(field: jax.Array, places: jax.Array) -> jax.Array:
        rows = jnp.take_along_axis(field, trajectory.context[..., None], axis=-2)
        return jnp.take_along_axis(rows, places[..., None], axis=-1)[..., 0]

    end = trajectory.turn_starts - 1
    start = at(last_action, end)
    hashes = at(totals, end) - jnp.where(start < 0, 0, at(totals, start))
    return hashes.astype(jnp.int32) + trajectory.context
