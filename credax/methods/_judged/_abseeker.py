"""ABSeeker: a judge scores each search against the clues behind the answer."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_choice, check_range
from credax.credit import ABSEEKER_POOLS, abseeker_advantages, abseeker_weights, last
from credax.judges import Criterion
from credax.methods._labels import Judged, succeeded, total
from credax.methods._method import Credit
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory

_SCORES = {"nothing": 1.0, "found": 1.8, "excluded": 1.4, "dismissed": 0.2}
_QUESTION = (
    "Compare it with the clues and the correct answer. Has it found or verified a true "
    "clue, excluded a wrong candidate, dismissed a true clue, or done nothing of these?"
)


@built_in("abseeker")
class ABSeeker(Judged):
    """Trains on turn scores alone; see `credax.abseeker_advantages`.

    The clues are the task's `evidence`, where the paper has an agent recover them. The
    judge names one event a turn, and a failure is neutral. The last turn scores twice
    the success. That is the paper's rubric: its code also marks down malformed turns
    and ignored clues. `warm_start.weights=abseeker` gives the paper's ABC-SFT.

    Use when: searches are long, and their clues are known.
    Cost: `n - 1` verdicts.
    Fidelity: follows the paper's code (Lu, Ye et al., arXiv:2608.05102).

    Attributes:
        gamma: The discount per turn.
        pool: `joint`, `separate` or `scaled_separate`.
        label: The fact that the exact judge reads: 0 for nothing, 1 for a clue found, 2
            for a candidate excluded and 3 for a clue dismissed.
        noise: The chance that a verdict is read wrongly.
    """

    needs = frozenset({"task_reward"})

    gamma: float = 0.25
    pool: str = "joint"
    label: str = "useful"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("gamma", self.gamma, 0, 1)
        check_choice("pool", self.pool, ABSEEKER_POOLS)

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        event = Criterion(
            fact=self.label,
            question=_QUESTION,
            options=tuple(_SCORES),
            fallback="nothing",
            hindsight=False,
            shows_answer=True,
            shows_evidence=True,
            step_scores=tuple(score / 2 for score in _SCORES.values()),
        )
        return (event,)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        scores = self._scores(key, probes, trajectory)
        advantages = abseeker_advantages(
            scores, trajectory.turn_mask, gamma=self.gamma, pool=self.pool
        )
        return Credit.from_turns(trajectory, advantages, evidence={"score": scores})

    def imitation_weights(
        self, key: jax.Array, probes: Probes, demonstrations: Trajectory
    ) -> jax.Array:
        return abseeker_weights(self._scores(key, probes, demonstrations))

    def _scores(
        self, key: jax.Array, probes: Probes, trajectory: Trajectory
    ) -> jax.Array:
        [event], final = self.criteria, last(trajectory.turn_mask)
        choice = self._ask(key, probes, trajectory, event, ~final).choice
        scores = jnp.array(list(_SCORES.values()))[choice]
        known = "success" in trajectory.info
        right = total(trajectory, "success") if known else succeeded(trajectory)
        scores = jnp.where(final, 2.0 * right[..., None], scores)
        return jnp.where(trajectory.turn_mask, scores, 0.0)
