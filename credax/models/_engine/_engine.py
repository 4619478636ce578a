"""Samples and scores from the host, running each distinct token once."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import check_range
from credax._core.devices import device_bytes, device_count
from credax._core.replicas import copies, local_replicas, on_each
from credax.models._config import TransformerConfig
from credax.models._engine._heads import Queries
from credax.models._engine._layerwise import Layerwise
from credax.models._engine._pool import SAMPLING_LANE, Pool, Reader, head_size
from credax.models._engine._prefix_tree import sort_by_prefix
from credax.models._engine._sizes import pad, power_of_two
from credax.models._stopping import StopRule
from credax.models._transformer import Transformer
from credax.trajectory import Tokens

_POOL_SHARE = 1 / 8  # Of the device's memory. The gradient takes its place afterwards.
_WHOLE_SHARE = 1 / 3  # Likewise, for a copy of weights that the mesh shards.
_UNEVEN = 1.5  # Times its share of rows, for a pool that has read their starts.


class Engine:
    """Owns a pool of keys and values on each device, which all its calls share.

    A call reads only what its pool lacks. Sequences take turns where they do not fit
    together, and the oldest are forgotten, so their number costs time and not memory.
    The models must have one architecture, and their arrays must not change. It uses
    only this process's devices, and these share one pool only if they shard a large
    model.

    Args:
        capacity: The most tokens that are worth keeping, over the whole mesh. A pool is
            smaller if its device is, but always holds the longest sequence.
        block: The most prompt tokens in a pass; by default what suits the device.
    """

    def __init__(self, capacity: int, block: int | None = None):
        self._capacity, self._block = capacity, block
        self._pools: list[Pool] = []
        self._models: dict[tuple[int, ...], list[Reader]] = {}
        self._arrays: dict[int, tuple[Transformer, tuple[int, ...]]] = {}
        self._listed: dict[tuple[Any, ...], np.ndarray] = {}

    @property
    def tokens(self) -> int:
        """How many the models have run, in this process."""
        return sum(pool.tokens for pool in self._pools)

    @property
    def slots(self) -> int:
        """Counts the slots of all its pools, once it has loaded a model."""
        return sum(pool.size for pool in self._pools)

    def load(self, model: Transformer) -> list[Reader]:
        """Gives each pool the model. The first time, all processes call it together."""
        # The entries keep these objects alive, so no others can have their ids.
        if id(model) not in self._arrays:  # Listing its arrays takes milliseconds.
            self._arrays[id(model)] = model, tuple(map(id, jax.tree.leaves(model)))
        if (identity := self._arrays[id(model)][1]) in self._models:
            return self._models[identity]
        if not self._pools:
            self._replicas = local_replicas(sharded=not fits_whole(model.config))
            parts = device_count() // max(len(self._replicas[0].devices), 1)
            size = pool_size(model.config, self._capacity // parts)
            self._pools = [Pool(size, self._block) for _ in self._replicas]
        layers, number = Layerwise.of(model, narrow=True), len(self._models)
        own = copies(self._replicas, layers.weights)
        self._models[identity] = [Reader(number, layers.holding(x)) for x in own]
        return self._models[identity]

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """What is read within is forgotten afterwards, and so saves no later tokens."""
        names, listed = [pool.slots.names for pool in self._pools], dict(self._listed)
        try:
            yield
        finally:
            for number, pool in enumerate(self._pools):
                pool.slots.keep_only(names[number] if names else set())
            self._listed = listed

    def log_probs(
        self,
        model: Transformer,
        sequences: Sequence[np.ndarray],
        queries: Queries,
        temperature: float = 1.0,
    ) -> np.ndarray:
        """The log-probability of each query's label."""
        results = np.zeros(len(queries.row), np.float32)

        def score(pool: Pool, reader: Reader, rows: np.ndarray) -> None:
            chosen, asked = queries.within(rows)
            own = [sequences[row] for row in rows]
            results[chosen] = pool.log_probs(reader, own, asked, temperature)

        self._deal(model, sequences, score)
        return results

    def listed_log_probs(
        self,
        model: Transformer,
        contexts: Sequence[np.ndarray],
        options: Sequence[np.ndarray],
        temperature: float = 1.0,
    ) -> list[np.ndarray]:
        """Scores each context's next token among its options, with a cache."""
        reader = self.load(model)[0].number
        names = [
            (
                reader,
                temperature,
                hashlib.sha1(ids.tobytes()).digest(),
                tokens.tobytes(),
            )
            for ids, tokens in zip(contexts, options, strict=True)
        ]
        if new := {x: row for row, x in enumerate(names) if x not in self._listed}:
            read = [contexts[row] for row in new.values()]
            counts = [len(options[row]) for row in new.values()]
            width = head_size(max(counts))
            legal = np.stack([pad(options[row], width, -1) for row in new.values()])
            row, column = np.nonzero(legal >= 0)
            last = np.array([len(ids) - 1 for ids in read])
            queries = Queries(row, last[row], legal[row, column], legal[row])
            scores = self.log_probs(model, read, queries, temperature)
            parts = np.split(scores, np.cumsum(counts[:-1], dtype=int))
            self._listed.update(zip(new, parts, strict=True))
        return [self._listed[name] for name in names]

    def sample(
        self,
        keys: np.ndarray,
        model: Transformer,
        contexts: Sequence[np.ndarray],
        limits: np.ndarray,
        *,
        temperature: float = 1.0,
        stop: StopRule | None = None,
        legal: np.ndarray | None = None,
    ) -> tuple[Tokens, np.ndarray]:
        """Continues each context by up to its limit of tokens, as `sample` would.

        `keys` is the data of one random key for each context.

        Returns:
            The tokens and their log-probabilities, as wide as the largest limit.
        """
        check_range("temperature", temperature, 0)
        for context, limit in zip(contexts, limits, strict=True):
            check_range("a context's length", len(context), 1)
            check_range(
                "a context's limit", limit, 1, model.config.max_positions - len(context)
            )
        shape = len(contexts), int(limits.max(initial=0))
        ids, log_prob = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        length = np.zeros(len(contexts), np.int32)
        rule = np.zeros((1, 1), np.int16) if stop is None else stop.transitions

        def write(pool: Pool, reader: Reader, rows: np.ndarray) -> None:
            own, allowed = (
                [contexts[x] for x in rows],
                None if legal is None else legal[rows],
            )
            given = keys[rows], limits[rows], allowed, np.asarray(rule), temperature
            tokens, scores = pool.sample(reader, own, *given)
            length[rows], used = (tokens >= 0).sum(-1), slice(tokens.shape[-1])
            ids[rows, used], log_prob[rows, used] = (
                tokens.clip(0),
                scores * (tokens >= 0),
            )

        self._deal(model, contexts, write)
        return Tokens(ids, length), log_prob

    def _deal(
        self,
        model: Transformer,
        sequences: Sequence[np.ndarray],
        work: Callable[[Pool, Reader, np.ndarray], None],
    ) -> None:
        """Has each pool `work` on its share of the rows."""
        readers = self.load(model)
        owners = self._owners(readers[0].number, sequences)

        def run(number: int) -> None:
            if len(rows := np.flatnonzero(owners == number)):
                work(self._pools[number], readers[number], rows)

        on_each(self._replicas, run)

    def _owners(self, reader: int, sequences: Sequence[np.ndarray]) -> np.ndarray:
        """A row goes where its start was read. Others stay with their neighbours."""
        owners, pools = np.full(len(sequences), -1), self._pools
        if len(pools) == 1:
            return owners + 1
        share = max(-(-len(sequences) // len(pools)), SAMPLING_LANE)
        order, counts = sort_by_prefix(sequences)[0], np.zeros(len(pools), int)
        for row in order:
            known = [len(pool.slots.find(reader, sequences[row])) for pool in pools]
            best = int(np.argmax(known))
            if (
                8 * np.ptp(known) > len(sequences[row])
                and counts[best] < _UNEVEN * share
            ):
                owners[row], counts[best] = best, counts[best] + 1
        spare = np.repeat(np.arange(len(pools)), (share - counts).clip(0))
        others = order[owners[order] < 0]
        owners[others] = spare[: len(others)]
        return owners


def pool_size(config: TransformerConfig, tokens: int) -> int:
    # Rounded, since the size is part of every compiled program.
    return min(power_of_two(tokens), largest_pool(config, device_bytes()))


def fits_whole(config: TransformerConfig) -> bool:
    """Whether each device samples with its own copy of weights that the mesh shards."""
    return whole_bytes(config) <= _WHOLE_SHARE * device_bytes()


def whole_bytes(config: TransformerConfig) -> int:
    """Returns the size of a whole copy, whose embeddings may be in float32."""
    tables, kernels = config.weight_counts
    return 4 * tables + kernels * jnp.dtype(config.dtype).itemsize


def largest_pool(config: TransformerConfig, memory: float) -> int:
    return int(_POOL_SHARE * memory / kv_bytes(config)) // 1024 * 1024


def kv_bytes(config: TransformerConfig) -> int:
    """Returns the size of one token's keys and values."""
    numbers = 2 * config.num_layers * config.num_kv_heads * config.head_dim
    return numbers * jnp.dtype(config.dtype).itemsize
