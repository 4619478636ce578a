"""After CAPF: training may ask for feedback, at the price of some credit."""

import dataclasses
from typing import Any, ClassVar

import jax

from credax._options import check_range
from credax.credit import capf_advantages
from credax.methods._labels import marked
from credax.methods._method import Credit, Method
from credax.rollout import Probes
from credax.trajectory import Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class CAPF(Method):
    """Shrinks the return up to each feedback call; see `credax.capf_advantages`.

    The formula is credax's reconstruction from the paper's abstract. The task marks a
    call by `info["feedback"]`; where it does not, as when held out, there are none.

    Attributes:
        retention: The share of credit that passes back over a call. The paper's value
            is not known.
    """

    needs: ClassVar[frozenset[str]] = frozenset({"feedback"})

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
