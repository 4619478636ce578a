"""Scores of fixed tokens: their log-probabilities, or a score head's output."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, check_range
from credax.models._engine._engine import Engine
from credax.models._engine._heads import Queries
from credax.models._features import Places, read_features
from credax.models._transformer import Transformer, pick
from credax.trajectory import Tokens, Trajectory

_SMALLEST_POOL = 4096

Ids = Sequence[int] | np.ndarray


def score(
    model: Transformer,
    contexts: Sequence[Ids],
    targets: Sequence[Ids],
    *,
    block_size: int | None = None,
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
        block_size: Tree tokens per forward pass. The default suits the device.

    Returns:
        The summed log-probability of each target, float32, shape `[M]`.
    """
    if block_size is not None:
        check_range("block_size", block_size, 1)
    return jnp.asarray(
        score_on(scoring_engine(block=block_size), model, contexts, targets)
    )


def scoring_engine(longest: int = 0, block: int | None = None) -> Engine:
    """Engines that expect the same `longest` sequence share their compiled code."""
    return Engine(max(longest, _SMALLEST_POOL), block)


def score_on(
    engine: Engine, model: Transformer, contexts: Sequence[Ids], targets: Sequence[Ids]
) -> np.ndarray:
    """`score`, from whatever the engine has read before."""
    if len(contexts) != len(targets):
        raise InputError(f"got {len(contexts)} contexts but {len(targets)} targets")
    pairs = [
        _check_pair(model, i, *pair)
        for i, pair in enumerate(zip(contexts, targets, strict=True))
    ]
    wanted = [i for i, (_, target) in enumerate(pairs) if len(target)]
    if not wanted:
        return np.zeros(len(pairs), np.float32)

    # Nothing is predicted from a target's last token, so it is never read.
    sequences = [np.concatenate(pairs[i])[:-1] for i in wanted]
    starts, labels = zip(
        *((len(pairs[i][0]) - 1, pairs[i][1]) for i in wanted), strict=True
    )
    rows = np.repeat(np.arange(len(wanted)), [len(label) for label in labels])
    places = [np.arange(a, len(ids)) for a, ids in zip(starts, sequences, strict=True)]
    queries = Queries(rows, np.concatenate(places), np.concatenate(labels))
    log_probs = engine.log_probs(model, sequences, queries)
    totals = np.bincount(np.array(wanted)[rows], log_probs, minlength=len(pairs))
    return totals.astype(np.float32)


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


def step_features(model: Transformer, episodes: Trajectory) -> jax.Array:
    """The final hidden state at each action's last token, `[..., T, width]`."""
    ends = episodes.turn_starts + episodes.to_turns(episodes.action_mask) - 1
    return read_features(model, Places.in_turns(episodes, jnp.maximum(ends, 0)))[0]


def error_probs(model: Transformer, episodes: Trajectory) -> jax.Array:
    """The head's chance that each episode has gone wrong by each turn, `[..., T]`."""
    return jax.nn.sigmoid(model.head_scores(step_features(model, episodes)))
