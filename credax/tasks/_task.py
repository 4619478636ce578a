"""The task protocol."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import jax

from credax._options import check_fields
from credax.models import StopRule
from credax.trajectory import Tokens, Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The static sizes of a task.

    Attributes:
        vocab_size: The number of token ids, `V`.
        max_turns: `T`. An episode still going after that many is truncated.
        max_action_tokens: `A`, the longest action.
        max_length: `L`, the longest context. An episode that outgrows it is truncated.
        roles: The agent that reads each of the `C` contexts.
        num_problems: The size of the task's pool, or None if it invents its problems.
        stop: What ends an action early; by default nothing does.
    """

    vocab_size: int
    max_turns: int
    max_action_tokens: int
    max_length: int
    roles: tuple[int, ...] = (0,)
    num_problems: int | None = None
    stop: StopRule | None = None

    def __post_init__(self) -> None:
        check_fields(self, vocab_size=1, max_turns=1, max_action_tokens=1, max_length=2)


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
            Either always or never given.
    """

    state: Any
    observation: Tokens
    context: Any = 0
    reward: Any = 0.0
    done: Any = False
    info: dict[str, Any] = dataclasses.field(default_factory=dict)
    legal: Any = None


class Gold(NamedTuple):
    """What is needed to ask how likely the policy finds the right answer.

    Attributes:
        lead_in: Appended to a context to prompt the answer; not scored.
        answer: The tokens that are scored.
        blank: Stands where a turn was taken out.
    """

    lead_in: Tokens
    answer: Tokens
    blank: Tokens


class Task(abc.ABC):
    """An environment, written for one episode. Subclass it as a frozen dataclass.

    The dataclass's fields are its options. `reset` and `step` are pure JAX; a task that
    runs on the host derives from `TextTask`. The state is restored by stepping the
    recorded actions again, so all randomness must come from the keys.

    `info["success"]` is what evaluation reports; without it, the return is. A task
    that implements `gold` also sets `info["eligible"]` on turns that gathered evidence
    and `info["answered"]` on the turn that gave the final answer.

    Attributes:
        can_fork: Whether an episode may be stepped again and continued otherwise, as
            the fork and replay probes do.
    """

    jittable: ClassVar[bool] = True
    _playable: ClassVar[bool] = True  # False if its rewards ignore the actions.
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

    def gold(self, state: Any) -> Gold:
        """The right answer to the problem that `reset` returned `state` for."""
        raise NotImplementedError

    def demonstrate(self, key: jax.Array, state: Any) -> Tokens:
        """A scripted next action for the warm start, with ids of shape `[A]`."""
        raise NotImplementedError

    def evidence(self, state: Any) -> Tokens:
        """The facts or documents behind the answer, as they would follow the prompt."""
        raise NotImplementedError

    def hint(self, state: Any, guide: Trajectory) -> Tokens:
        """The prompt again, with advice from `guide`, one episode that succeeded."""
        raise NotImplementedError

    @property
    def provides(self) -> frozenset[str]:
        """What methods may ask for: by default, which of the four above are defined."""
        return frozenset(
            name
            for name in ("gold", "demonstrate", "evidence", "hint")
            if getattr(type(self), name) is not getattr(Task, name)
        )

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

    @property
    def _name(self) -> str:
        """For messages; a task that wraps another gives that one's."""
        return type(self).__name__

    @property
    def _remedies(self) -> dict[str, str]:
        """How a user might give the task what it does not provide."""
        return {}

    @property
    def _functions(self) -> dict[str, Callable[..., Any]]:
        """The user's own, by what a message calls them."""
        return {}

    @property
    def _prompt_lengths(self) -> list[tuple[int, str]]:
        """Of prompts that are read from files: tokens, and the file and line."""
        return []

    @property
    def _is_split_stable(self) -> bool:
        """Whether an edit of the data leaves what was trained on out of `held_out`."""
        return True

    def _lacks(self, needs: Collection[str]) -> str:
        """Ends the message "... needs a task with"."""
        advice = "".join(
            f" ({self._remedies[n]})" for n in needs if n in self._remedies
        )
        return f"{', '.join(sorted(needs))}, which {self._name} lacks{advice}"

    def _connect(self) -> None:  # noqa: B027
        """Fails, before any training, if what it relies on is out of reach."""

    def _turn_text(self, episode: Trajectory, turn: int, *, action: bool) -> str:
        """A turn's action or observation, or for turn -1 the prompt; on the host."""
        chosen = episode.token_mask & (episode.turn == turn)
        chosen &= episode.action_mask == action
        rows = zip(episode.tokens, chosen, strict=True)
        return " | ".join(self.decode(ids[m].tolist()) for ids, m in rows if m.any())

    def decode(self, ids: Sequence[int]) -> str:
        """Shows tokens to a person."""
        return " ".join(self.vocabulary[index] for index in ids)

    def batched(
        self, function: Callable[..., Any], active: jax.Array | None = None
    ) -> Callable[..., Any]:
        """Maps one of this task's methods over a leading axis of episodes.

        The results of episodes that are not `active` are ignored. Here they are
        computed all the same; a `TextTask` skips them.
        """
        return jax.vmap(function)
