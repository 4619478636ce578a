"""C3: a tree of rollouts, which branches at every turn."""

import math

import jax
import jax.numpy as jnp

from credax._core.checks import InputError, check_choice, check_range
from credax.credit import BASELINES, VARIANTS, c3_advantages
from credax.methods._critic import Critic, critic_rate
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.methods._teams._agents import check_team, play_tree, through_each_turn
from credax.rollout import Policy, Probes
from credax.tasks import Task
from credax.trajectory import Trajectory

_MAX_LEAVES = 256


@built_in("c3")
class C3(Method):
    """Compares each message with others in its context; see `credax.c3_advantages`.

    `reward` is unbiased; the authors' code defaults to `assisted` with `standardise`.
    The check of memory counts only `group_size` episodes.

    Cost: at least `2**n` episodes by default, in place of the group.
    Fidelity: follows the paper (Chen et al., arXiv:2603.06859).

    Attributes:
        fan_outs: The alternatives at each turn; their product takes the place of
            `group_size`. By default 2, and at the last turn enough to fill the group.
        variant: `reward`; or with a critic, `assisted` or `value`.
        alpha: For `assisted`.
        baseline: `others`, `mean` or `pooled`.
        standardise: Whether each set of siblings is standardised.
        learning_rate: The critic's, which regresses on the returns.
    """

    needs = frozenset({"fork"})
    min_group_size = 1
    on_policy = True

    fan_outs: tuple[int, ...] = ()
    variant: str = "reward"
    alpha: float = 1.0
    baseline: str = "others"
    standardise: bool = False
    learning_rate: float = critic_rate()

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, VARIANTS)
        check_choice("baseline", self.baseline, BASELINES)
        check_range("alpha", self.alpha, 0, 1)
        check_range("learning_rate", self.learning_rate, 0, 1)
        for fan_out in self.fan_outs:
            check_range("each of fan_outs", fan_out, 1)

    def check(self, task: Task) -> None:
        check_team(self, task)
        super().check(task)
        turns = task.spec.max_turns
        if self.fan_outs and len(self.fan_outs) != turns:
            raise InputError(f"fan_outs needs a number for each of the {turns} turns")
        if math.prod(self.fan_outs or [2]) < 2:
            raise InputError("fan_outs needs a turn with at least 2 alternatives")
        if (leaves := math.prod(self.fan_outs or [2] * turns)) > _MAX_LEAVES:
            raise InputError(
                f"a tree of {leaves:,} leaves is past the limit of {_MAX_LEAVES}; set "
                "method_options.fan_outs, with 1 for the turns that need no credit"
            )

    @property
    def _has_critic(self) -> bool:
        return self.variant != "reward"

    def init(self, key: jax.Array, policy: Policy) -> Critic | None:
        return Critic.of(policy) if self._has_critic else None

    def collect(
        self, key: jax.Array, state: Critic | None, probes: Probes
    ) -> Trajectory:
        return play_tree(key, probes, dict(enumerate(self._fan_outs(probes))))

    def credit(
        self,
        key: jax.Array,
        state: Critic | None,
        probes: Probes,
        trajectory: Trajectory,
    ) -> Credit:
        values = state and state.after(probes, through_each_turn(trajectory))
        advantages = c3_advantages(
            trajectory.returns,
            self._fan_outs(probes),
            values,
            variant=self.variant,
            alpha=self.alpha,
            baseline=self.baseline,
            standardise=self.standardise,
        )
        return Credit.from_turns(trajectory, advantages)

    def update(
        self,
        key: jax.Array,
        state: Critic | None,
        trajectory: Trajectory,
        credit: Credit,
    ) -> Critic | None:
        def loss(values: jax.Array) -> jax.Array:
            return jnp.square(values - trajectory.returns[..., None]).mean()

        return state and state.fitted_after(
            through_each_turn(trajectory), loss, self.learning_rate
        )

    def _fan_outs(self, probes: Probes) -> tuple[int, ...]:
        turns = probes.task.spec.max_turns
        if self.fan_outs:  # A held-out team may have fewer turns.
            return self.fan_outs[:turns]
        return (2,) * (turns - 1) + (max(probes.group_size >> (turns - 1), 2),)
