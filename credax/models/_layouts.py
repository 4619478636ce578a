"""Where new tokens stand, and so which keys they see: three ways to lay out a pass.

Each has the tokens' `rotation`, and a `mask` of shape `[B, L, keys]`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.devices import device_count, on_accelerator, replicated, split_rows
from credax.models._attention import (
    KeyValues,
    attend,
    attend_causally,
    attend_fused,
    attend_up_to,
)
from credax.models._config import Sight, TransformerConfig
from credax.models._rope import Rope, rotation

_FEWEST_FUSED = 64  # Queries. The flash kernel's tiles would be mostly padding.
_WIDTHS = 4  # Of a lane's keys on a CPU. Each is compiled.

T = TypeVar("T")


class Uncached(NamedTuple):
    """Tokens that see only each other, and none that comes later."""

    rotation: jax.Array
    mask: jax.Array
    lengths: jax.Array | None = None  # If they say all that the mask does, `[B]`.

    def attend(
        self, q: jax.Array, new: KeyValues, cache: None, fused: bool
    ) -> tuple[jax.Array, None]:
        if fused and _can_fuse(q):
            mixed = attend_fused(q, new, self.mask, causal=True, lengths=self.lengths)
            return mixed, None
        return attend_causally(q, new, self.mask), None


class InRows(NamedTuple):
    """Each row has a cache of its own, `[B, kv heads, slots, head_dim]`."""

    rotation: jax.Array
    mask: jax.Array
    writes: jax.Array  # Each token's slot, `[B, L]`. Past the end, it is not cached.
    reach: jax.Array  # No token sees a slot from this one on.

    def attend(
        self, q: jax.Array, new: KeyValues, cache: KeyValues, fused: bool
    ) -> tuple[jax.Array, KeyValues]:
        rows, heads = jnp.ogrid[: len(q), : new.keys.shape[1]]
        index = rows[..., None], heads[..., None], self.writes[:, None]
        # Writing before reading lets XLA update the cache in place.
        cache = jax.tree.map(
            lambda old, x: old.at[index].set(x, mode="drop"), cache, new
        )
        return attend_up_to(self.reach, q, cache, self.mask), cache


class InPool(NamedTuple):
    """All rows share one cache, `[slots, kv heads, head_dim]`."""

    rotation: jax.Array
    mask: jax.Array
    writes: jax.Array  # Each token's slot, `[B, L]`. Past the end, it is not cached.
    reads: jax.Array  # The slot of each of a row's keys, `[B, keys]`.

    def attend(
        self, q: jax.Array, new: KeyValues, cache: KeyValues, fused: bool
    ) -> tuple[jax.Array, KeyValues]:
        def write(old: jax.Array, x: jax.Array) -> jax.Array:
            return replicated(
                old.at[self.writes].set(replicated(x).swapaxes(1, 2), mode="drop")
            )

        cache, is_wide = jax.tree.map(write, cache, new), q.shape[2] >= _FEWEST_FUSED
        if is_wide and fused and _can_fuse(q):
            seen = _read(cache, self.reads)
            return attend_fused(q, seen, self.mask, causal=False), cache
        if is_wide and len(q) > 1 and not on_accelerator() and device_count() == 1:
            lanes = q, self.reads, self.mask
            return jax.lax.map(lambda x: _attend_lane(cache, *x), lanes), cache
        return attend(q, _read(cache, self.reads), self.mask), cache


Layout = Uncached | InRows | InPool


def by_layer(config: TransformerConfig, lay_out: Callable[[Sight], T]) -> list[T]:
    """Layers differ only in their layouts' values, so all share one program."""
    sights = config.sights or (Sight(config.rope),) * config.num_layers
    layouts = {sight: lay_out(sight) for sight in dict.fromkeys(sights)}
    return [layouts[sight] for sight in sights]


def uncached(
    config: TransformerConfig,
    place: Callable[[Sight], tuple[jax.Array, jax.Array]],
    lengths: ArrayLike | None,
) -> list[Uncached]:
    """Each layer's layout. Rows with `lengths` are one sequence each, then padding."""

    def lay_out(sight: Sight) -> Uncached:
        rotation, mask = place(sight)
        is_windowed = sight.window and sight.window < mask.shape[-1]
        if lengths is None or is_windowed or not config.fused_attention:
            return Uncached(rotation, mask)
        return Uncached(rotation, mask, jnp.asarray(lengths))

    return by_layer(config, lay_out)


def in_sight(
    sight: Sight,
    head_dim: int,
    positions: jax.Array,
    key_positions: jax.Array,
    mask: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """A layer's rotation, and the part of a causal `mask` that is in its window."""
    if sight.window:
        mask &= positions[..., None] - key_positions[..., None, :] < sight.window
    turned = positions if sight.rope else jnp.zeros_like(positions)
    return rotation(sight.rope or Rope(), turned, head_dim), mask


@functools.partial(jax.jit, static_argnums=(0, 1))
def tree_layout(
    sight: Sight,
    head_dim: int,
    nodes: jax.Array,
    depth: jax.Array,
    keys: jax.Array,
    key_depth: jax.Array,
    ends: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The rotation and mask of a `PrefixTree`'s `nodes`, which see their ancestors."""
    mask = (keys[:, None] <= nodes[..., None]) & (nodes[..., None] < ends[:, None])
    angles, mask = in_sight(sight, head_dim, depth, key_depth, mask)
    return replicated(angles), split_rows(mask)


def _read(pool: KeyValues, slots: jax.Array) -> KeyValues:
    rows = (x.at[split_rows(slots)].get(mode="promise_in_bounds") for x in pool)
    return KeyValues(*(x.swapaxes(1, 2) for x in rows))


def _attend_lane(
    pool: KeyValues, q: jax.Array, slots: jax.Array, mask: jax.Array
) -> jax.Array:
    """One lane's logits stay in a CPU's cache, and most of its padding is skipped."""

    def up_to(end: int) -> jax.Array:
        return attend(q[None], _read(pool, slots[None, :end]), mask[None, :, :end])[0]

    step = max(-(-len(slots) // _WIDTHS), 128)
    last = jnp.where(mask.any(0), jnp.arange(len(slots)), 0).max()
    ends = range(step, len(slots) + step, step)
    return jax.lax.switch(last // step, [functools.partial(up_to, x) for x in ends])


def _can_fuse(q: jax.Array) -> bool:
    """cuDNN's kernel can be sharded by row, but not by token."""
    return len(q) % device_count() == 0
