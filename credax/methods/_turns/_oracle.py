"""The reference that knows the truth."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_fields, check_range
from credax.credit import grpo_advantages, pooled, standardise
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
        label: The fact in the task's `info` that rates a turn; higher is better. `auto`
            takes `effect`, which tells harm from idleness, or else `useful`.
        weight: Of the label's term.
        noise: The chance that a label is mirrored, within the range of the batch's
            labels. Exact advantages have none.
    """

    label: str = "auto"
    weight: float = 1.0
    noise: float = 0.0

    def __post_init__(self) -> None:
        check_fields(self, weight=0)
        check_range("noise", self.noise, 0, 1)

    def check(self, task: Task) -> None:
        if not isinstance(task, Enumerated):
            check_info(self, task, self._fact(check_info(self, task)))

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        if isinstance(probes.task, Enumerated):
            tree = probes.task.tree
            exact = tree.advantages(probes.policy)[tree.find(trajectory)]
            return Credit.from_turns(trajectory, exact)
        mask = trajectory.turn_mask
        fact = self._fact(trajectory.info)
        labels = jnp.where(mask, trajectory.info[fact], 0).astype(jnp.float32)
        opposite = labels.min(initial=0) + labels.max(initial=1) - labels
        is_wrong = mask & jax.random.bernoulli(key, self.noise, mask.shape)
        labels = jnp.where(is_wrong, opposite, labels)
        eligible = mask & (trajectory.info.get("eligible", mask) != 0)
        process = standardise(pooled(labels), pooled(eligible), 0).reshape(mask.shape)
        outcome = grpo_advantages(trajectory.returns, mask.any(-1))[..., None]
        return Credit.from_turns(
            trajectory, outcome + self.weight * process, evidence={fact: labels}
        )

    def _fact(self, reported: Collection[str]) -> str:
        if self.label != "auto":
            return self.label
        return "effect" if "effect" in reported else "useful"
