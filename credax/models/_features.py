"""Final hidden states at chosen places, for scalar heads: traceably, or in packs."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.devices import replicated
from credax.models._engine._heads import Queries, features
from credax.models._engine._layerwise import Layerwise
from credax.models._engine._packs import Pack, plan_packs
from credax.models._transformer import Transformer
from credax.trajectory import Tokens, Trajectory

_TOKENS_AT_ONCE = 4096


class Places(NamedTuple):
    """Places in some rows of tokens, which are padded on the right."""

    ids: jax.Array  # `[R, L]`
    length: jax.Array  # `[R]`
    row: jax.Array  # This and the rest have any one shape.
    place: jax.Array
    wanted: jax.Array

    @classmethod
    def at_ends(cls, rows: Tokens) -> Self:
        ids = rows.ids.reshape(-1, rows.ids.shape[-1])
        row = jnp.arange(len(ids)).reshape(rows.length.shape)
        return cls(ids, rows.length.ravel(), row, rows.length - 1, rows.length > 0)

    @classmethod
    def in_turns(cls, episodes: Trajectory, place: jax.Array) -> Self:
        """One `place` in the context of each played turn, `[..., T]`."""
        *batch, contexts, length = episodes.tokens.shape
        first = contexts * jnp.arange(episodes.truncated.size).reshape(*batch, 1)
        ids = episodes.tokens.reshape(-1, length)
        used = episodes.token_mask.sum(-1).ravel()
        return cls(ids, used, first + episodes.context, place, episodes.turn_mask)


@jax.jit
def padded_features(model: Transformer, places: Places) -> jax.Array:
    """`[..., width]`, and 0 where not wanted."""

    def read(row: jax.Array) -> jax.Array:  # Padding comes last, so nothing sees it.
        return model.encode(row[None])[0]

    at_once = max(_TOKENS_AT_ONCE // places.ids.shape[-1], 1)
    if len(places.ids) <= at_once:
        hidden = model.encode(places.ids)
    else:
        hidden = jax.lax.map(jax.checkpoint(read), places.ids, batch_size=at_once)
    return jnp.where(places.wanted[..., None], hidden[places.row, places.place], 0.0)


def read_features(model: Transformer, places: Places) -> tuple[jax.Array, jax.Array]:
    """The same by the cheaper way that is open, and the tokens that the model ran."""
    if is_traced(model, places):
        return padded_features(model, places), places.length.sum()
    found, tokens = np.zeros((places.row.size, model.config.width), np.float32), 0
    for pack, where in feature_packs(model, places):
        found[where], tokens = pack.answers, tokens + pack.tokens
    return jnp.asarray(found.reshape(*places.row.shape, -1)), jnp.int32(tokens)


def feature_packs(
    model: Transformer, places: Places, trained: Collection[str] = ()
) -> Iterator[tuple[Pack, np.ndarray]]:
    """Yields each pack, with the flat indices of the places that it answers."""
    ids, _, row, place, wanted = jax.device_get(replicated(places))
    chosen = np.flatnonzero(wanted)
    rows, row = np.unique(row.ravel()[chosen], return_inverse=True)
    place, ends = place.ravel()[chosen], np.zeros(len(rows), int)
    np.maximum.at(ends, row, place + 1)
    sequences = [ids[index, :end] for index, end in zip(rows, ends, strict=True)]
    layers, queries = Layerwise.of(model), Queries(row, place, np.zeros_like(row))
    for lanes in plan_packs(sequences):
        pack = Pack(layers, lanes, sequences, queries, features, wanted=trained)
        yield pack, chosen[pack.answered]


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
