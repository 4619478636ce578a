"""Counterfactual Shapley's prioritised replay, over episodes of any form."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

_MEMORY, _EXPONENT, _FLOOR = 0.99, 0.3, 0.01
_DECAY, _EVICTED = 0.999, 1e-6
_FIRST_CORRECTION, _ANNEALING_STEPS = 0.4, 100_000


class Draw(NamedTuple):
    """Which of a batch's `N` places hold a stored episode, `[N]` each."""

    repeated: jax.Array
    slots: jax.Array
    weights: jax.Array  # Of the loss; 1 for a fresh episode.


class ReplayBuffer(NamedTuple):
    """Episodes whose actions mattered, `[S, ...]`; a new one ousts the least."""

    episodes: Any
    squares: jax.Array  # A moving average of each action's squared credit, `[S, T]`.
    visits: jax.Array
    priority: jax.Array  # 0 for an empty slot.
    novelty: jax.Array  # Decayed counts of fresh episodes that stood out, and did not.
    step: jax.Array

    @classmethod
    def empty(cls, blank: Any, turns: int) -> Self:
        zeros = jnp.zeros(len(jax.tree.leaves(blank)[0]))
        squares = jnp.zeros((len(zeros), turns))
        return cls(blank, squares, zeros, zeros, jnp.zeros(2), jnp.zeros(()))

    def draw(self, key: jax.Array, size: int) -> Draw:
        """One of each kind at least, unless the buffer is empty."""
        share_key, slot_key = jax.random.split(key)
        share = jax.random.beta(share_key, *(self.novelty + 1))
        fresh = jnp.clip(jnp.round(share * size), 1, max(size - 1, 1))
        repeated = (jnp.arange(size) >= fresh) & self.priority.any()
        slots = jax.random.choice(slot_key, len(self.visits), (size,), p=self.priority)
        progress = jnp.minimum(self.step / _ANNEALING_STEPS, 1)
        correction = _FIRST_CORRECTION + (1 - _FIRST_CORRECTION) * progress
        least = self.priority[slots].min(where=repeated, initial=jnp.inf)
        weights = (least / self.priority[slots]) ** correction
        return Draw(repeated, slots, jnp.where(repeated, weights, 1.0))

    def recall(self, draw: Draw) -> Any:
        return jax.tree.map(lambda x: x[draw.slots], self.episodes)

    def record(self, draw: Draw, episodes: Any, credit: jax.Array) -> Self:
        """Stores a batch's fresh episodes, and renews the others' priority.

        `credit` is `[N, T]`, and `N` at most the number of slots.
        """
        repeated, capacity = draw.repeated, len(self.visits)
        before = jnp.where(repeated[:, None], self.squares[draw.slots], 0.0)
        squares = _MEMORY * before + (1 - _MEMORY) * jnp.square(credit)
        visits = jnp.where(repeated, self.visits[draw.slots], 0) + 1
        priority = (squares.max(-1) / (1 - _MEMORY**visits)) ** _EXPONENT + _FLOOR

        typical = jnp.square(self.priority).sum() / (self.priority.sum() + _EVICTED)
        stood_out = (priority > typical).mean(where=~repeated)
        in_use = jnp.where(repeated, draw.slots, capacity)
        least = self.priority.at[in_use].set(jnp.inf, mode="drop").argsort()
        slots = jnp.where(repeated, draw.slots, least[: len(repeated)])
        # Of one episode's several places in the batch, the first is kept.
        again = jnp.tril(slots[:, None] == slots, -1).any(-1)
        slots = jnp.where(again, capacity, slots)

        def store(old: jax.Array, new: jax.Array) -> jax.Array:
            return old.at[slots].set(new, mode="drop")

        decayed = _DECAY * self.priority
        return self._replace(
            episodes=jax.tree.map(store, self.episodes, episodes),
            squares=store(self.squares, squares),
            visits=store(self.visits, visits),
            priority=store(jnp.where(decayed < _EVICTED, 0.0, decayed), priority),
            novelty=_MEMORY * self.novelty + jnp.array([stood_out, 1 - stood_out]),
            step=self.step + 1,
        )
