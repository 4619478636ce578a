"""Cuts a batch of episodes into micro-batches."""

import operator
from typing import NamedTuple, Self

import jax

from credax._core.devices import device_count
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

    @property
    def needed(self) -> jax.Array:
        """The action tokens that may contribute to the loss."""
        return self.per_token.get("needed", self.episodes.action_mask)

    def parts(self, count: int) -> list["Batch"]:
        """Splits the batch into `count` equal parts, in order."""
        size = len(self.episodes.tokens) // count
        rows = [slice(start * size, (start + 1) * size) for start in range(count)]
        return [jax.tree.map(operator.itemgetter(x), self) for x in rows]

    def trimmed(self) -> "Batch":
        """Drops padding that no episode uses, leaving one of a few lengths."""
        episodes = self.episodes._trimmed(_BUCKET)
        length = episodes.tokens.shape[-1]
        return Batch(episodes, {n: x[..., :length] for n, x in self.per_token.items()})

    def stacked(self, most: int) -> "Batch":
        """Micro-batches on a new axis, of at `most` episodes a device; 0 is all."""
        # A method that collects its own rollouts may return any number of them.
        total, devices = len(self.episodes.tokens), device_count()
        sizes = (n for n in range(1, (most or total) * devices + 1) if total % n == 0)
        size = max(sizes, key=lambda n: (n % devices == 0, n))
        return jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), self)
