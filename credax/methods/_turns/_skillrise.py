"""SkillRise: solving a task and rewriting the skill document are credited apart."""

from typing import Any

import jax

from credax._core.checks import check_fields, check_range
from credax.credit import skillrise_advantages
from credax.methods._labels import marked
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory


@built_in("skillrise")
class SkillRise(Method):
    """For a task that marks `info["rewrites"]`; see `credax.skillrise_advantages`.

    Cost: none.
    Fidelity: follows the paper's code (Yao, Chen et al., arXiv:2607.26784).

    Attributes:
        gamma: The discount per task.
        weight: Of the rewrites' advantages.
        penalty: For a turn that the task marks `malformed`.
        standardise: Whether to divide by the trials' standard deviation.
    """

    needs = frozenset({"info.rewrites"})

    gamma: float = 0.6
    weight: float = 1.0
    penalty: float = 0.05
    standardise: bool = False

    def __post_init__(self) -> None:
        check_range("gamma", self.gamma, 0, 1)
        check_fields(self, weight=0, penalty=0)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        advantages = skillrise_advantages(
            trajectory.reward,
            marked(trajectory, "rewrites"),
            trajectory.turn_mask,
            marked(trajectory, "malformed"),
            gamma=self.gamma,
            weight=self.weight,
            penalty=self.penalty,
            standardise=self.standardise,
        )
        return Credit.from_turns(trajectory, advantages)
