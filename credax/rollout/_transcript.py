"""The growing contexts of a batch of `N` episodes."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from credax.trajectory import Tokens


class Transcript(NamedTuple):
    """Append-only rows: `length` is `[N, C]`, and the rest `[N, C, L]`."""

    tokens: jax.Array
    length: jax.Array
    action_mask: jax.Array
    log_prob: jax.Array
    turn: jax.Array

    @classmethod
    def empty(cls, episodes: int, contexts: int, capacity: int) -> Self:
        shape = (episodes, contexts, capacity)
        return cls(
            tokens=jnp.zeros(shape, jnp.int32),
            length=jnp.zeros(shape[:2], jnp.int32),
            action_mask=jnp.zeros(shape, bool),
            log_prob=jnp.zeros(shape),
            turn=jnp.full(shape, -1, jnp.int32),
        )

    @jax.jit
    def append(
        self, new: Tokens, turn: jax.Array | int, log_prob: jax.Array | None = None
    ) -> "Transcript":
        """Adds `[N, C, W]` tokens, as many as fit. Actions come with a `log_prob`."""
        capacity = self.tokens.shape[-1]
        offset = jnp.arange(capacity) - self.length[..., None]
        written = (offset >= 0) & (offset < new.length[..., None])

        def write(old: jax.Array, values: jax.Array) -> jax.Array:
            placed = jnp.take_along_axis(
                values, jnp.maximum(offset, 0), -1, mode="clip"
            )
            return jnp.where(written, placed, old)

        grown = self._replace(
            tokens=write(self.tokens, new.ids),
            length=jnp.minimum(self.length + new.length, capacity),
            turn=jnp.where(written, turn, self.turn),
        )
        if log_prob is None:
            return grown
        return grown._replace(
            action_mask=self.action_mask | written,
            log_prob=write(self.log_prob, log_prob),
        )
