"""One replica's keys and values, and the passes that read and write them."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.devices import device_count, release_memory, replicated
from credax.models._attention import KeyValues
from credax.models._config import TransformerConfig
from credax.models._engine._decoding import Burst, Rows, decode
from credax.models._engine._heads import Queries, label_scores, sampled
from credax.models._engine._layerwise import Layerwise, embed, take
from credax.models._engine._prefix_tree import PrefixTree, build_tree, split_tree
from credax.models._engine._sizes import pad, power_of_two, sizes
from credax.models._engine._slots import Slots
from credax.models._layouts import InPool, by_layer, tree_layout
from credax.models._stopping import next_state

_GROWTH = 8  # Of a full pool. Each size compiles, and each slot costs time to clear.
BLOCK_KEYS = 4096  # Where its lanes see more keys, a block is smaller in proportion.
SAMPLING_LANE = 8  # Neighbouring rows, which mostly have one prompt.


class _Placed(NamedTuple):
    """A tree whose nodes have slots in the pool."""

    tree: PrefixTree
    slots: np.ndarray
    unread: np.ndarray  # The nodes whose slots are yet to be written.


class _Wave(NamedTuple):
    """Rows that are sampled together, in the order of their nodes."""

    placed: _Placed
    tips: np.ndarray  # The node of each context's last token.
    keys: np.ndarray
    limits: np.ndarray
    legal: np.ndarray | None


_Written = tuple[np.ndarray, Any, np.ndarray, np.ndarray]  # Row, place, token, score.


class Reader(NamedTuple):
    """A model on a pool's devices, and the number that its tokens are kept under."""

    number: int
    layers: Layerwise


