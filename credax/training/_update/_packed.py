"""The learner's passes on the host, which run each distinct token of a batch once."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.devices import (
    device_count,
    release_memory,
    replicated,
    shards_weights,
    split_weights,
)
from credax._core.processes import from_all, own_share
from credax._core.replicas import Replica, copies, local_replicas, on_each, summed
from credax.models import Layerwise, Pack, Params, label_scores, pad, plan_packs
from credax.rollout import Actions, ActionScores, Policy
from credax.training._update._batches import Batch
from credax.training._update._objectives import Metrics, Objective
from credax.trajectory import PER_TOKEN

_FEWEST_CONTEXTS = 32  # That the loss is compiled for.


class Packed:
    """Reads the `needed` action tokens of a batch, and what comes before them.

    A pack holds contexts that share much, whichever episodes and turns they are of.

    Args:
        policy: Who reads.
        batch: The episodes.
        needed: The action tokens to score, `[N, C, L]`.
        most: The most contexts that one device takes at once; 0 sets no limit.

    Attributes:
        tokens: How many the models have run.
    """

    def __init__(self, policy: Policy, batch: Batch, needed: jax.Array, most: int = 0):
        self.tokens = 0
        self._policy, self._batch, self._most = policy, batch, most or None
        self._actions = Actions.of(batch.episodes, needed)
        # With whole weights each device works alone. Sharded ones need all in step.
        self._is_apart = device_count() > 1 and not shards_weights()
        self._replicas = local_replicas() if self._is_apart else [Replica()]

    def log_probs(self) -> jax.Array:
        """`[N, C, L]`; 0 for the tokens that are not needed."""
        scores = np.zeros((*self._actions.tokens.shape, 2), np.float32)
        self._read(scores)
        return jnp.asarray(scores[..., 0])

    def gradients(
        self, objective: Objective, params: Params, *, coupled: bool = False
    ) -> tuple[Params, Metrics]:
        """Differentiates an objective to which only the needed tokens contribute.

        If it is `coupled`, a token's gradient depends on the scores of other contexts
        of its episode, so those are all read first.
        """
        release_memory()
        totals = on_each(
            self._replicas,
            lambda _: {
                k: split_weights(jnp.zeros(x.shape, x.dtype)) for k, x in params.items()
            },
        )
        # For the metrics, the sampler's figures stand in where nothing is read.
        sampled = np.asarray(replicated(self._batch.episodes.log_prob))
        scores = np.stack([sampled, -sampled], -1)
        slopes = np.zeros_like(scores)
        if coupled:
            self._read(scores)
            slopes[:] = _slopes(objective, self._batch, scores)
        batches = copies(self._replicas, self._batch)

        def backward(replica: int, prefix: str, pack: Pack, where: Any) -> None:
            if not coupled:
                rows = np.unique(np.stack(where[:2], -1), axis=0)
                size = max(1 << (len(rows) - 1).bit_length(), _FEWEST_CONTEXTS)
                at = tuple(pad(rows, size).T)
                part = _contexts(batches[replica], at)
                found = np.asarray(_slopes(objective, part, scores[at][:, None]))
                slopes[*rows.T] = found[: len(rows), 0]
            sums = totals[replica]
            own = {n.removeprefix(prefix): sums.pop(n) for n in _own(params, prefix)}
            pack.backward(slopes[where], own)
            sums |= {prefix + name: total for name, total in own.items()}

        self._read(scores, params, backward)
        gradients = totals[0]
        if self._is_apart:
            gradients = {k: summed([x.pop(k) for x in totals]) for k in params}
        return gradients, _metrics(objective, self._batch, scores)

    def _read(
        self,
        scores: np.ndarray,
        trained: Collection[str] = (),
        then: Callable[[int, str, Pack, Any], None] = lambda *_: None,
    ) -> None:
        """Fills the `scores` in.

        `then` gets each pack with its replica's number, the prefix of its arrays'
        names, and the places of its answers.
        """
        for role, contexts in self._policy._owners(self._actions.role):
            for where, answers, tokens in self._read_role(
                role, contexts, scores, trained, then
            ):
                scores[where], self.tokens = answers, self.tokens + tokens

    def _read_role(
        self,
        role: int,
        contexts: np.ndarray,
        scores: np.ndarray,
        trained: Collection[str],
        then: Callable[[int, str, Pack, Any], None],
    ) -> list[tuple[Any, np.ndarray, int]]:
        """Returns each pack's places, answers and tokens, from every process."""
        policy, count = self._policy, device_count() if self._is_apart else 1
        layers = Layerwise.of(policy.model_of(role))
        weights = copies(self._replicas, layers.weights)
        prefix = f"role{role}/" if role in policy.own else ""
        wanted = {name.removeprefix(prefix) for name in _own(trained, prefix)}
        sequences, queries, where = self._actions.asked(contexts)
        given = sequences, queries, label_scores, policy.temperature, wanted
        first = own_share(count).start if self._is_apart else 0

        def read(replica: int) -> list[tuple[Any, np.ndarray, int]]:
            found, share = [], slice(first + replica, None, count)
            for lanes in plan_packs(sequences, self._most, share):
                pack = Pack(layers.holding(weights[replica]), lanes, *given)
                places = tuple(axis[pack.answered] for axis in where)
                scores[places] = pack.answers
                found.append((places, pack.answers, pack.tokens))
                then(replica, prefix, pack, places)
                del pack
            return found

        def read_all() -> list[tuple[Any, np.ndarray, int]]:
            return [*itertools.chain(*on_each(self._replicas, read))]

        return [*itertools.chain(*from_all(read_all))] if self._is_apart else read_all()


def _own(names: Collection[str], prefix: str) -> list[str]:
    return [name for name in names if name.startswith(prefix)]


@jax.jit
def _contexts(batch: Batch, at: tuple[jax.Array, ...]) -> Batch:
    """Some contexts' tokens, each as if it were an episode."""
    fields = {name: getattr(batch.episodes, name) for name in PER_TOKEN}
    fields, given = jax.tree.map(lambda x: x[at][:, None], (fields, batch.per_token))
    nothing = jax.tree.map(lambda x: x[:0], batch.episodes)
    return Batch(dataclasses.replace(nothing, **fields), given)


@functools.partial(jax.jit, static_argnums=0)
def _slopes(objective: Objective, batch: Batch, scores: jax.Array) -> jax.Array:
    """The objective's gradient in the `scores`."""
    return replicated(jax.grad(lambda x: objective(_unstacked(x), batch)[0])(scores))


@functools.partial(jax.jit, static_argnums=0)
def _metrics(objective: Objective, batch: Batch, scores: jax.Array) -> Metrics:
    loss, metrics = objective(_unstacked(scores), batch)
    return replicated(metrics | {"loss": loss})


def _unstacked(scores: jax.Array) -> ActionScores:
    return ActionScores(scores[..., 0], scores[..., 1])
