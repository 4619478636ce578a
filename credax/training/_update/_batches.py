"""Cuts a batch of episodes into micro-batches."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from credax._devices import device_count
from credax.tasks import Task
from credax.trajectory import Trajectory

_BUCKET = 128


class Batch(NamedTuple):
    """`N` episodes, and named `[N, C, L]` values that a loss needs."""

    episodes: Trajectory
    per_token: dict[str, jax.Array]

    @classmethod
    def of(cls, trajectory: Trajectory, **per_token: jax.Array) -> Self:
        """Merges the leading `[B, G]` axes."""
        return jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[2:]), cls(trajectory, per_token)
        )

    def trimmed(self) -> "Batch":
        """Drops padding that no episode uses, leaving one of a few lengths."""
        episodes = self.episodes._trimmed(_BUCKET)
        length = episodes.tokens.shape[-1]
        return Batch(episodes, {n: x[..., :length] for n, x in self.per_token.items()})


@dataclasses.dataclass(frozen=True)
class MicroBatches:
    """Runs a function over a batch, `size` episodes a device; 0 takes them all.

    Token tasks scan inside `jit`. Text tasks loop on the host, where each micro-batch
    can shed its padding.
    """

    task: Task
    size: int

    def sum(self, function: Callable[[Batch], Any], batch: Batch) -> Any:
        """Adds up the pytrees that `function` returns."""
        parts = self._split(batch)

        def add(total: Any, part: Batch) -> Any:
            return jax.tree.map(jnp.add, total, function(part))

        if not self.task.jittable:
            first, *rest = self._on_host(parts)
            total = function(first)
            for part in rest:
                total = add(total, part)
            return total
        shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], parts))
        zeros = jax.tree.map(jnp.zeros_like, shapes)
        return jax.lax.scan(lambda total, part: (add(total, part), None), zeros, parts)[
            0
        ]

    def per_token(
        self, function: Callable[[Batch], jax.Array], batch: Batch
    ) -> jax.Array:
        """Joins the `[n, C, L]` arrays that `function` returns."""
        parts, shape = self._split(batch), batch.episodes.tokens.shape
        if self.task.jittable:
            return jax.lax.map(function, parts).reshape(shape)
        results = map(function, self._on_host(parts))
        return jnp.concatenate(
            [
                jnp.pad(x, [(0, 0), (0, 0), (0, shape[-1] - x.shape[-1])])
                for x in results
            ]
        )

    def _split(self, batch: Batch) -> Batch:
        # A method that collects its own rollouts may return any number of them.
        total, devices = len(batch.episodes.tokens), device_count()
        sizes = range(1, (self.size * devices or total) + 1)
        size = max(
            (n for n in sizes if total % n == 0), key=lambda n: (n % devices == 0, n)
        )
        return jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), batch)

    def _on_host(self, parts: Batch) -> list[Batch]:
        indices = range(len(parts.episodes.tokens))
        return [jax.tree.map(lambda x, i=i: x[i], parts).trimmed() for i in indices]
