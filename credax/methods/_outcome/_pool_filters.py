"""S³-R1 and SearchArt: a reward for recall, and a filter on the pool of questions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import check_fields, check_range
from credax.credit import grpo_advantages, s3r1_keep, searchart_keep
from credax.methods._labels import marked, succeeded, total
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes, demonstrate
from credax.tasks import Task, ask_task, check_needs
from credax.trajectory import Tokens, Trajectory, join

_DEMONSTRATIONS = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Filtering(Method):
    needs = frozenset({"info.recall", "info.eligible", "info.answered"})
    filter: bool = False
    attempts: int = 8
    threshold: float = 0.5

    def __post_init__(self) -> None:
        check_fields(self, attempts=1)
        check_range("threshold", self.threshold, 0, 1)

    @property
    def filters_pool(self) -> bool:
        return self.filter

    def check(self, task: Task) -> None:
        super().check(task)
        if self.filter:
            check_needs("the filter", task, {"gold", "demonstrate", "evidence"})

    def _try_out(self, key: jax.Array, probes: Probes) -> tuple[jax.Array, Trajectory]:
        """Whether each of the policy's attempts succeeds, and the script's best."""
        play_key, script_key = jax.random.split(key)
        attempts = probes.play(play_key, group_size=self.attempts)
        return succeeded(attempts), best_demonstration(script_key, probes)


@built_in("s3_r1")
class S3R1(_Filtering):
    """GRPO on the outcome mixed with the recall of evidence.

    The formulas are credax's reconstruction from the paper's abstract. In the filter,
    `credax.s3r1_keep`, the reader is the policy, and its score is the chance per token
    that it gives the gold answer: after the task's evidence, and after the searches of
    the task's script. The filter needs `gold`, `evidence` and `demonstrate`, and runs
    after the warm start.

    Use when: gold documents are known, and right answers are rare.
    Cost: none, but for the filter.
    Fidelity: our formulas, after the paper (Goel et al., arXiv:2605.01248).

    Attributes:
        weight: Of the recall, from 0 to 1.
        filter: Whether to filter the pool before training.
        attempts: Of the policy on each question. One that it always solves is dropped.
        threshold: The least score of the reader.
    """

    weight: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("weight", self.weight, 0, 1)

    def select(self, key: jax.Array, probes: Probes) -> jax.Array:
        solved, searched = self._try_out(key, probes)
        return s3r1_keep(
            chance_given_evidence(probes, searched),
            chance_after(probes, searched, searches=True),
            solved,
            threshold=self.threshold,
        )

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        rewards = self.weight * total(trajectory, "recall")
        return _credit(trajectory, rewards + (1 - self.weight) * trajectory.returns)


@built_in("searchart")
class SearchArt(_Filtering):
    """GRPO on the outcome, the format and the recall, without tied groups.

    The reward's terms follow reports of arXiv:2607.24850, and its weights are credax's.
    In the filter, `credax.searchart_keep`, the policy is the closed-book and the weak
    solver. The task's script is the strong one, and must find all the evidence.
    `warm_start.weights=searchart` imitates only such demonstrations.

    Use when: the pool holds easy or broken questions.
    Cost: none, but for the filter.
    Fidelity: follows reports of the paper (Mei, Yu et al., arXiv:2607.24850).

    Attributes:
        format_weight: Paid for an episode that answers, and has no malformed turn.
        step_weight: Of the recall.
        filter: Whether to filter the pool before training.
        attempts: Of the policy on each question; it may solve at most half.
        threshold: A question counts as solved closed-book if the gold answer's chance
            per token is above this.
    """

    format_weight: float = 0.1
    step_weight: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fields(self, format_weight=0, step_weight=0)

    def select(self, key: jax.Array, probes: Probes) -> jax.Array:
        solved, searched = self._try_out(key, probes)
        unaided = chance_after(probes, searched, searches=False) > self.threshold
        return searchart_keep(unaided, solved, grounded(searched))

    def imitation_weights(
        self, key: jax.Array, probes: Probes, demonstrations: Trajectory
    ) -> jax.Array:
        return 1.0 * (grounded(demonstrations)[..., None] & demonstrations.turn_mask)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        malformed = marked(trajectory, "malformed")
        tidy = (total(trajectory, "answered") > 0) & ~malformed.any(-1)
        rewards = trajectory.returns + self.format_weight * tidy
        rewards += self.step_weight * total(trajectory, "recall")
        # As in DAPO, a tied group also leaves the loss's denominator.
        written = trajectory.action_mask
        kept = written & (jnp.ptp(rewards, -1) > 0)[:, None, None, None]
        weights = kept * written.sum() / jnp.maximum(kept.sum(), 1)
        return _credit(trajectory, rewards, weights=weights)


def _credit(trajectory: Trajectory, rewards: jax.Array, **fields: Any) -> Credit:
    advantages = grpo_advantages(rewards, trajectory.turn_mask.any(-1), ddof=0)
    evidence = {"recall": trajectory.info["recall"]}
    return Credit.from_turns(
        trajectory, advantages[..., None], evidence=evidence, **fields
    )


def grounded(trajectory: Trajectory) -> jax.Array:
    """Whether each episode found all the evidence, and answered rightly."""
    return succeeded(trajectory) & (total(trajectory, "recall") > 1 - 1e-4)


def best_demonstration(key: jax.Array, probes: Probes) -> Trajectory:
    """Returns the scripted try that found most, `[B, 1]`, preferring a success."""
    tries = demonstrate(key, probes.task, probes.problems, group_size=_DEMONSTRATIONS)
    merit = total(tries, "recall") + 1e-3 * succeeded(tries)
    return tries[jnp.arange(len(tries))[:, None], merit.argmax(-1)[:, None]]


def chance_after(probes: Probes, episodes: Trajectory, *, searches: bool) -> jax.Array:
    """The gold answer's chance per token, with all of an episode's searches or none."""
    mask = jnp.full((1, episodes.turn_mask.shape[-1]), searches)
    return jnp.exp(probes.answer_log_prob(episodes, mask, blank=False)[:, 0, 0])


def chance_given_evidence(probes: Probes, episodes: Trajectory) -> jax.Array:
    """The same, with the task's own evidence in place of the searches."""
    task, episodes = probes.task, episodes[:, 0]
    gold = ask_task(task, "gold", episodes)
    length = (episodes.token_mask & (episodes.turn < 0))[:, 0].sum(-1)
    prompt = Tokens(episodes.tokens[:, 0], length)
    context = join(prompt, ask_task(task, "evidence", episodes), gold.lead_in)
    return jnp.exp(probes.rescore(context, gold.answer) / gold.answer.length)
