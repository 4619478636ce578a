"""SPADER: searches are paid for the gold answers that they uncover."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_fields, check_range
from credax.credit import spader_advantages, spader_rewards
from credax.methods._labels import total
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory


@built_in("spader")
class SPADER(Method):
    """See `credax.spader_rewards` and `credax.spader_advantages`.

    `info["hits"]` says which gold answers a turn's observation holds. If questions
    differ in their number of answers, `info["wanted"]` marks the real ones.

    Use when: a question has many answers.
    Cost: none.
    Fidelity: follows the paper's code (Shi et al., arXiv:2606.00593).

    Attributes:
        alpha: The value of any answer.
        beta: The premium for one that no sibling found.
        decay: How fast that falls with each sibling that did.
        gamma: The discount per turn.
        cost: Of a search. The authors' code in effect has none.
        format_penalty: Taken from an episode that never answers: 1 in the paper's
            figure, and 0 in its code.
        count_ended: Whether a rollout that has ended counts in the baseline, as a 0.
    """

    needs = frozenset({"info.hits", "info.eligible", "info.answered"})

    alpha: float = 1.0
    beta: float = 4.0
    decay: float = 1.0
    gamma: float = 0.9
    cost: float = 0.0
    format_penalty: float = 0.0
    count_ended: bool = True

    def __post_init__(self) -> None:
        check_fields(self, alpha=0, beta=0, decay=0, cost=0, format_penalty=0)
        check_range("gamma", self.gamma, 0, 1)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        info, mask = trajectory.info, trajectory.turn_mask
        unanswered = total(trajectory, "answered") == 0
        rewards = spader_rewards(
            trajectory.returns - self.format_penalty * unanswered,
            info["hits"],
            mask,
            jnp.any(info["wanted"], (-3, -2)) if "wanted" in info else None,
            self.cost * info["eligible"],
            alpha=self.alpha,
            beta=self.beta,
            decay=self.decay,
        )
        advantages = spader_advantages(
            rewards, mask, gamma=self.gamma, count_ended=self.count_ended
        )
        return Credit.from_turns(
            trajectory, advantages, evidence={"turn reward": rewards}
        )
