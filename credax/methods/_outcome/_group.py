"""Baselines that give every turn of an episode the same advantage."""

from typing import Any, ClassVar

import jax

from credax._core.checks import check_choice
from credax.credit import dr_grpo_advantages, grpo_advantages, rloo_advantages
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory


@built_in("grpo")
class GRPO(Method):
    """Standardises summed rewards within each group; see `credax.grpo_advantages`.

    Cost: none.
    Fidelity: verl's formula.

    Attributes:
        ddof: 1 for the sample standard deviation, and 0 for the population's.
    """

    ddof: int = 1

    def __post_init__(self) -> None:
        check_choice("ddof", self.ddof, (0, 1))

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        played = trajectory.turn_mask.any(-1)
        advantages = grpo_advantages(trajectory.returns, played, ddof=self.ddof)
        return Credit.from_turns(trajectory, advantages[..., None])


@built_in("dr_grpo")
class DrGRPO(Method):
    """Subtracts the group's mean; see `credax.dr_grpo_advantages`.

    Cost: none.
    Fidelity: verl's formula.
    """

    paper_loss: ClassVar = {"aggregation": "constant"}

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        played = trajectory.turn_mask.any(-1)
        advantages = dr_grpo_advantages(trajectory.returns, played)
        return Credit.from_turns(trajectory, advantages[..., None])


@built_in("rloo")
class RLOO(Method):
    """Subtracts the siblings' mean summed reward; see `credax.rloo_advantages`.

    Cost: none.
    Fidelity: verl's formula.
    """

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        advantages = rloo_advantages(trajectory.returns, trajectory.turn_mask.any(-1))
        return Credit.from_turns(trajectory, advantages[..., None])
