"""Scores padded batches: inside `jit`, and from the host, without the padding."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from credax._devices import whole
from credax.models import Transformer
from credax.models._scoring import score_and_count, score_rows
from credax.rollout._policy import Policy
from credax.tasks import Task
from credax.trajectory import Tokens, Trajectory

_CHUNK_ROWS = 64
_BUCKET = 128
_TOKENS_AT_ONCE = 4096


@jax.jit
def rescore_in_chunks(
    model: Transformer, contexts: Tokens, targets: Tokens, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Scores the wanted rows of `[M, L]` by plain passes, and counts their tokens."""
    size = min(_CHUNK_ROWS, len(wanted))
    order = jnp.pad(
        jnp.argsort(~wanted, stable=True), (0, -len(wanted) % size), mode="edge"
    )

    def score_chunk(chunk: jax.Array, scores: jax.Array) -> jax.Array:
        rows = order.reshape(-1, size)[chunk]
        batch = jax.tree.map(lambda x: x[rows], (contexts, targets))
        return scores.at[rows].set(score_rows(model, *batch))

    scores = jax.lax.fori_loop(
        0, -(-wanted.sum() // size), score_chunk, jnp.zeros(len(wanted))
    )
    read = jnp.where(wanted, contexts.length + targets.length - 1, 0).sum()
    return jnp.where(wanted, scores, 0.0), read


def rescore_on_tree(
    model: Transformer, contexts: Tokens, targets: Tokens, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The same scores from the host, reading and counting each shared prefix once."""
    rows = np.flatnonzero(wanted)
    lists = [
        [ids[row, : length[row]] for row in rows]
        for ids, length in jax.device_get((contexts, targets))
    ]
    values, read = score_and_count(model, lists[0], lists[1])
    scores = np.zeros(len(wanted), np.float32)
    scores[rows] = values
    return jnp.asarray(scores), jnp.int32(read)


def rescore_actions(
    policy: Policy, task: Task, episodes: Trajectory, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The `log_prob` that the policy gives `[N]` episodes, and their tokens."""
    limit = task.spec.max_turns * task.spec.max_action_tokens
    read = episodes.token_mask.sum((-2, -1)).sum(where=wanted)
    if task.jittable:
        scores = _log_prob(policy, episodes, limit, task.spec.roles)
        return jnp.where(wanted[:, None, None], scores, 0.0), read
    on_host = np.zeros(episodes.log_prob.shape, np.float32)
    for row in np.flatnonzero(wanted):
        scores = _log_prob(
            policy, episodes[row]._trimmed(_BUCKET), limit, task.spec.roles
        )
        on_host[row, :, : scores.shape[-1]] = scores
    return jnp.asarray(on_host), read


@functools.partial(jax.jit, static_argnums=(2, 3))
def _log_prob(
    policy: Policy, episodes: Trajectory, limit: int, roles: tuple[int, ...]
) -> jax.Array:
    scores = policy.score_actions(episodes, max_actions=limit, roles=roles)
    return whole(jax.lax.stop_gradient(scores.log_prob))


@functools.partial(jax.jit, static_argnames="temperature")
def next_token_probs(
    model: Transformer,
    contexts: Tokens,
    legal: jax.Array | None,
    options: jax.Array,
    temperature: float,
) -> jax.Array:
    """The chance that each of `[M, L]` contexts goes on with each of some tokens."""

    def one(row: tuple[Tokens, jax.Array | None]) -> jax.Array:
        (ids, length), allowed = row
        hidden = model.encode(ids[None])[0, length - 1]
        log_probs = model.log_probs(hidden, temperature=temperature, legal=allowed)
        return jnp.exp(log_probs[options])

    at_once = max(_TOKENS_AT_ONCE // contexts.ids.shape[-1], 1)
    return whole(jax.lax.map(one, (contexts, legal), batch_size=at_once))
