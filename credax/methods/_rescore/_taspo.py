"""TASPO: each episode is scored again under a hint from a successful sibling."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from credax._core.checks import InputError, check_range
from credax.credit import pooled, taspo_advantages, taspo_shifts
from credax.judges import Criterion
from credax.methods._labels import marked, succeeded
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.methods._rescore._analyser import ANALYSER
from credax.rollout import Probes
from credax.tasks import QA, Env, Task
from credax.trajectory import Trajectory


@built_in("taspo")
class TASPO(Method):
    """Favours the turns that a hint makes likelier; see `credax.taspo_advantages`.

    By default the task writes the hint from the shortest success other than the episode
    itself, which is like the paper's weaker ablations. `analyser` is its full method.
    With `sequence_mean` aggregation the loss is the paper's, in which an episode's
    turns count alike. Only the tokens that `info["executed"]` marks are compared, if
    the task has it. An episode with a malformed turn gets plain GRPO.

    Use when: the policy can use hints, and groups hold a success.
    Cost: one pass; with `analyser`, also two calls to the judge for some groups.
    Fidelity: follows the paper's code (Yang et al., arXiv:2608.31077); our own prompts.

    Attributes:
        strength: From 0, which leaves GRPO's advantages, to 1.
        temperature: The shift in log-probability that counts as large.
        per_token: The paper's ablation: a weight for each token, reasoning included.
        analyser: The `openai` judge draws rules from a group's successes, and picks up
            to 8 for each episode. A rule counts only if its quotations are true, and
            another success backs it. It is for `qa` and `env`.
    """

    needs = frozenset({"hint"})
    paper_loss: ClassVar = {"aggregation": "sequence_mean"}

    strength: float = 0.4
    temperature: float = 0.5
    per_token: bool = False
    analyser: bool = False

    def __post_init__(self) -> None:
        check_range("strength", self.strength, 0, 1)
        check_range("temperature", self.temperature, 0, strict=True)

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return (ANALYSER,) * self.analyser

    def check(self, task: Task) -> None:
        super().check(task)
        if task.spec.max_contexts > 1 and "memoryless" not in task.provides:
            raise InputError("TASPO needs a task with one context, or history=false")
        if self.analyser and not isinstance(task, QA | Env):
            raise InputError("TASPO's analyser needs the task qa or env")

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask, returns = trajectory.turn_mask, trajectory.returns
        guides, guided = _guides(trajectory)
        guided &= ~marked(trajectory, "malformed").any(-1)
        if self.analyser:
            sound = succeeded(trajectory) & guided.any(-1, keepdims=True)
            sound = sound[..., None] & ~marked(trajectory, "malformed")
            written = probes.judge(key, trajectory, ANALYSER, sound).written
            advice = jnp.reshape(written, (*guided.shape, 1, -1))
            guided &= advice[..., 0, 0] != 0
            info = guides.info | {"advice": advice.repeat(mask.shape[-1], -2)}
            guides = dataclasses.replace(guides, info=info)
        hinted = probes.hinted_log_prob(trajectory, guides, guided)
        hinted = jnp.where(guided[..., None, None], hinted, jnp.nan)

        width = probes.task.spec.max_action_tokens
        actions, plain = trajectory.actions(width)
        shifts = taspo_shifts(
            dataclasses.replace(trajectory, log_prob=hinted).actions(width)[1],
            plain,
            actions.mask & trajectory.info.get("executed", True),
        )
        lengths = jnp.maximum(actions.length, 1)
        typical = actions.length.sum(-1) / jnp.maximum(mask.sum(-1), 1)
        fields: dict[str, Any] = {
            "weights": trajectory.to_tokens(typical[..., None] / lengths),
            "evidence": {"shift": jnp.nan_to_num(shifts)},
            "metrics": {"guided": guided.mean()},
        }
        options = {"strength": self.strength, "temperature": self.temperature}
        if not self.per_token:
            advantages = taspo_advantages(returns, shifts, mask, **options)
            return Credit.from_turns(trajectory, advantages, **fields)
        by_token = taspo_advantages(
            returns,
            pooled(hinted - trajectory.log_prob),
            pooled(trajectory.action_mask),
            **options,
        ).reshape(hinted.shape)
        by_turn = trajectory.to_turns(by_token) / lengths
        return Credit(advantages=by_token, turn_credit=by_turn, **fields)


def _guides(trajectory: Trajectory) -> tuple[Trajectory, jax.Array]:
    """Picks each episode's guide, and marks those with one in an untied group."""
    groups, size = trajectory.truncated.shape
    others = succeeded(trajectory)[:, None, :] & ~jnp.eye(size, dtype=bool)
    turns = jnp.where(others, trajectory.turn_mask.sum(-1)[:, None, :], jnp.inf)
    untied = jnp.ptp(trajectory.returns, -1, keepdims=True) > 0
    guides = trajectory[jnp.arange(groups)[:, None], turns.argmin(-1)]
    return guides, others.any(-1) & untied
