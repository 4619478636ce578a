"""Reads sequences differentiably from the host, as prefix trees packed into passes."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.devices import device_bytes, device_count, release_memory, split_rows
from credax.models._config import TransformerConfig
from credax.models._engine._heads import Queries
from credax.models._engine._layerwise import (
    Function,
    Layerwise,
    Stage,
    embed,
    layer,
    take,
)
from credax.models._engine._prefix_tree import build_tree, split_tree
from credax.models._engine._sizes import pad, sizes
from credax.models._layouts import tree_layout, uncached
from credax.models._parameters import Params

_PRODUCTS_SHARE = 0.05  # Of the device's memory. More are computed again, not kept.


class Pack:
    """One pass over some sequences: a tree for each device, under a mask of ancestors.

    Args:
        layers: The model.
        lanes: For each tree, the indices of its sequences.
        sequences: All sequences, of this pack and others.
        queries: All queries, likewise.
        head: Gives each query its answer; see `_heads`.
        temperature: For the head.
        wanted: The names of the arrays that `backward` is to find gradients for.

    Attributes:
        answered: The indices of its queries.
        answers: The head's output for those, `[n, k]`.
        tokens: How many the model ran.
    """

    def __init__(
        self,
        layers: Layerwise,
        lanes: Sequence[np.ndarray],
        sequences: Sequence[np.ndarray],
        queries: Queries,
        head: Function,
        temperature: float = 1.0,
        wanted: Collection[str] = (),
    ):
        release_memory()
        config, self._wanted = layers.config, wanted
        trees = [build_tree([sequences[row] for row in rows]) for rows in lanes]
        self.tokens = sum(len(tree.tokens) for tree in trees)
        width = sizes().pack_width(max(len(tree.tokens) for tree in trees))
        tokens, depth, end = np.zeros((3, device_count(), width), np.int32)
        chosen, nodes = [], []
        for lane, (rows, tree) in enumerate(zip(lanes, trees, strict=True)):
            used = lane, slice(len(tree.tokens))
            tokens[used], depth[used], end[used] = tree.tokens, tree.depth, tree.end
            own, asked = queries.within(rows)
            chosen.append(own)
            nodes.append(lane * width + tree.find(asked.row, asked.place))
        self.answered, places = np.concatenate(chosen), np.concatenate(nodes)
        asked = queries.select(self.answered)
        first, self._kind = asked.distinct(places)

        at = np.broadcast_to(np.arange(width, dtype=np.int32), end.shape)
        # Padding sees itself, since a fused kernel may not survive an empty row.
        placed = config.head_dim, at, depth, at, depth, np.maximum(end, at + 1)
        lengths = (end > 0).sum(-1, dtype=np.int32)
        branches = any(tree.end.min() < len(tree.end) for tree in trees)
        layouts = uncached(
            config, lambda x: tree_layout(x, *placed), None if branches else lengths
        )
        remat = recomputes(config, width)
        self._steps: list[Callable[[Any, Params], Any]] = []
        x = self._run(layers.embedding, embed, None, tokens, True, self._steps)
        for stage, layout in zip(layers.layers, layouts, strict=True):
            x = self._run(stage, layer, x, layout, remat, self._steps)

        self._shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        self._heads: list[Callable[[Any, Params], Any]] = []
        self._places, outputs = [], []
        at_once = sizes().head * device_count()
        for part in np.split(first, range(at_once, len(first), at_once)):
            size = at_once if 4 * len(part) > at_once else at_once // 4
            self._places.append(pad(places[part].astype(np.int32), size))
            given = asked.select(part).for_head(size, temperature)
            hidden = take(x, self._places[-1])
            outputs.append(
                self._run(layers.head, head, hidden, given, True, self._heads)
            )
        self.answers = np.concatenate(jax.device_get(outputs))[self._kind]

    def backward(self, cotangents: np.ndarray, totals: Params) -> None:
        """Adds the gradient of `(cotangents * answers).sum()` to `totals`, once."""
        ends = np.cumsum([len(places) for places in self._places])
        merged = np.zeros((ends[-1], cotangents.shape[1]), np.float32)
        np.add.at(merged, self._kind, cotangents)
        dx = _zeros(self._shape.shape, self._shape.dtype)
        parts = np.split(merged, ends[:-1])
        for head, places, part in zip(self._heads, self._places, parts, strict=True):
            dx = _add_at(dx, places, head(part, totals))
        while self._steps:  # Popped, so that each layer's activations are freed.
            dx = self._steps.pop()(dx, totals)

    def _run(
        self,
        stage: Stage,
        function: Function,
        x: Any,
        given: Any,
        remat: bool,
        steps: list[Callable[[Any, Params], Any]],
    ) -> jax.Array:
        if not self._wanted:
            return stage.run(function, x, given)
        y, backward = stage.record(function, x, given, self._wanted, remat)
        steps.append(backward)
        return y


def plan_packs(
    sequences: Sequence[np.ndarray], rows: int | None = None, share: slice = slice(None)
) -> list[list[np.ndarray]]:
    """The `lanes` of each pack that the sequences need, of at most `rows`.

    A replica takes its `share` of the trees.
    """
    if not sequences:
        return []
    trees = split_tree(sequences, sizes().pack_limit(max(map(len, sequences))), rows)[
        share
    ]
    return [trees[i : i + device_count()] for i in range(0, len(trees), device_count())]


def recomputes(config: TransformerConfig, tokens: int) -> bool:
    return config.remat or tokens * product_bytes(config) > (
        _PRODUCTS_SHARE * device_bytes()
    )


def product_bytes(config: TransformerConfig) -> int:
    """What a pack keeps of one token, if it does not recompute."""
    heads = (config.num_heads + 2 * config.num_kv_heads) * config.head_dim
    numbers = config.num_layers * (heads + 2 * config.width + 2 * config.mlp_width)
    return numbers * jnp.dtype(config.dtype).itemsize


@functools.partial(jax.jit, static_argnums=(0, 1))
def _zeros(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    return split_rows(jnp.zeros(shape, dtype), axes=2)


@functools.partial(jax.jit, donate_argnums=0)
def _add_at(x: jax.Array, places: jax.Array, rows: jax.Array) -> jax.Array:
    added = x.reshape(-1, x.shape[-1]).at[places].add(rows)
    return split_rows(added.reshape(x.shape), axes=2)
