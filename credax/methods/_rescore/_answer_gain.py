"""Credit for each turn by how much it raised the likelihood of the gold answer."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax.credit import (
    GAIN_KINDS,
    IGPO_POOLS,
    igpo_advantages,
    igpo_gains,
    lapo_advantages,
)
from credax.games import leave_one_out_plan, shapley_plan
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.rollout import Probes
from credax.tasks import Task
from credax.trajectory import Trajectory

_MAX_SHAPLEY_TURNS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class _NeedsGold(Method):
    needs = frozenset({"info.eligible", "info.answered", "gold"})


@dataclasses.dataclass(frozen=True, kw_only=True)
class _AnswerGain(_NeedsGold):
    """LAPO's rule, fed with some attribution of the gold answer's likelihood."""

    weight: float = 0.5
    gate: bool = True

    def __post_init__(self) -> None:
        check_fields(self, weight=0)

    @abc.abstractmethod
    def _gains(self, probes: Probes, trajectory: Trajectory, turns: int) -> jax.Array:
        """Shares the answer's mean log-probability among turns, `[B, G, T]`."""

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        eligible = trajectory.info["eligible"].astype(bool)
        gains = self._gains(probes, trajectory, eligible.shape[-1])
        gains = jnp.where(eligible & jnp.isfinite(gains), gains, 0.0)
        advantages = lapo_advantages(
            trajectory.returns,
            gains,
            eligible,
            trajectory.turn_mask,
            weight=self.weight,
            gate=self.gate,
        )
        return Credit.from_turns(
            trajectory,
            advantages,
            evidence={"gain": gains},
            metrics={"mean_gain": gains.sum() / jnp.maximum(eligible.sum(), 1)},
        )


@built_in("lapo")
class LAPO(_AnswerGain):
    """Blanks out one search turn at a time; see `credax.lapo_advantages`.

    A turn's gain is what the gold answer loses in mean log-probability when the turn is
    blanked. Unlike in the paper's code, a group with no search gets plain GRPO, no
    context is cut to 4,096 tokens, and the ablations' entropy and KL scores are
    missing. Of several contexts, only the last turn's is scored.

    Cost: `n + 1` scorings.
    Fidelity: follows the paper's code (arXiv:2607.13501).

    Attributes:
        weight: Of the turn term beside the outcome term; see `credax.lapo_advantages`.
        gate: Whether to zero turn terms whose sign differs from their gain's.
        direction: `backward` removes a turn from the finished episode. `forward`, the
            paper's ablation, compares the episode just after the turn and just before.
    """

    direction: str = "backward"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("direction", self.direction, ("backward", "forward"))

    def _gains(self, probes: Probes, trajectory: Trajectory, turns: int) -> jax.Array:
        if self.direction == "forward":
            return jnp.diff(_after_each_turn(probes, trajectory))
        plan = leave_one_out_plan(turns)
        return plan.attribute(probes.answer_log_prob(trajectory, plan.masks)).values


@built_in("shapley")
class ShapleyTurns(_AnswerGain):
    """LAPO's rule with exact Shapley values of the same game.

    Two searches that found the same fact share the credit, where LAPO gives both about
    0.

    Cost: `2**n` scorings, for at most 10 turns.
    Fidelity: credax's own.

    Attributes:
        weight: Of the turn term beside the outcome term; see `credax.lapo_advantages`.
        gate: Whether to zero turn terms whose sign differs from their gain's.
    """

    def check(self, task: Task) -> None:
        super().check(task)
        if task.spec.max_turns > _MAX_SHAPLEY_TURNS:
            raise InputError(
                f"shapley takes at most {_MAX_SHAPLEY_TURNS} turns, but the task has "
                f"{task.spec.max_turns}; use lapo"
            )

    def _gains(self, probes: Probes, trajectory: Trajectory, turns: int) -> jax.Array:
        plan = shapley_plan(turns)
        return plan.attribute(probes.answer_log_prob(trajectory, plan.masks)).values


@built_in("igpo")
class IGPO(_NeedsGold):
    """Pays each turn its forward gain; see `credax.igpo_advantages`.

    Cost: `n + 1` scorings.
    Fidelity: follows the paper's code.

    Attributes:
        kind: Whether gains are differences of `prob` or of `log_prob`.
        pool: Whether gains and outcomes are standardised as one (`joint`) or
            `separate`.
        gamma: The discount per turn.
    """

    kind: str = "prob"
    pool: str = "joint"
    gamma: float = 1.0

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, GAIN_KINDS)
        check_choice("pool", self.pool, IGPO_POOLS)
        check_range("gamma", self.gamma, 0, 1)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        gains = igpo_gains(_after_each_turn(probes, trajectory), kind=self.kind)
        advantages = igpo_advantages(
            trajectory.returns,
            gains,
            trajectory.turn_mask,
            gamma=self.gamma,
            pool=self.pool,
        )
        return Credit.from_turns(trajectory, advantages, evidence={"gain": gains})


def _after_each_turn(probes: Probes, trajectory: Trajectory) -> jax.Array:
    """The answer's log-probability after the prompt and each turn, `[B, G, T + 1]`."""
    turns = trajectory.turn_mask.shape[-1]
    prefixes = jnp.tri(turns + 1, turns, k=-1, dtype=bool)
    return probes.answer_log_prob(trajectory, prefixes, blank=False)
