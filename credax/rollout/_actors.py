"""Who writes the actions: a policy, or the task's own script."""

from typing import Any, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp

from credax.models import Cache, catch_up, empty_cache, sample
from credax.rollout._policy import Policy
from credax.tasks import HasDemonstrations, Task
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
    """Samples from a policy, traceably. Its memory is a KV cache for each context."""

    policy: Policy
    task: Task
    known: list[Cache] | None = None  # What it has read before the episodes start.

    def start(self, episodes: int) -> list[Cache]:
        spec = self.task.spec
        return self.known or [
            empty_cache(self.policy.model, episodes, spec.max_length)
            for _ in spec.roles
        ]

    def read(self, contexts: Tokens) -> list[Cache]:
        """The memory of having read `[N, C, L]` tokens."""
        spec, episodes, memory = self.task.spec, len(contexts.ids), {}
        for model, own in self.policy._readers(spec.roles):
            ids, until = (x.swapaxes(0, 1)[own] for x in contexts)
            cache = catch_up(
                model,
                ids.reshape(-1, spec.max_length),
                until.ravel(),
                empty_cache(model, until.size, spec.max_length),
                self._chunk_size,
            )
            for place, context in enumerate(own):
                rows = slice(place * episodes, (place + 1) * episodes)
                memory[context] = jax.tree.map(lambda x, rows=rows: x[rows], cache)
        return [memory[context] for context in sorted(memory)]

    def act(
        self, memory: list[Cache], view: View
    ) -> tuple[list[Cache], Tokens, jax.Array]:
        spec, memory = self.task.spec, list(memory)
        written: Any = None
        for model, own in self.policy._readers(spec.roles):
            theirs, cache = jnp.isin(view.context, own), memory[own[0]]
            for context in own[1:]:
                cache = where(view.context == context, memory[context], cache)
            result = sample(
                view.keys,
                model,
                view.tokens,
                cache,
                max_tokens=spec.max_action_tokens,
                temperature=self.policy.temperature,
                stop=spec.stop,
                legal=view.legal,
                active=view.active & theirs,
                chunk_size=self._chunk_size,
            )
            for context in own:  # An idle row's cache comes back as it was.
                memory[context] = (
                    where(view.context == context, result.cache, memory[context])
                    if len(own) > 1
                    else result.cache
                )
            written = where(theirs, result[:2], written) if written else result[:2]
        return memory, written[0], written[1]

    @property
    def _chunk_size(self) -> int:
        """Returns about one turn's tokens, so that short turns read little padding."""
        spec = self.task.spec
        return min(max(spec.max_length // spec.max_turns, 1), _MAX_CHUNK)


class Demonstrator(NamedTuple):
    """Asks the task what to do."""

    task: Task

    def start(self, episodes: int) -> None:
        return None

    def act(self, memory: None, view: View) -> tuple[None, Tokens, jax.Array]:
        demonstrate = cast(HasDemonstrations, self.task).demonstrate
        action = jax.vmap(demonstrate)(view.keys, view.state)
        action = where(view.active, action, jax.tree.map(jnp.zeros_like, action))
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
