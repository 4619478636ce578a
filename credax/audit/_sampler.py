"""Draws the gradients of independent batches, through the trainer's own stages."""

import functools
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from credax.methods import Method
from credax.models._parameters import Backbone, Params
from credax.training._batches import Batch
from credax.training._trainer import Collected, Trainer, TrainState, tokens_spent

_BATCHES_AT_ONCE = 16
_SETTLING_STEPS = 256
_PROMPT_STREAM = 2**31  # Far from the keys that the trainer splits off.


class Plain:
    """The stages that methods have in common, compiled once for all of them."""

    def __init__(self, trainer: Trainer, backbone: Backbone):
        self.trainer, self.backbone = trainer, backbone
        self.collect = jax.jit(functools.partial(_collect, trainer, backbone))
        self.ascents = jax.jit(self._ascents)

    def _ascents(self, params: Params, batches: Batch) -> jax.Array:
        def one(batch: Batch) -> jax.Array:
            gradients, _ = self.trainer.learner.gradients(self.backbone, params, batch)
            return -ravel_pytree(gradients)[0]

        return jax.lax.map(one, batches)


class Sampler:
    """One method's gradients, for any policy of one architecture."""

    def __init__(self, plain: Plain, method: Method):
        self._plain = plain
        self._trainer = Trainer(plain.trainer.config, plain.trainer.task, method)
        self._own_collect = jax.jit(
            functools.partial(_collect, self._trainer, plain.backbone)
        )
        self._assign = jax.jit(self._assign_each)
        self._update = jax.jit(self._update_each)

    def gradients(
        self, key: jax.Array, params: Params, batches: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The directions of ascent `[batches, D]`, and the tokens that each cost."""
        init_key, settle_key, batch_key = jax.random.split(key, 3)
        state = self._trainer.init(init_key, self._plain.backbone, params)
        # A critic or a moving average fits the policy first, and is then frozen.
        if jax.tree.leaves(state.method):
            for keys in _chunks(settle_key, _SETTLING_STEPS):
                settled = self._update(keys, state, self._collect(keys, state))
                state = state._replace(method=settled)

        gradients, tokens = [], []
        for keys in _chunks(batch_key, batches):
            batch, spent = self._assign(keys, state, self._collect(keys, state))
            gradients.append(np.asarray(self._plain.ascents(params, batch)))
            tokens.append(np.asarray(spent, float))
        return np.concatenate(gradients)[:batches], np.concatenate(tokens)[:batches]

    def _collect(self, keys: jax.Array, state: TrainState) -> Collected:
        if type(self._trainer.method).collect is Method.collect:
            return self._plain.collect(keys, state._replace(method=None))
        return self._own_collect(keys, state)

    def _assign_each(
        self, keys: jax.Array, state: TrainState, collected: Collected
    ) -> tuple[Batch, jax.Array]:
        def one(given: tuple[jax.Array, Collected]) -> tuple[Batch, jax.Array]:
            key, episodes = given
            experience = self._trainer.assign(
                key, self._plain.backbone, state, episodes
            )
            return experience.batch, tokens_spent(experience.metrics)

        return jax.lax.map(one, (keys, collected))

    def _update_each(
        self, keys: jax.Array, state: TrainState, collected: Collected
    ) -> Any:
        def step(method: Any, given: tuple[jax.Array, Collected]) -> tuple[Any, None]:
            (key, episodes), now = given, state._replace(method=method)
            experience = self._trainer.assign(key, self._plain.backbone, now, episodes)
            return self._trainer.update_method(key, method, experience), None

        return jax.lax.scan(step, state.method, (keys, collected))[0]


def _chunks(key: jax.Array, count: int) -> jax.Array:
    return jax.random.split(key, (-(-count // _BATCHES_AT_ONCE), _BATCHES_AT_ONCE))


def _collect(
    trainer: Trainer, backbone: Backbone, keys: jax.Array, state: TrainState
) -> Collected:
    """A batch for each key, on prompts that are drawn with replacement."""
    shape, prompts = (trainer.config.batch_size,), trainer.task.spec.num_problems or 1

    def one(key: jax.Array) -> Collected:
        problems = jax.random.randint(
            jax.random.fold_in(key, _PROMPT_STREAM), shape, 0, prompts
        )
        return trainer.collect(key, backbone, state, problems)

    return jax.lax.map(one, keys)
