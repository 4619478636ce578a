"""The reference that knows the truth."""

from typing import Any

import jax

from credax._core.checks import check_fields, check_range
from credax.credit import grpo_advantages, pooled, standardise
from credax.methods._labels import marked, misread
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Enumerated, Probes
from credax.tasks import Task, check_info
from credax.trajectory import Trajectory


@built_in("oracle")
class Oracle(Method):
    """Exact advantages on an `Enumerated` task, and otherwise the task's own labels.

    With labels, a turn gets GRPO's advantage plus `weight` times its label,
    standardised over the group's eligible turns. That is a well-informed reference, not
    a bound. Neither kind of knowledge is charged any tokens.

    Cost: none counted.
    Fidelity: a reference.

    Attributes:
        label: The fact in the task's `info` that marks a useful turn.
        weight: Of the label's term.
        noise: The chance that a label is read wrongly. Exact advantages have none.
    """

    label: str = "useful"
    weight: float = 1.0
    noise: float = 0.0

    def __post_init__(self) -> None:
        check_fields(self, weight=0)
        check_range("noise", self.noise, 0, 1)

    def check(self, task: Task) -> None:
        if not isinstance(task, Enumerated):
            check_info(self, task, self.label)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        if isinstance(probes.task, Enumerated):
            tree = probes.task.tree
            exact = tree.advantages(probes.policy)[tree.find(trajectory)]
            return Credit.from_turns(trajectory, exact)
        mask = trajectory.turn_mask
        labels = misread(key, 1.0 * marked(trajectory, self.label), mask, self.noise)
        eligible = mask & (trajectory.info.get("eligible", mask) != 0)
        process = standardise(pooled(labels), pooled(eligible), 0).reshape(mask.shape)
        outcome = grpo_advantages(trajectory.returns, mask.any(-1))[..., None]
        return Credit.from_turns(
            trajectory, outcome + self.weight * process, evidence={self.label: labels}
        )
