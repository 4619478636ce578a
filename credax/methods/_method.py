"""The method protocol."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from credax._options import InputError, check_range
from credax.judges import Criterion
from credax.models._parameters import Params
from credax.rollout import Policy, Probes
from credax.tasks import Task
from credax.tasks._facts import check_info
from credax.trajectory import Trajectory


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
    """

    advantages: jax.Array
    turn_credit: jax.Array
    weights: jax.Array | None = None
    evidence: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    metrics: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    extra: Extra | None = None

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

    Most methods override only `credit`. For token tasks every hook runs inside `jit`,
    so write them in JAX.

    Attributes:
        needs: What the task must have among its `provides`; and `fork`, if the method
            forks or replays.
        needs_score_head: Whether the config must set `model.score_head`.
        min_group_size: The smallest group that gives a signal.
        paper_loss: Its `loss.aggregation` and `loss.ratio`, where a config sets none.
    """

    needs: ClassVar[frozenset[str]] = frozenset()
    needs_score_head: ClassVar[bool] = False
    min_group_size: ClassVar[int] = 2
    paper_loss: ClassVar[Mapping[str, str]] = {}
    _has_critic: ClassVar[bool] = False  # Whose rate is the option `learning_rate`.
    _facts: ClassVar[tuple[str, ...]] = ()  # What the task's `info` must have.
    # False refuses `loss.kl_reward_weight`, which charges only the played rewards.
    _takes_kl_reward: ClassVar[bool] = True

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        """What it asks the judge, so that the judge can be checked before training."""
        return ()

    @property
    def filters_pool(self) -> bool:
        """Whether `select` is to be asked."""
        return False

    @property
    def needs_reference(self) -> bool:
        """Whether it asks for `probes.reference_log_prob`."""
        return False

    @property
    def on_policy(self) -> bool:
        """Whether the current policy sampled all that it trains on.

        If not, the clipped ratio is to the episodes' own `log_prob`. By default that is
        assumed of a method with its own `collect`.
        """
        return not self._collects

    def init(self, key: jax.Array, policy: Policy) -> Any:
        """The method's state, a pytree of arrays that is checkpointed."""
        return None

    def prepare(self, state: Any, probes: Probes) -> Any:
        """Adds to the state what only training needs, such as an empty replay buffer.

        `probes` gives the task and the batch's sizes. A loaded run lacks the additions.
        """
        return state

    def select(self, key: jax.Array, probes: Probes) -> jax.Array:
        """Which of `probes.problems` to train on, `[B]`; asked before any update."""
        raise NotImplementedError

    def imitation_weights(
        self, key: jax.Array, probes: Probes, demonstrations: Trajectory
    ) -> jax.Array:
        """Multiply each turn's loss, `[B, 1, T]`, if `warm_start.weights` names it."""
        raise NotImplementedError

    def collect(self, key: jax.Array, state: Any, probes: Probes) -> Trajectory:
        """The episodes to train on, `[B, G]`; by default one group per problem."""
        return probes.play(key)

    @abc.abstractmethod
    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        """Gathers evidence through `probes` and turns it into advantages."""

    def loss(self, policy: Policy, episodes: Trajectory) -> jax.Array:
        """If defined, the optimiser descends its mean in place of the clipped loss.

        It is always traced, on micro-batches of `N` episodes, and has shape `[N]`.
        """
        raise NotImplementedError

    def estimate_gradient(
        self, state: Any, params: Params, trajectory: Trajectory, credit: Credit
    ) -> Params:
        """If defined, plain SGD descends it, and nothing is differentiated.

        It has an array for each of the trainable `params`, by name.
        """
        raise NotImplementedError

    def evaluate(self, key: jax.Array, probes: Probes) -> dict[str, jax.Array] | None:
        """Held-out metrics `[B, 1]`, `success` among them; None plays the policy."""
        return None

    def update(
        self, key: jax.Array, state: Any, trajectory: Trajectory, credit: Credit
    ) -> Any:
        """The state for the next step."""
        return state

    def check(self, task: Task) -> None:
        """Raises `ValueError`, before any training, if the task does not fit."""
        offered = task.provides | ({"fork"} if task.can_fork else set())
        if missing := self.needs - offered:
            raise InputError(
                f"{type(self).__name__} needs a task with {task._lacks(missing)}"
            )
        if self.filters_pool and task.spec.num_problems is None:
            raise InputError(
                f"{type(self).__name__} filters a pool of problems, but {task._name} "
                "invents its own (on hops, set task_options.pool_size)"
            )
        if self._facts:
            check_info(self, task, *self._facts)

    def _check_group_size(self, size: int, name: str) -> None:
        check_range(f"group_size for {name}", size, self.min_group_size)

    @property
    def _collects(self) -> bool:
        return type(self).collect is not Method.collect

    @property
    def _has_loss(self) -> bool:
        return type(self).loss is not Method.loss

    @property
    def _estimates_gradient(self) -> bool:
        return type(self).estimate_gradient is not Method.estimate_gradient

    @property
    def _uses_advantages(self) -> bool:
        return not (self._has_loss or self._estimates_gradient)
