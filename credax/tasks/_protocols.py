"""What a task may offer besides its episodes. It need only have the members."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax

from credax.trajectory import Tokens, Trajectory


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


@runtime_checkable
class HasGold(Protocol):
    """A task with a right answer. Its `info` marks `eligible` and `answered` turns."""

    def gold(self, state: Any) -> Gold:
        """The right answer to the problem that `reset` returned `state` for."""


@runtime_checkable
class HasDemonstrations(Protocol):
    def demonstrate(self, key: jax.Array, state: Any) -> Tokens:
        """A scripted next action for the warm start, with ids of shape `[A]`."""


@runtime_checkable
class HasEvidence(Protocol):
    def evidence(self, state: Any) -> Tokens:
        """The facts or documents behind the answer, as they would follow the prompt."""


@runtime_checkable
class HasHint(Protocol):
    def hint(self, state: Any, guide: Trajectory) -> Tokens:
        """The prompt again, with advice from `guide`, one episode that succeeded."""


@runtime_checkable
class HasKinds(Protocol):
    def kind(self, problem: int) -> str:
        """Names the type under which a played held-out problem is reported, or ""."""


@runtime_checkable
class Converses(Protocol):
    """A task whose episodes are chats, so that a server can continue a logged one."""

    def origin(self, episode: Trajectory) -> dict[str, Any]:
        """The fields of a log's record from which `start_of` finds the episode."""

    def start_of(self, record: Mapping[str, Any], prompt: str) -> tuple[Any, int]:
        """The task and the problem with which a logged episode began."""

    def written(self, message: Mapping[str, Any]) -> list[int]:
        """The tokens of the policy that say what an assistant's message does."""


@runtime_checkable
class Remote(Protocol):
    def check_connection(self) -> None:
        """Fails before training if a server or a model is out of reach."""


@runtime_checkable
class Closes(Protocol):
    def close_environments(self) -> None:
        """Gives back what it holds. It may be played again afterwards."""


@runtime_checkable
class FromFiles(Protocol):
    @property
    def prompt_lengths(self) -> list[tuple[int, str]]:
        """Each prompt's tokens, with its file and line."""


@runtime_checkable
class UsesFunctions(Protocol):
    @property
    def user_functions(self) -> dict[str, Callable[..., Any]]:
        """The user's functions, under the names that messages give them."""
