"""The method protocol."""

import abc
import dataclasses
from collections.abc import Mapping, Set
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from credax._core.checks import InputError
from credax._core.display import of_arrays
from credax._core.options import option_fields
from credax.judges import Criterion
from credax.rollout import Policy, Probes
from credax.tasks import Task, check_needs, name_of
from credax.trajectory import Trajectory

_OF_TRAINER = {"reference", "score_head", "task_reward"}


class Extra(NamedTuple):
    """Further episodes to train on, which the `train/` metrics leave out.

    Attributes:
        trajectory: With leading axes `[B, any number]`. Only the tokens of its
            `action_mask` enter the loss.
        advantages: For each of its tokens.
    """

    trajectory: Trajectory
    advantages: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Credit:
    """A method's verdict on a batch of episodes.

    Attributes:
        advantages: For each token, `[B, G, C, L]`.
        turn_credit: For each turn, `[B, G, T]`; this is what is displayed.
        weights: Multiply each token's loss, `[B, G, C, L]`; None leaves it alone.
        evidence: Named `[B, G, T]` values that are displayed beside the credit, and
            that `update` may read.
        metrics: Named scalars, logged under `method/`.
        extra: Episodes that the probes found, such as better alternatives.
        state: Arrays of any shape, for `update` alone.
    """

    advantages: jax.Array
    turn_credit: jax.Array
    weights: jax.Array | None = None
    evidence: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    metrics: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    extra: Extra | None = None
    state: Any = None

    def _repr_html_(self) -> str:
        return of_arrays({"credit": self.turn_credit} | self.evidence, "turn")

    @classmethod
    def from_turns(
        cls, trajectory: Trajectory, advantages: jax.Array, **fields: Any
    ) -> Self:
        """Gives `[B, G, T]` or `[B, G, 1]` advantages to each turn's action tokens."""
        if advantages.ndim != trajectory.turn_mask.ndim:
            raise InputError(
                f"turn advantages must have shape {trajectory.turn_mask.shape}, or "
                f"end in 1 for one per episode; got {advantages.shape}"
            )
        by_turn = jnp.where(trajectory.turn_mask, advantages, 0.0)
        return cls(
            advantages=trajectory.to_tokens(by_turn), turn_credit=by_turn, **fields
        )


class Method(abc.ABC):
    """A way to assign credit. Subclass it as a frozen dataclass of its options.

    Most methods define only `credit`. On token tasks every hook runs inside `jit`, so
    write them in JAX. What is no advantage rule is a protocol of its own, such as
    `Objective`. Each attribute may be a property, if it depends on the options.

    Attributes:
        needs: What a run must supply. Of the task: `fork`, any of its `provides`, and
            `info.NAME`. Of the trainer: `reference` for `probes.reference_log_prob`,
            `score_head` on the model, and `task_reward` if the method would not see
            `loss.kl_reward_weight`, which charges only the played episodes.
        criteria: What it asks the judge, so that the judge is checked before training.
        min_group_size: The smallest group that gives a signal.
        on_policy: Whether the current policy sampled all that it trains on. If not, the
            clipped ratio is to the episodes' own `log_prob`. By default that holds if
            `collect` returns the result of `probes.play` as it is.
        paper_loss: Its `loss.aggregation` and `loss.ratio`, where a config sets none.
    """

    needs: ClassVar[Set[str]] = frozenset()
    min_group_size: ClassVar[int] = 2
    on_policy: ClassVar[bool | None] = None
    paper_loss: ClassVar[Mapping[str, str]] = {}

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return ()

    @abc.abstractmethod
    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        """Gathers evidence through `probes` and turns it into advantages."""

    def collect(self, key: jax.Array, state: Any, probes: Probes) -> Trajectory:
        """The episodes to train on, `[B, G]`; by default one group per problem."""
        return probes.play(key)

    def init(self, key: jax.Array, policy: Policy) -> Any:
        """The method's state, a pytree of arrays that is checkpointed."""
        return None

    def prepare(self, state: Any, probes: Probes) -> Any:
        """Adds state that only training needs. A loaded run lacks the additions."""
        return state

    def update(
        self, key: jax.Array, state: Any, trajectory: Trajectory, credit: Credit
    ) -> Any:
        """The state for the next step."""
        return state

    def check(self, task: Task) -> None:
        """Raises `ValueError`, before any training, if the task does not fit."""
        check_needs(self, task, set(self.needs) - _OF_TRAINER)
        if getattr(self, "filters_pool", False) and task.spec.num_problems is None:
            raise InputError(
                f"{type(self).__name__} filters a pool of problems, but "
                f"{name_of(task)} invents its own (on hops, set task_options.pool_size)"
            )

    @property
    def _inner(self) -> "Method":
        """The one that a control wraps."""
        return self

    @property
    def _has_critic(self) -> bool:
        return has_critic_rate(type(self))

    @property
    def _recalls_episodes(self) -> bool:
        """Whether it trains on those of earlier updates."""
        return False


def has_critic_rate(cls: type) -> bool:
    rate = (
        option_fields(cls).get("learning_rate")
        if dataclasses.is_dataclass(cls)
        else None
    )
    return bool(rate and rate.metadata.get("critic"))
