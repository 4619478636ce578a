"""Log-probabilities of fixed targets: over a prefix tree, or row by row."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from credax._devices import split_rows, whole
from credax._options import InputError, check_range
from credax.models._attention import KeyValues
from credax.models._prefix_tree import PrefixTree, TreeBlock, blocks, build_tree
from credax.models._sampling import empty_cache
from credax.models._transformer import Transformer, pick
from credax.trajectory import Tokens

_BLOCK_SIZE = 192
_FEW_OUTPUTS = 48
_HEAD_ROWS = 128
_MIN_CAPACITY = 1024

Ids = Sequence[int] | np.ndarray


def score(
    model: Transformer,
    contexts: Sequence[Ids],
    targets: Sequence[Ids],
    *,
    block_size: int = _BLOCK_SIZE,
) -> jax.Array:
    """Computes `log p(target | context)` exactly, running each shared prefix once.

    The sequences are merged into a prefix tree, which is read `block_size` tokens at a
    time. Device memory grows with the longest sequence, not with their number, and the
    output head runs only where a target is predicted. It runs on the host's schedule,
    so it cannot be jitted or differentiated.

    Args:
        model: The transformer.
        contexts: `M` lists of ids, none empty. No special tokens are added.
        targets: `M` lists of ids. Every one is scored; an empty list scores 0.
        block_size: Tree tokens per forward pass. The default suits a CPU.

    Returns:
        The summed log-probability of each target, float32, shape `[M]`.
    """
    return score_and_count(model, contexts, targets, block_size)[0]


def score_and_count(
    model: Transformer,
    contexts: Sequence[Ids],
    targets: Sequence[Ids],
    block_size: int = _BLOCK_SIZE,
    longest: int = 0,
) -> tuple[jax.Array, int]:
    """`score`, and the number of tokens that the model read for it.

    Calls that state the same `longest` sequence share their compiled code.
    """
    check_range("block_size", block_size, 1)
    if len(contexts) != len(targets):
        raise InputError(f"got {len(contexts)} contexts but {len(targets)} targets")
    pairs = [
        _check_pair(model, i, *pair)
        for i, pair in enumerate(zip(contexts, targets, strict=True))
    ]
    wanted = [i for i, (_, target) in enumerate(pairs) if len(target)]
    if not wanted:
        return jnp.zeros(len(pairs)), 0

    # Nothing is predicted from a target's last token, so it is never read.
    lengths = [len(pairs[i][1]) for i in wanted]
    tree = build_tree([np.concatenate(pairs[i])[:-1] for i in wanted], lengths)
    labels = np.concatenate([pairs[i][1] for i in wanted])
    # Asking once per distinct (node, label) makes equal sequences score exactly alike.
    (nodes, labels), inverse = np.unique(
        np.stack([np.concatenate(tree.tails), labels]), axis=1, return_inverse=True
    )
    hidden = _read_tree(model, tree, nodes, block_size, longest)
    log_probs = _predict(model, hidden, labels)
    owners = np.repeat(wanted, lengths)
    totals = np.bincount(owners, log_probs[inverse.ravel()], minlength=len(pairs))
    return jnp.asarray(totals, jnp.float32), len(tree.tokens)


def _check_pair(
    model: Transformer, index: int, context: Ids, target: Ids
) -> tuple[np.ndarray, np.ndarray]:
    vocab_size, limit = model.config.vocab_size, model.config.max_positions
    arrays = np.asarray(context), np.asarray(target)
    for name, ids in zip(("context", "target"), arrays, strict=True):
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise InputError(f"{name} {index} must be a list of token ids")
        if ids.size and not 0 <= ids.min() <= ids.max() < vocab_size:
            raise InputError(f"{name} {index} has ids outside 0 to {vocab_size - 1}")
    if not len(context):
        raise InputError(f"context {index} is empty; start it with a BOS token")
    if (length := len(context) + len(target)) > limit:
        raise InputError(
            f"sequence {index} has {length} tokens; the model reads {limit}"
        )
    return arrays[0].astype(np.int32), arrays[1].astype(np.int32)


def _read_tree(
    model: Transformer,
    tree: PrefixTree,
    nodes: np.ndarray,
    block_size: int,
    longest: int,
) -> Iterator[np.ndarray]:
    """Yields the final hidden state of each of the sorted `nodes`."""
    depth = max(int(tree.depth.max()), longest)
    capacity = max(_round_up(depth + block_size), _MIN_CAPACITY)
    cache = empty_cache(model, 1, capacity).layers
    waiting: list[tuple[jax.Array, np.ndarray]] = []
    for start, block in zip(itertools.count(0, block_size), blocks(tree, block_size)):
        first, last = np.searchsorted(nodes, [start, start + block_size])
        wanted, inverse = np.unique(nodes[first:last] - start, return_inverse=True)
        order = np.concatenate([wanted, np.setdiff1d(np.arange(block_size), wanted)])
        in_use = block.mask.shape[1]
        block = block._replace(
            mask=np.pad(block.mask, [(0, 0), (0, _round_up(in_use) - in_use)])
        )
        block = TreeBlock(*(part[order] for part in block))
        outputs = _FEW_OUTPUTS if len(wanted) <= _FEW_OUTPUTS else block_size
        hidden, cache = _read_block(model, cache, block, outputs)
        waiting.append((hidden, inverse))
        # The device is kept a block ahead, so that it never waits for the host.
        if len(waiting) > 1:
            yield from _rows(*waiting.pop(0))
    yield from _rows(*waiting.pop())


def _rows(hidden: jax.Array, chosen: np.ndarray) -> np.ndarray:
    return np.asarray(hidden)[chosen]


def _predict(
    model: Transformer, hidden: Iterator[np.ndarray], labels: np.ndarray
) -> np.ndarray:
    """The log-probability of each label, from the head in chunks of one shape."""
    results = []
    for start in range(0, len(labels), _HEAD_ROWS):
        chunk = labels[start : start + _HEAD_ROWS]
        rows = np.stack(list(itertools.islice(hidden, len(chunk))))
        values = _read_head(model, _pad(rows, _HEAD_ROWS), _pad(chunk, _HEAD_ROWS))
        results.append(np.asarray(values)[: len(chunk)])
    return np.concatenate(results)


def _round_up(length: int) -> int:
    """The next of 256, 384, ... 1024, 1280, ...: few shapes, and little waste."""
    step = max(128, 1 << max((length - 1).bit_length() - 3, 0))
    return max(256, length + -length % step)


def _pad(values: np.ndarray, size: int) -> np.ndarray:
    return np.pad(values, [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1))


@functools.partial(jax.jit, donate_argnames="cache", static_argnames="outputs")
def _read_block(
    model: Transformer, cache: list[KeyValues], block: TreeBlock, outputs: int
) -> tuple[jax.Array, list[KeyValues]]:
    tokens, depth, slots, mask = (jnp.asarray(part)[None] for part in block)
    hidden, cache = model._run(tokens, depth, mask, cache, slots, outputs)
    return whole((hidden[0], cache))


@jax.jit
def _read_head(model: Transformer, hidden: jax.Array, labels: jax.Array) -> jax.Array:
    return whole(pick(model.log_probs(split_rows(hidden)), labels))


def score_rows(model: Transformer, contexts: Tokens, targets: Tokens) -> jax.Array:
    """`score` by one plain pass over `[M, L]` padded rows; jittable."""
    ids = jnp.concatenate([contexts.ids, targets.ids[:, :-1]], axis=1)
    mask = jnp.concatenate([contexts.mask, targets.mask[:, 1:]], axis=1)
    hidden = model.encode(ids, mask)
    last = jnp.take_along_axis(
        hidden, jnp.maximum(contexts.length - 1, 0)[:, None, None], 1
    )
    predictors = jnp.concatenate([last, hidden[:, contexts.ids.shape[1] :]], axis=1)
    log_probs = pick(model.log_probs(predictors), targets.ids)
    return jnp.where(targets.mask, log_probs, 0.0).sum(-1)
