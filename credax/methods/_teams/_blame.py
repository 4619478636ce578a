"""Reward and blame: Shapley shares for successes, and preferences from failures."""

import dataclasses
from collections.abc import Set
from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_choice, check_fields, check_range
from credax.credit import SEARCHES, blame_labels, message_rewards, search_first_error
from credax.judges import Criterion
from credax.losses import dpo_loss
from credax.methods._labels import Judged, succeeded
from credax.methods._method import Credit, Extra
from credax.methods._registry import built_in
from credax.methods._teams._shapley import Coalitional
from credax.rollout import Probes
from credax.trajectory import Trajectory

_EFFECT = Criterion(
    fact="effect",
    question="What did this message do for the team?",
    options=("harmful", "uninformative", "helpful"),
    fallback="uninformative",
    step_scores=(0, 0.5, 1),
)
OFF_TRACK = Criterion(
    fact="off_track",
    question="Has the team made a mistake by now?",
    fallback="no",
    step_scores=(1, 0),
    hindsight=False,
)
_REPAIR = Criterion(
    fact="repair",
    question="Does this message try to mend an earlier mistake?",
    fallback="no",
    hindsight=False,
)


@built_in("reward_and_blame")
class RewardAndBlame(Coalitional, Judged):
    """A success is shared among messages. A failure's first error is trained against.

    The error is played again. If an alternative leads to success, the two form a pair,
    whose advantages are the slope of `credax.dpo_loss`. That is DPO's gradient only in
    the first epoch, and not with `sequence_mean`. The exact judge reads `effect`,
    `off_track` and `repair`.

    Cost: `2**N` replays for a success; verdicts and a few forks for a failure.
    Fidelity: our formulas, after the paper (Yang et al., arXiv:2511.10687).

    Attributes:
        budget: The most coalitions for a success; 0 plays all.
        search: For the first error: `bisect` or `linear`.
        blame_weight: Of a failure's labels; see `credax.blame_labels`.
        alternatives: How often the error is played again; 0 makes no pairs.
        preference_weight: Of the DPO loss.
        beta: DPO's.
        noise: The chance that a verdict is read wrongly.
    """

    min_group_size = 1

    search: str = "bisect"
    blame_weight: float = 0.5
    alternatives: int = 2
    preference_weight: float = 10.0
    beta: float = 0.1

    def __post_init__(self) -> None:
        Coalitional.__post_init__(self)
        Judged.__post_init__(self)
        check_choice("search", self.search, SEARCHES)
        check_fields(self, blame_weight=0, alternatives=0, preference_weight=0)
        check_range("beta", self.beta, 0, strict=True)

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return _EFFECT, OFF_TRACK, _REPAIR

    @property
    def needs(self) -> Set[str]:  # type: ignore[override]
        return Coalitional.needs | ({"reference"} if self.alternatives else set())

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        keys, won = jax.random.split(key, 5), succeeded(trajectory)
        mask = trajectory.turn_mask & (trajectory.info.get("rating", 0) == 0)
        shares = self._shares(keys[0], probes, trajectory, won)
        effect = self._ask(keys[1], probes, trajectory, _EFFECT, mask & won[..., None])
        rewards, _ = message_rewards(
            shares, trajectory.speakers, effect.choice - 1, mask
        )

        error = self._first_error(keys[2], probes, trajectory, mask & ~won[..., None])
        turns, blamed = jnp.arange(mask.shape[-1]), error[..., None]
        later = mask & (blamed >= 0) & (turns > blamed)
        repairs = self._ask(keys[3], probes, trajectory, _REPAIR, later).choice
        blame = blame_labels(error, repairs, mask)
        advantages = rewards + self.blame_weight * blame
        fields: dict[str, Any] = {"evidence": {"share": rewards, "blame": blame}}
        if self.alternatives:
            better, paired = self._better(keys[4], probes, trajectory, error)
            at_error = paired[..., None] & (turns == blamed)
            slope, loss = self._preference(probes, better, trajectory, at_error)
            advantages -= slope
            only_there = better.to_tokens(at_error) != 0
            fields["extra"] = Extra(
                dataclasses.replace(better, action_mask=only_there),
                better.to_tokens(slope),
            )
            fields["metrics"] = {"pairs": paired.sum(), "dpo_loss": loss}
        return Credit.from_turns(trajectory, advantages, **fields)

    def _first_error(
        self, key: jax.Array, probes: Probes, trajectory: Trajectory, mask: jax.Array
    ) -> jax.Array:
        def on_track(step: int, asked: jax.Array) -> jax.Array:
            own = jax.random.fold_in(key, step)
            return self._ask(own, probes, trajectory, OFF_TRACK, asked).choice == 0

        return search_first_error(on_track, mask, self.search)

    def _better(
        self, key: jax.Array, probes: Probes, trajectory: Trajectory, error: jax.Array
    ) -> tuple[Trajectory, jax.Array]:
        """A fork that differed at the error and succeeded, and whether one did."""
        spec, turn = probes.task.spec, error[..., None]
        starts = jnp.where(turn < 0, spec.max_turns, turn).repeat(self.alternatives, -1)
        forks = probes.fork(key, trajectory, starts)
        new, old = (
            x.actions(spec.max_action_tokens)[0].ids for x in (forks, trajectory)
        )
        differs = (new != old[:, :, None]).any(-1)
        usable = jnp.take_along_axis(differs, turn[..., None], -1)[..., 0]
        usable &= succeeded(forks) & (turn >= 0)
        return forks[*jnp.indices(error.shape), usable.argmax(-1)], usable.any(-1)

    def _preference(
        self, probes: Probes, chosen: Trajectory, rejected: Trajectory, turns: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The chosen turns' advantages, `[B, G, T]`, and the pairs' mean loss."""
        paired = turns.any(-1)
        ratios = [
            x.to_turns(x.log_prob - probes.reference_log_prob(x, paired)).sum(
                -1, where=turns
            )
            for x in (chosen, rejected)
        ]
        loss, slope = jax.value_and_grad(
            lambda ratio: dpo_loss(ratio, ratios[1], paired, beta=self.beta).sum()
        )(ratios[0])
        advantages = -self.preference_weight * slope[..., None] * turns
        return advantages, loss / jnp.maximum(paired.sum(), 1)