class Pool:
    """Call it on its replica. It has `size` slots, or more for a longer sequence."""

    def __init__(self, size: int, block: int | None):
        self.size, self.tokens, self.slots = size, 0, Slots(0)
        self._sizes, self._own_block, self._limit = sizes(), block, 0
        self._pool: list[KeyValues] = []

    def log_probs(
        self,
        reader: Reader,
        sequences: Sequence[np.ndarray],
        queries: Queries,
        temperature: float,
    ) -> np.ndarray:
        results = np.zeros(len(queries.row), np.float32)
        self._make_room(reader.layers.config, sequences)
        for rows in split_tree(sequences, self._limit):
            chosen, asked = queries.within(rows)
            batch = [sequences[row] for row in rows]
            tree = build_tree(batch)
            nodes = tree.find(asked.row, asked.place)
            first, kind = asked.distinct(nodes)
            placed = self._place(reader.number, batch, tree, nodes)
            scores = self._answer(
                reader.layers, placed, nodes[first], asked.select(first), temperature
            )
            results[chosen] = scores[kind]
            for ids, path in zip(batch, tree.paths, strict=True):
                self.slots.keep(reader.number, ids, placed.slots[path])
        return results

    def sample(
        self,
        reader: Reader,
        contexts: Sequence[np.ndarray],
        keys: np.ndarray,
        limits: np.ndarray,
        legal: np.ndarray | None,
        transitions: np.ndarray,
        temperature: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Tokens, which -1 pads, and their log-probabilities."""
        layers, shape = reader.layers, (len(contexts), limits.max())
        ids, log_prob = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        # Each row has a branch of its own to grow in, from its context's last token on.
        branches = [
            np.r_[
                context[:-1], layers.config.vocab_size + row, np.zeros(limit - 1, int)
            ]
            for row, (context, limit) in enumerate(zip(contexts, limits, strict=True))
        ]
        self._make_room(layers.config, branches)
        write = self._in_bursts if self._sizes.burst > 1 else self._in_steps
        for rows in split_tree(
            branches, self._limit, self._sizes.rows * device_count()
        ):
            stems = [contexts[row][:-1] for row in rows]
            tree = build_tree([branches[row] for row in rows])
            tips = tree.find(np.arange(len(rows)), np.array([len(s) for s in stems]))
            tree.tokens[tips] = [contexts[row][-1] for row in rows]
            placed = self._place(reader.number, stems, tree, tips[:0])
            in_stem = np.concatenate(
                [path[: len(s)] for s, path in zip(stems, tree.paths, strict=True)]
            )
            for _ in self._read(layers, placed, np.intersect1d(placed.unread, in_stem)):
                pass

            allowed = None if legal is None else legal[rows]
            wave = _Wave(placed, tips, keys[rows], limits[rows], allowed)
            rule = transitions, np.float32(temperature)
            for live, place, tokens, scores in write(layers, wave, rule):
                ids[rows[live], place], log_prob[rows[live], place] = tokens, scores
            for row, path in zip(rows, tree.paths, strict=True):
                read = np.append(contexts[row], ids[row, ids[row] >= 0][:-1])
                self.slots.keep(reader.number, read, placed.slots[path[: len(read)]])
        return ids, log_prob

    def _in_steps(
        self, layers: Layerwise, wave: _Wave, rule: Any
    ) -> Iterator[_Written]:
        """A layer at a time, which compiles fast. Identical rows run as one."""
        live, state = np.arange(len(wave.tips)), np.zeros(len(wave.tips), int)
        for place in range(wave.limits.max()):
            x = self._step(layers, wave.placed, wave.tips[live] + place)
            legal = (
                None
                if wave.legal is None
                else pad(wave.legal[live, place], len(x), True)
            )
            given = pad(wave.keys[live], len(x)), np.int32(place), legal, rule[1]
            drawn = jax.device_get(layers.head.run(sampled, x, given))
            tokens, scores = (part[: len(live)] for part in drawn)
            yield live, place, tokens, scores
            state, goes_on = next_state(rule[0], state, tokens)
            goes_on &= place + 1 < wave.limits[live]
            if not len(live := live[goes_on]):
                return
            state = state[goes_on]
            wave.placed.tree.tokens[wave.tips[live] + place + 1] = tokens[goes_on]

    def _in_bursts(
        self, layers: Layerwise, wave: _Wave, rule: Any
    ) -> Iterator[_Written]:
        """Decodes in bursts, dispatching each before fetching the one before."""
        count, size = len(wave.tips), self._sizes.rows * device_count()
        tokens, live = wave.placed.tree.tokens[wave.tips], np.arange(count)
        first = Rows(tokens, 0 * tokens, np.ones(count, bool), wave.limits, wave.keys)
        rows, rule = _on_device(jax.tree.map(lambda x: pad(x, size), first), rule)
        pending = collections.deque[Any]()
        for start in itertools.count(0, self._sizes.burst):
            if len(live := live[wave.limits[live] > start]):
                burst = self._burst(wave, live, start, size)
                self._pool, rows, results = decode(
                    layers, self._pool, rows, burst, rule
                )
                pending.append((live, start, results))
            while len(pending) > bool(len(live)):
                theirs, begin, results = pending.popleft()
                written, scores, is_live = jax.device_get(results)
                live = live[is_live[live]]
                self.tokens += int((written >= 0).sum())
                step, column = np.nonzero(written >= 0)
                yield (
                    theirs[column],
                    begin + step,
                    written[step, column],
                    scores[step, column],
                )
            if not pending:
                return

    def _burst(self, wave: _Wave, live: np.ndarray, start: int, size: int) -> Burst:
        (tree, slots, _), steps = wave.placed, np.arange(self._sizes.burst)
        nodes = wave.tips[live] + start
        lasts = np.minimum(nodes + steps[-1], wave.tips[live] + wave.limits[live] - 1)
        keys = self._keys(tree, lasts, SAMPLING_LANE, least=self._sizes.rows // 32)
        count = len(keys) * SAMPLING_LANE
        at = pad(nodes.astype(np.int32), count).reshape(len(keys), -1)
        legal = wave.legal
        if legal is not None:
            places = (start + steps).clip(max=legal.shape[1] - 1)
            legal = pad(legal[live[:, None], places], count, True).swapaxes(0, 1)
        return Burst(
            rows=pad(live.astype(np.int32), count, size),
            place=np.int32(start),
            nodes=at,
            depth=tree.depth[at],
            writes=slots.take(at + steps[:, None, None], mode="clip"),
            keys=keys,
            key_depth=tree.depth[keys],
            ends=np.where(keys < 0, -1, tree.end[keys]),
            reads=slots[keys],
            legal=legal,
        )

    def _make_room(
        self, config: TransformerConfig, sequences: Sequence[np.ndarray]
    ) -> None:
        if (longest := max(map(len, sequences))) > self._limit:
            self._limit = max(self.size, power_of_two(longest))
            self.slots = Slots(min(self._limit, self._sizes.pool))
            self._pool.clear()
            release_memory()
            shape = self.slots.size, config.num_kv_heads, config.head_dim
            self._pool += [
                _empty(shape, config.dtype) for _ in range(config.num_layers)
            ]

    def _place(
        self,
        reader: int,
        known: Sequence[np.ndarray],
        tree: PrefixTree,
        wanted: np.ndarray,
    ) -> _Placed:
        """Finds the `known` start of each path. The pool holds no `wanted` output."""
        slots = np.full(len(tree.tokens), -1, np.int32)
        for ids, path in zip(known, tree.paths, strict=True):
            found = self.slots.find(reader, ids)
            slots[path[: len(found)]] = found
        slots[wanted] = -1
        unread = np.flatnonzero(slots < 0)
        while len(unread) > self.slots.spare and self.slots.size < self._limit:
            self.slots.grow(min(_GROWTH * self.slots.size, self._limit))
            for index, small in enumerate(self._pool):
                self._pool[index] = _widened(small, self.slots.size)
        slots[unread] = self.slots.take(len(unread), spared=slots[slots >= 0])
        return _Placed(tree, slots, unread)

    def _answer(
        self,
        layers: Layerwise,
        placed: _Placed,
        nodes: np.ndarray,
        queries: Queries,
        temperature: float,
    ) -> np.ndarray:
        """Reads the tree, and scores the queries at its sorted `nodes`."""
        pending, at_once = [], self._sizes.head
        for block, x in self._read(layers, placed, placed.unread):
            first, last = nodes.searchsorted([block[0], block[-1] + 1])
            for start in range(first, last, at_once):
                part = slice(start, min(start + at_once, last))
                size = head_size(part.stop - start)
                hidden = take(x, pad(block.searchsorted(nodes[part]), size))
                given = queries.select(part).for_head(size, temperature)
                pending.append((layers.head.run(label_scores, hidden, given), part))
        scores = np.zeros(len(nodes), np.float32)
        for values, part in pending:
            scores[part] = np.asarray(values)[: part.stop - part.start, 0]
        return scores

    def _read(
        self, layers: Layerwise, placed: _Placed, nodes: np.ndarray
    ) -> Iterator[tuple[np.ndarray, jax.Array]]:
        """Yields the sorted `nodes` in blocks, each with the last layer's output."""
        while len(nodes):
            size = most = self._own_block or self._sizes.block * device_count()
            while True:
                lane = self._sizes.lane
                width = min(lane, size, max(power_of_two(len(nodes)), lane // 4))
                block, keys = nodes[:size], self._keys(placed.tree, nodes[:size], width)
                if keys.size * width <= most * BLOCK_KEYS or size <= SAMPLING_LANE:
                    break
                size //= 2
            yield block, self._pass(layers, placed, block, keys, width)
            nodes = nodes[size:]

    def _step(self, layers: Layerwise, placed: _Placed, nodes: np.ndarray) -> jax.Array:
        """The last layer's output for each row's newest node, and some padding."""
        tree, slots, _ = placed
        # Rows are twins if they add one token to one slot. They get one slot again.
        parents = [
            slots[tree.paths[row][depth - 1]] if depth else -1
            for row, depth in zip(tree.owner[nodes], tree.depth[nodes], strict=True)
        ]
        kinds = np.array(parents, np.int64) << 32 | tree.tokens[nodes]
        _, first, kind = np.unique(kinds, return_index=True, return_inverse=True)
        twin = nodes[first][kind]
        slots[nodes], distinct = slots[twin], np.unique(twin)
        keys = self._keys(tree, distinct, SAMPLING_LANE)
        x = self._pass(layers, placed, distinct, keys, SAMPLING_LANE)
        return take(x, pad(distinct.searchsorted(twin), head_size(len(nodes))))

    def _keys(
        self, tree: PrefixTree, nodes: np.ndarray, width: int, least: int = 1
    ) -> np.ndarray:
        """What each lane of `width` sorted nodes sees, `[lanes, keys]`; -1 pads."""
        starts, sizes = range(0, len(nodes), width), self._sizes
        seen = [tree.ancestors(nodes[start : start + width]) for start in starts]
        most = sizes.round_up(max(map(len, seen)), sizes.keys)
        keys = np.stack([pad(part, most, -1) for part in seen])
        return pad(keys, sizes.round_up(len(seen), least), -1)

    def _pass(
        self,
        layers: Layerwise,
        placed: _Placed,
        nodes: np.ndarray,
        keys: np.ndarray,
        width: int,
    ) -> jax.Array:
        """Runs the nodes through all layers."""
        (tree, slots, _), lanes = placed, len(keys)
        at = pad(nodes.astype(np.int32), lanes * width, -1).reshape(lanes, width)
        config, ends = layers.config, np.where(keys < 0, -1, tree.end[keys])
        given = config.head_dim, at, tree.depth[at], keys, tree.depth[keys], ends
        writes = np.where(at < 0, self.slots.size, slots[at])
        in_pool = _on_device(writes, slots[keys])
        layouts = by_layer(config, lambda x: InPool(*tree_layout(x, *given), *in_pool))
        x = layers.embedding.run(embed, None, np.where(at < 0, 0, tree.tokens[at]))
        for i, stage in enumerate(layers.layers):
            x, self._pool[i] = stage.run_in_pool(x, layouts[i], self._pool[i])
        self.tokens += len(nodes)
        return x


def head_size(rows: int) -> int:
    return max(power_of_two(rows), SAMPLING_LANE)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _empty(shape: tuple[int, ...], dtype: str) -> KeyValues:
    return replicated(KeyValues(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)))


@functools.partial(jax.jit, static_argnums=1)
def _widened(pool: KeyValues, size: int) -> KeyValues:
    more = [(0, size - len(pool.keys)), (0, 0), (0, 0)]
    return replicated(jax.tree.map(lambda x: jnp.pad(x, more), pool))


@jax.jit
def _on_device(*arrays: Any) -> tuple[jax.Array, ...]:
    """Sent once, and not with every layer."""
    return replicated(arrays)
