"""After CAPF: training may ask for feedback, at the price of some credit."""

from typing import Any

import jax

from credax._core.checks import check_range
from credax.credit import capf_advantages
from credax.methods._labels import marked
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory


@built_in("capf")
class CAPF(Method):
    """Shrinks the return up to each feedback call; see `credax.capf_advantages`.

    The formula is credax's reconstruction from the paper's abstract. The task marks a
    call by `info["feedback"]`; where it does not, as when held out, there are none. The
    policy must try a check to learn from one: on `hops`, set `draft_rate`. On `qa` only
    the prompt offers it.

    Use when: the policy almost never succeeds unaided.
    Cost: none.
    Fidelity: our formulas, after the paper (Chen et al., arXiv:2606.01830).

    Attributes:
        retention: The share of credit that passes back over a call. The paper's value
            is not known.
    """

    needs = frozenset({"feedback"})

    retention: float = 0.8

    def __post_init__(self) -> None:
        check_range("retention", self.retention, 0, 1)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask = trajectory.turn_mask
        calls = marked(trajectory, "feedback")
        advantages = capf_advantages(
            trajectory.returns, calls, mask, retention=self.retention
        )
        return Credit.from_turns(trajectory, advantages)
