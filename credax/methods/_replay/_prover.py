"""ProVer: a segment of one success is proposed, and forks measure its value."""

from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_choice, check_fields
from credax.credit import dr_grpo_advantages, last, prover_advantages, prover_source
from credax.judges import Criterion
from credax.methods._labels import Judged, marked, misread, succeeded
from credax.methods._method import Credit
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.trajectory import Trajectory

_CONTRAST = " It was if it avoids a mistake that recurs in the failed attempts."


@built_in("prover")
class ProVer(Judged):
    """Adds a verified gain in success to a few turns; see `credax.prover_advantages`.

    A segment holds no malformed or failed call, and not the last. It is proposed in the
    shortest success of a group where under half succeeded. The gain is cut off at 0, so
    a useless segment earns a little on average.

    Use when: successes are rare, and depend on a few turns.
    Cost: 16 episodes for some groups.
    Fidelity: follows reports of the paper (Jung et al., arXiv:2609.36178); our prompt.

    Attributes:
        proposer: `judge` takes the last run of turns that the judge marks.
            `departure` takes the first turn by which most failures had acted otherwise.
            `random` is the paper's control.
        failures: How many of the group's failures a language model sees previews of.
            The paper's judge can also search them, and names a whole segment.
        continuations: How many are played from either side of the segment.
        weight: Of the bonus.
        max_turns: The longest segment.
        label: The fact that the exact judge reads.
        noise: The chance that a verdict is read wrongly.
    """

    needs = frozenset({"fork"})
    min_group_size = 3

    proposer: str = "judge"
    failures: int = 3
    continuations: int = 8
    weight: float = 1.0
    max_turns: int = 4
    label: str = "useful"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("proposer", self.proposer, ("judge", "departure", "random"))
        check_fields(self, failures=0, continuations=1, weight=0, max_turns=1)

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        question = (
            "The episode succeeded, where most attempts fail. Was this turn pivotal?"
        )
        question += _CONTRAST * bool(self.failures)
        pivotal = Criterion(
            fact=self.label,
            question=question,
            fallback="no",
            step_scores=(0, 1),
            shows_failures=bool(self.failures),
        )
        return (pivotal,) if self.proposer == "judge" else ()

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        propose_key, fork_key = jax.random.split(key)
        mask, won = trajectory.turn_mask, succeeded(trajectory)
        index, size = prover_source(won, mask), mask.shape[-1]
        groups = jnp.arange(len(index))[:, None]
        source = trajectory[groups, index[:, None]]
        allowed = source.turn_mask & ~last(source.turn_mask)
        allowed &= ~marked(source, "malformed") & ~marked(source, "tool_errors")
        allowed &= (index >= 0)[:, None, None]

        if self.proposer == "judge":
            # Only a text is read by a model. Over half of an eligible group failed.
            count = min(self.failures, won.shape[1] // 2 + 1) * (
                not probes.task.jittable
            )
            failed = jnp.argsort(won, stable=True)[:, :count]
            shown = trajectory[groups, jnp.hstack([index[:, None], failed])]
            allowed &= self._pivotal(propose_key, probes, shown, allowed)
        elif self.proposer == "departure":
            width = probes.task.spec.max_action_tokens
            allowed &= _departure(trajectory, source, ~won, width)
        segment = self._segment(propose_key, allowed[:, 0])

        valid = segment[:, :1] >= 0
        starts = jnp.where(valid, segment + jnp.array([0, 1]), size)
        copies = trajectory[groups, index[:, None].repeat(self.continuations, 1)]
        outcomes = succeeded(probes.fork(fork_key, copies, starts[:, None]))
        before, after = outcomes[..., 0], outcomes[..., 1]
        advantages = prover_advantages(
            won,
            mask,
            segment,
            before,
            after,
            weight=self.weight,
            max_turns=self.max_turns,
        )
        bonus = advantages - dr_grpo_advantages(won, mask.any(-1))[..., None]
        outcome = dr_grpo_advantages(trajectory.returns, mask.any(-1))[..., None]
        gained = after.sum(-1) > before.sum(-1)
        return Credit.from_turns(
            trajectory,
            outcome + bonus,
            evidence={"bonus": jnp.where(mask, bonus, 0.0)},
            metrics={"proposed": valid.mean(), "accepted": gained.mean()},
        )

    def _pivotal(
        self, key: jax.Array, probes: Probes, shown: Trajectory, allowed: jax.Array
    ) -> jax.Array:
        """Marks the pivotal turns of each group's first `shown` one, `[B, 1, T]`."""
        judge_key, noise_key, other_key = jax.random.split(key, 3)
        asked = jnp.zeros_like(shown.turn_mask).at[:, :1].set(allowed)
        choice = probes.judge(judge_key, shown, self.criteria[0], asked).choice[:, :1]
        return misread(noise_key, choice, allowed, self.noise, 2, other_key) == 1

    def _segment(self, key: jax.Array, allowed: jax.Array) -> jax.Array:
        """The first and last turn of a run of allowed ones, `[B, 2]`; -1 if none is."""
        size = allowed.shape[-1]
        first, final = jnp.divmod(jnp.arange(size * size), size)
        turns = jnp.arange(size)
        inside = (first[:, None] <= turns) & (turns <= final[:, None])
        fits = (allowed[:, None] | ~inside).all(-1)
        fits &= (first <= final) & (final - first < self.max_turns)
        merit = 1.0 * size * final - first  # The latest end, and then the longest.
        if self.proposer == "random":
            merit = jax.random.uniform(key, fits.shape)
        best = jnp.where(fits, merit, -jnp.inf).argmax(-1)
        segment = jnp.stack([first[best], final[best]], -1)
        return jnp.where(fits.any(-1, keepdims=True), segment, -1)


def _departure(
    trajectory: Trajectory, source: Trajectory, failed: jax.Array, width: int
) -> jax.Array:
    """True at the first turn by which most failures have differed, `[B, 1, T]`."""
    differs = (trajectory.actions(width)[0].ids != source.actions(width)[0].ids).any(-1)
    share = (differs.cumsum(-1) > 0).mean(1, where=failed[..., None], keepdims=True)
    return (share > 0.5).cumsum(-1) == 1
