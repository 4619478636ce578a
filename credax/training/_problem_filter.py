"""Has a method filter the task's pool of problems, once, before any update."""

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError
from credax._core.devices import replicated
from credax.methods import PoolFilter
from credax.models import Backbone
from credax.training._progress import Progress
from credax.training._update._state import TrainState
from credax.training._update._trainer import Trainer


class PoolSelection:
    def __init__(self, trainer: Trainer, backbone: Backbone):
        self._trainer, self._backbone = trainer, backbone
        self._ask = trainer.backend.jit(self._select)

    def apply(
        self, key: jax.Array, state: TrainState, progress: Progress
    ) -> tuple[TrainState, dict[str, int]]:
        """The state with the pool that was kept, if any, and what to log of that."""
        if state.pool is None:
            return state, {}
        config, size = self._trainer.config, self._trainer.task.spec.num_problems or 0
        batches = jnp.split(
            jnp.arange(size), list(range(0, size, config.batch_size))[1:]
        )
        results = [
            self._ask(jax.random.fold_in(key, n), self._backbone, state, batches[n - 1])
            for n in progress.track("filter", 0, len(batches))
        ]
        kept = np.concatenate([verdicts for verdicts, _ in results])
        if not kept.any():
            raise InputError(
                f"{config.method} kept none of the {size} problems; loosen its filter "
                "or turn it off, in a new work folder"
            )
        progress.say(f"{config.method} kept {kept.sum()} of {size} problems")
        tokens = sum(int(spent) for _, spent in results)
        counts = {"pool/kept": int(kept.sum()), "tokens/filter": tokens}
        return state._replace(pool=replicated(jnp.asarray(kept))), counts

    def _select(
        self, key: jax.Array, backbone: Backbone, state: TrainState, problems: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        probes = self._trainer.probes(backbone, state, problems)
        method = self._trainer.method
        assert isinstance(method, PoolFilter)
        verdicts = jnp.asarray(probes._call(method.select, key, probes), bool)
        return replicated(verdicts), sum(probes.tokens.values(), jnp.int32(0))
