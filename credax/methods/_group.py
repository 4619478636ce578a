"""Baselines that give every turn of an episode the same advantage."""

import dataclasses
from typing import Any, ClassVar

import jax

from credax._options import check_choice
from credax.credit import dr_grpo_advantages, grpo_advantages, rloo_advantages
from credax.methods._method import Credit, Method
from credax.rollout import Probes
from credax.trajectory import Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class GRPO(Method):
    """Standardises summed rewards within each group; see `credax.grpo_advantages`."""

    ddof: int = 1

    def __post_init__(self) -> None:
        check_choice("ddof", self.ddof, (0, 1))

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        played = trajectory.turn_mask.any(-1)
        advantages = grpo_advantages(trajectory.returns, played, ddof=self.ddof)
        return Credit.from_turns(trajectory, advantages[..., None])


@dataclasses.dataclass(frozen=True, kw_only=True)
class DrGRPO(Method):
    """Subtracts the group's mean; see `credax.dr_grpo_advantages`."""

    paper_loss: ClassVar = {"aggregation": "constant"}

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        played = trajectory.turn_mask.any(-1)
        advantages = dr_grpo_advantages(trajectory.returns, played)
        return Credit.from_turns(trajectory, advantages[..., None])


@dataclasses.dataclass(frozen=True, kw_only=True)
class RLOO(Method):
    """Subtracts the siblings' mean summed reward; see `credax.rloo_advantages`."""

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        advantages = rloo_advantages(trajectory.returns, trajectory.turn_mask.any(-1))
        return Credit.from_turns(trajectory, advantages[..., None])
