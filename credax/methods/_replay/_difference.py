"""Measures what each turn was worth by replaying the episode without it."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_choice
from credax.credit import difference_rewards
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory


@built_in("difference")
class DifferenceRewards(Method):
    """The return, less that of a replay with one turn changed and the same randomness.

    The replay does not depend on the action that it replaces, so this is unbiased.

    Cost: `n` episodes.
    Fidelity: credax's own.

    Attributes:
        change: Whether the turn is `redrawn` from the policy, or `silenced`.
    """

    needs = frozenset({"fork"})
    min_group_size = 1

    change: str = "redrawn"

    def __post_init__(self) -> None:
        check_choice("change", self.change, ("redrawn", "silenced"))

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask = trajectory.turn_mask
        each_turn = jnp.eye(mask.shape[-1], dtype=bool)
        replays = probes.replay(
            key, trajectory, fresh_luck=False, **{self.change: each_turn}
        )
        return Credit.from_turns(
            trajectory,
            difference_rewards(trajectory.returns, replays.returns, mask),
            evidence={"replayed": jnp.where(mask, replays.returns, 0.0)},
        )
