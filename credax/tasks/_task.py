"""The task protocol."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax

from credax._core.checks import check_fields
from credax.models import StopRule
from credax.tasks._protocols import HasDemonstrations, HasEvidence, HasGold, HasHint
from credax.trajectory import Tokens

_OFFERS = {
    "gold": HasGold,
    "demonstrate": HasDemonstrations,
    "evidence": HasEvidence,
    "hint": HasHint,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The static sizes of a task.

    Attributes:
        vocab_size: The number of token ids, `V`.
        max_turns: `T`. An episode still going after that many is truncated.
        max_action_tokens: `A`, the longest action.
        max_length: `L`, the longest context. An episode that outgrows it is truncated.
        roles: The agent that reads each of the `C` contexts.
        contexts: The most that an episode has, if it may open more than those.
        num_problems: The size of the task's pool, or None if it invents its problems.
        stop: What ends an action early; by default nothing does.
    """

    vocab_size: int
    max_turns: int
    max_action_tokens: int
    max_length: int
    roles: tuple[int, ...] = (0,)
    contexts: int = 0
    num_problems: int | None = None
    stop: StopRule | None = None

    def __post_init__(self) -> None:
        check_fields(self, vocab_size=1, max_turns=1, max_action_tokens=1, max_length=2)

    @property
    def max_contexts(self) -> int:
        return max(self.contexts, len(self.roles))

    @property
    def max_tokens(self) -> int:
        """The most that an episode holds."""
        return self.max_contexts * self.max_length


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Step:
    """What `reset` and `step` return for one episode.

    Attributes:
        state: A pytree of arrays, of the same shapes throughout.
        observation: The tokens to append to each context: ids `[C, O]` and lengths
            `[C]`, or `[O]` and a scalar when there is one context. `O` is fixed, but
            `reset` may have its own.
        context: The context that acts next.
        reward: What the turn earned.
        done: Whether the episode is over.
        info: Facts about the turn, with the same keys at every step. Those that are
            scalars are logged, summed over each episode.
        legal: Limits each place of the next action to the True tokens of `[A, V]`.
            On the host it may list whole actions instead, as `[K, A]` ids padded with
            -1, of which none begins another. Either always or never given.
    """

    state: Any
    observation: Tokens
    context: Any = 0
    reward: Any = 0.0
    done: Any = False
    info: dict[str, Any] = dataclasses.field(default_factory=dict)
    legal: Any = None


class Task(abc.ABC):
    """An environment, written for one episode. Subclass it as a frozen dataclass.

    The dataclass's fields are its options. `reset` and `step` are pure JAX; a task that
    runs on the host derives from `TextTask`. The state is restored by stepping the
    recorded actions again, so all randomness must come from the keys.

    `info["success"]` is what evaluation reports; without it, the return is.

    A task needs only `spec`, `reset` and `step`. Gold answers, demonstrations, evidence
    and hints are protocols of their own, such as `HasGold`.

    Attributes:
        can_fork: Whether an episode may be stepped again and continued otherwise, as
            the fork and replay probes do.
    """

    jittable: ClassVar[bool] = True
    can_fork: bool = True

    @property
    @abc.abstractmethod
    def spec(self) -> Spec:
        """The task's sizes."""

    @abc.abstractmethod
    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        """Starts problem number `problem` of the pool, or invents one from `key`."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any, action: Tokens) -> Step:
        """Answers an action, whose ids have shape `[A]`."""

    @property
    def provides(self) -> frozenset[str]:
        """What methods may ask for; by default the protocols that it satisfies."""
        return frozenset(name for name, x in _OFFERS.items() if isinstance(self, x))

    @property
    def held_out(self) -> "Task":
        """The task to evaluate on. Evaluation always has random keys of its own."""
        return self

    @property
    def for_warm_start(self) -> "Task":
        """The task whose demonstrations are imitated; it has the same vocabulary."""
        return self

    @property
    def fingerprint(self) -> str:
        """A digest of any data read from outside, so that a change is noticed."""
        return ""

    @property
    def vocabulary(self) -> Sequence[str]:
        """A name for each token id, for display and for an exported tokenizer."""
        return [f"<{index}>" for index in range(self.spec.vocab_size)]

    @property
    def role_names(self) -> Sequence[str]:
        """A name for each role, for display and for metrics."""
        return [f"role{role}" for role in range(max(self.spec.roles) + 1)]

    def decode(self, ids: Sequence[int]) -> str:
        """Shows tokens to a person."""
        return " ".join(map(self.vocabulary.__getitem__, ids))

    @property
    def _name(self) -> str:
        return type(self).__name__

    @property
    def _remedies(self) -> dict[str, str]:
        """Says, for each need that other options would meet, how to meet it."""
        return {}

    @property
    def _is_split_stable(self) -> bool:
        """Whether a held-out problem stays one when the data changes."""
        return True

    @property
    def _parts(self) -> tuple[object, ...]:
        """Objects among its options that a user may have written."""
        return ()

    def _call_on_host(self, member: str, *arguments: Any) -> Any:
        """Calls one of its methods for one episode, and gives NumPy values."""
        return jax.device_get(self._jitted(member)(*arguments))

    @functools.cached_property
    def _jitted(self) -> Callable[[str], Callable[..., Any]]:
        return functools.cache(lambda name: jax.jit(getattr(self, name)))
