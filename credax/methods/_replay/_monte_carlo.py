"""Measures the value before each turn by playing on from there."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_fields
from credax.credit import monte_carlo_advantages
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory


@built_in("monte_carlo")
class MonteCarlo(Method):
    """VinePPO's step values; see `credax.monte_carlo_advantages`.

    The continuations are not charged `loss.kl_reward_weight`.

    Cost: `n * continuations` episodes.
    Fidelity: VinePPO's, without whitening.

    Attributes:
        continuations: How many are played from the state before each turn.
    """

    needs = frozenset({"fork"})
    min_group_size = 1

    continuations: int = 4

    def __post_init__(self) -> None:
        check_fields(self, continuations=1)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask = trajectory.turn_mask
        turns = jnp.arange(mask.shape[-1])
        starts = turns.repeat(self.continuations)
        forks = probes.fork(key, trajectory, starts)
        returns = forks.reward.sum(-1, where=turns >= starts[:, None])
        returns = returns.reshape(*mask.shape, self.continuations)
        return Credit.from_turns(
            trajectory,
            monte_carlo_advantages(trajectory.reward, returns, mask),
            evidence={"value": jnp.where(mask, returns.mean(-1), 0.0)},
        )
