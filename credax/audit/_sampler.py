"""Draws the gradients of independent batches, through the trainer's own stages."""

import functools
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from credax.methods import Method
from credax.models import Backbone, Params
from credax.training import Batch, Collected, Trainer, TrainState, tokens_spent

_BATCHES_AT_ONCE = 16
_SETTLING_STEPS = 256
_PROMPT_STREAM = 2**31  # Far from the keys that the trainer splits off.
# Compiling is half an audit's time. This level saves a quarter, and runs as fast.
_jit = functools.partial(
    jax.jit, compiler_options={"xla_backend_optimization_level": 1}
)


class Plain:
    """The stages that methods have in common, compiled once for all of them."""

    def __init__(self, trainer: Trainer, backbone: Backbone):
        self.trainer, self.backbone = trainer, backbone
        self.collect = _jit(functools.partial(_collect, trainer, backbone))
        self.ascents = jax.jit(self._ascents)

    def collects_for(self, method: Method) -> bool:
        """Whether the method would collect the same episodes, and so can share them."""
        return type(method).collect is type(self.trainer.method).collect

    def _ascents(self, params: Params, batches: Batch) -> jax.Array:
        def one(batch: Batch) -> jax.Array:
            gradients, *_ = self.trainer.learner.gradients(self.backbone, params, batch)
            return -ravel_pytree(gradients)[0]

        return jax.lax.map(one, batches)


class Draws:
    """One policy's batches, in chunks: their keys, and the default episodes."""

    def __init__(self, plain: Plain, key: jax.Array, params: Params, batches: int):
        self.params, self.batches = params, batches
        self.init_key, settle_key, batch_key = jax.random.split(key, 3)
        settling = _chunks(settle_key, _SETTLING_STEPS)
        self.keys = [*settling, *_chunks(batch_key, batches)]
        self.settling = range(len(settling))
        self.measured = range(len(settling), len(self.keys))
        state = plain.trainer.init(self.init_key, plain.backbone, params)
        self.played = functools.cache(lambda i: plain.collect(self.keys[i], state))


class Sampler:
    """One method's gradients, for any policy of one architecture."""

    def __init__(self, plain: Plain, method: Method):
        self._plain = plain
        self._trainer = Trainer(plain.trainer.config, plain.trainer.task, method)
        self._own_collect = _jit(
            functools.partial(_collect, self._trainer, plain.backbone)
        )
        self._assign = _jit(self._assign_each)
        self._update = _jit(self._update_each)

    def gradients(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The directions of ascent `[batches, D]`, and the tokens that each cost."""
        state = self._trainer.init(draws.init_key, self._plain.backbone, draws.params)
        # A critic or a moving average fits the policy first, and is then frozen.
        for chunk in draws.settling if jax.tree.leaves(state.method) else ():
            collected = self._collect(draws, chunk, state)
            settled = self._update(draws.keys[chunk], state, collected)
            state = state._replace(method=settled)

        gradients, tokens = [], []
        for chunk in draws.measured:
            collected = self._collect(draws, chunk, state)
            batch, spent = self._assign(draws.keys[chunk], state, collected)
            gradients.append(np.asarray(self._plain.ascents(draws.params, batch)))
            tokens.append(np.asarray(spent, float))
        wanted = slice(draws.batches)
        return np.concatenate(gradients)[wanted], np.concatenate(tokens)[wanted]

    def _collect(self, draws: Draws, chunk: int, state: TrainState) -> Collected:
        if self._plain.collects_for(self._trainer.method):
            return draws.played(chunk)
        return self._own_collect(draws.keys[chunk], state)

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
            return self._trainer.update_method(
                key, self._plain.backbone, method, experience
            ), None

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
