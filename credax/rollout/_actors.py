"""Who writes the actions: a policy, or the task's own script."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from credax.models import Cache, empty_cache, sample
from credax.rollout._policy import Policy
from credax.tasks import Task
from credax.trajectory import Tokens

_MAX_CHUNK = 32


class View(NamedTuple):
    """What an actor gets for one turn of `N` episodes."""

    keys: jax.Array
    state: Any
    context: jax.Array  # Which context acts, `[N]`.
    tokens: Tokens  # That context, `[N, L]`.
    legal: jax.Array | None
    active: jax.Array


class Actor(Protocol):
    def start(self, episodes: int) -> Any:
        """The memory that is carried from turn to turn."""

    def act(self, memory: Any, view: View) -> tuple[Any, Tokens, jax.Array]:
        """The next memory, `[N, A]` actions, and their log-probabilities."""


class PolicyActor(NamedTuple):
    """Samples from a policy. Its memory is a KV cache for each context."""

    policy: Policy
    task: Task

    def start(self, episodes: int) -> list[Cache]:
        spec = self.task.spec
        return [
            empty_cache(self.policy.model, episodes, spec.max_length)
            for _ in spec.roles
        ]

    def act(
        self, memory: list[Cache], view: View
    ) -> tuple[list[Cache], Tokens, jax.Array]:
        spec = self.task.spec
        cache = memory[0]
        for index, other in enumerate(memory[1:], 1):
            cache = where(view.context == index, other, cache)
        result = sample(
            view.keys,
            self.policy.model,
            view.tokens,
            cache,
            max_tokens=spec.max_action_tokens,
            temperature=self.policy.temperature,
            stop=spec.stop,
            legal=view.legal,
            active=view.active,
            # About one turn's worth, so that short turns read little padding.
            chunk_size=min(max(spec.max_length // spec.max_turns, 1), _MAX_CHUNK),
        )
        if len(memory) == 1:
            return [result.cache], result.tokens, result.log_prob
        memory = [
            where(view.context == i, result.cache, old) for i, old in enumerate(memory)
        ]
        return memory, result.tokens, result.log_prob


class Demonstrator(NamedTuple):
    """Asks the task what to do."""

    task: Task

    def start(self, episodes: int) -> None:
        return None

    def act(self, memory: None, view: View) -> tuple[None, Tokens, jax.Array]:
        action = self.task.batched(self.task.demonstrate, view.active)(
            view.keys, view.state
        )
        return None, action, jnp.zeros(action.ids.shape)


class Silent(NamedTuple):
    """Writes nothing, for episodes that a script plays from start to end."""

    task: Task

    def start(self, episodes: int) -> None:
        return None

    def act(self, memory: None, view: View) -> tuple[None, Tokens, jax.Array]:
        ids = jnp.zeros((len(view.active), self.task.spec.max_action_tokens), jnp.int32)
        return None, Tokens(ids, ids[:, 0]), jnp.zeros(ids.shape)


def where(chosen: jax.Array, new: Any, old: Any) -> Any:
    """Selects between two pytrees by episode, with `chosen` of shape `[N]`."""
    return jax.tree.map(
        lambda a, b: jnp.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )
