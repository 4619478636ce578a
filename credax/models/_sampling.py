"""A batched sampler whose KV cache lasts from one call to the next."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.checks import check_range
from credax._core.devices import split_rows
from credax.models._attention import KeyValues
from credax.models._layouts import InRows, by_layer, in_sight
from credax.models._stopping import STOPPED, StopRule
from credax.models._transformer import Transformer, pick
from credax.trajectory import Tokens


class Cache(NamedTuple):
    """What a model has read of each row. A token's slot is its position.

    Attributes:
        layers: Each layer's keys and values, `[B, kv heads, L, head_dim]`.
        length: How many tokens of each row they hold, `[B]`.
    """

    layers: list[KeyValues]
    length: jax.Array


class Sample(NamedTuple):
    """One sampled continuation per row.

    Attributes:
        tokens: Ids `[B, max_tokens]`, the stop token included, and lengths `[B]`.
        log_prob: Of each token, 0 for padding, `[B, max_tokens]`.
        cache: To pass on once these tokens, and more, are appended to the context.
    """

    tokens: Tokens
    log_prob: jax.Array
    cache: Cache


def empty_cache(model: Transformer, rows: int, length: int) -> Cache:
    """A cache for `rows` contexts of up to `length` tokens."""
    config = model.config
    shape = (rows, config.num_kv_heads, length, config.head_dim)
    layers = [
        KeyValues(_zeros(shape, config.dtype), _zeros(shape, config.dtype))
        for _ in range(config.num_layers)
    ]
    return Cache(layers, jnp.zeros(rows, jnp.int32))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _zeros(shape: tuple[int, ...], dtype: str) -> jax.Array:
    """Compiled, so that no device ever holds all the rows."""
    return split_rows(jnp.zeros(shape, dtype))


_STATIC = ("max_tokens", "temperature", "chunk_size")
_CHUNK = 32


@functools.partial(jax.jit, static_argnames=_STATIC)
def sample(
    keys: jax.Array,
    model: Transformer,
    context: Tokens,
    cache: Cache | None = None,
    *,
    max_tokens: int,
    temperature: float = 1.0,
    stop: StopRule | None = None,
    legal: jax.Array | None = None,
    active: jax.Array | None = None,
    chunk_size: int | None = None,
) -> Sample:
    """Continues each row of `context`, reading only the tokens that `cache` lacks.

    A row ends at its stop token, after `max_tokens`, or when it would outgrow `L`.
    There is no top-k or top-p: the loss must see the distribution that was sampled.

    Args:
        keys: One key per row, `[B]`. Token `i` draws from `fold_in(key, i)`, so a row's
            sample does not depend on the rest of the batch.
        model: The transformer.
        context: Ids `[B, L]`, with room left for the continuation, and lengths `[B]`.
        cache: From the previous call on these rows, which may only have grown since.
        max_tokens: The most tokens to sample per row.
        temperature: 0 takes the likeliest token, and reports its log-probability at
            temperature 1.
        stop: When a row is finished.
        legal: The tokens allowed at each place, `[B, max_tokens, V]`.
        active: Rows that are False, `[B]`, sample nothing, as do empty rows.
        chunk_size: How many context tokens per row are read in one pass. By default
            32 with a cache; without one, 32 to 64, so that a prompt of `L - max_tokens`
            tokens fills its passes.
    """
    check_range("temperature", temperature, 0)
    check_range("max_tokens", max_tokens, 1)
    rows, capacity = context.ids.shape
    if chunk_size is None:
        chunk_size = _even_chunk(capacity - max_tokens) if cache is None else _CHUNK
    check_range("chunk_size", chunk_size, 1)
    check_range("the context's width", capacity, 1, model.config.max_positions)
    cache = empty_cache(model, rows, capacity) if cache is None else cache
    stop = StopRule.at_tokens([], model.config.vocab_size) if stop is None else stop
    transitions = jnp.asarray(stop.transitions, jnp.int32)
    alive = (context.length > 0) & (context.length < capacity)
    if active is not None:
        alive &= active

    # The last context token is left to the loop, which needs its hidden state.
    last = jnp.maximum(context.length - 1, 0)
    cache = catch_up(model, context.ids, jnp.where(alive, last, 0), cache, chunk_size)
    cache = cache._replace(length=jnp.where(alive, last, cache.length))

    def add_token(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        place, alive, token, state, (ids, length), log_prob, cache = carry
        hidden, cache = _read(model, token[:, None], alive.astype(jnp.int32), cache)
        allowed = None if legal is None else legal[:, place]
        token, score = draw(keys, place, model, hidden[:, 0], allowed, temperature)
        ids = ids.at[:, place].set(jnp.where(alive, token, 0))
        log_prob = log_prob.at[:, place].set(jnp.where(alive, score, 0))
        length += alive
        # A model may have more rows than its tokenizer has tokens.
        state = transitions.at[state, token].get(mode="fill", fill_value=0)
        alive &= (state != STOPPED) & (context.length + length < capacity)
        return place + 1, alive, token, state, Tokens(ids, length), log_prob, cache

    zeros = jnp.zeros(rows, jnp.int32)
    token = jnp.where(alive, pick(context.ids, last), 0)
    nothing = Tokens(jnp.zeros((rows, max_tokens), jnp.int32), zeros)
    *_, tokens, log_prob, cache = jax.lax.while_loop(
        lambda carry: (carry[0] < max_tokens) & carry[1].any(),
        add_token,
        (0, alive, token, zeros, nothing, jnp.zeros((rows, max_tokens)), cache),
    )
    return Sample(tokens, log_prob, cache)


@functools.partial(jax.jit, static_argnames="chunk_size")
def catch_up(
    model: Transformer, ids: jax.Array, until: jax.Array, cache: Cache, chunk_size: int
) -> Cache:
    """Reads each row up to `until`, in chunks of one shape."""

    def read_chunk(cache: Cache) -> Cache:
        places = cache.length[:, None] + jnp.arange(chunk_size)
        chunk = jnp.take_along_axis(ids, places, axis=1, mode="clip")
        count = jnp.clip(until - cache.length, 0, chunk_size)
        return _read(
            model, jnp.where(Tokens(chunk, count).mask, chunk, 0), count, cache
        )[1]

    return jax.lax.while_loop(lambda c: (c.length < until).any(), read_chunk, cache)


def _even_chunk(tokens: int) -> int:
    """Splits `tokens` evenly. The bound keeps a shorter prompt's padding small."""
    tokens = max(tokens, _CHUNK)
    passes = math.ceil(tokens / (2 * _CHUNK))
    return math.ceil(tokens / passes)


def draw(
    keys: jax.Array,
    place: jax.Array,
    model: Transformer,
    hidden: jax.Array,
    legal: jax.Array | None,
    temperature: ArrayLike,
) -> tuple[jax.Array, jax.Array]:
    """Samples each row's token at a `place` of its action, with its log-probability."""
    greedy = jnp.equal(temperature, 0)
    log_probs = model.log_probs(
        hidden, temperature=jnp.where(greedy, 1.0, temperature), legal=legal
    )
    # With Gumbel noise, the largest entry is a draw from the distribution.
    noise = jax.vmap(
        lambda key: jax.random.gumbel(
            jax.random.fold_in(key, place), log_probs.shape[1:]
        )
    )(keys)
    token = _argmax(log_probs + jnp.where(greedy, 0.0, noise))
    return token, pick(log_probs, token)


@jax.vmap
def _argmax(x: jax.Array) -> jax.Array:
    """Finds the best block first: on a CPU, `max` is many times as fast as `argmax`."""
    size = math.isqrt(len(x))
    blocks = jnp.pad(x, (0, -len(x) % size), constant_values=-jnp.inf).reshape(-1, size)
    best = blocks.max(-1).argmax()
    return (best * size + blocks[best].argmax()).astype(jnp.int32)


def _read(
    model: Transformer, chunk: jax.Array, count: jax.Array, cache: Cache
) -> tuple[jax.Array, Cache]:
    """Runs the first `count` tokens of each row of `chunk`, and caches them."""
    capacity, offsets = cache.layers[0].keys.shape[2], jnp.arange(chunk.shape[1])
    positions = cache.length[:, None] + offsets
    mask = jnp.arange(capacity) <= positions[..., None]
    slots = jnp.where(offsets < count[:, None], positions, capacity)
    reach = jnp.where(count > 0, cache.length + count, 0).max()
    given = model.config.head_dim, positions, jnp.arange(capacity), mask
    layouts = by_layer(
        model.config, lambda x: InRows(*in_sight(x, *given), slots, reach)
    )
    hidden, layers = model._run(chunk, layouts, cache.layers)
    return hidden, Cache(split_rows(layers), cache.length + count)
