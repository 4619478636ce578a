"""The memory that an update needs on one device of a mesh, from shapes alone."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from credax._devices import AXES, weight_layout
from credax.methods import GRPO
from credax.models import Transformer, TransformerConfig, add_lora, empty_cache
from credax.models._parameters import split_model
from credax.models._prefix_tree import TreeBlock
from credax.models._sampling import sample_in_place
from credax.models._scoring import _BLOCK_SIZE, _read_block
from credax.tasks import Spec, Step, Task
from credax.training import Config
from credax.training._update._learner import Learner
from credax.training._update._objectives import action_limit
from credax.training._update._trainer import Trainer
from credax.trajectory import Tokens


@dataclasses.dataclass(frozen=True)
class Sizes(Task):
    """Has the sizes of a task of four turns, and is only ever traced."""

    vocab_size: int
    length: int

    @property
    def spec(self) -> Spec:
        return Spec(
            vocab_size=self.vocab_size,
            max_turns=4,
            max_action_tokens=self.length // 8,
            max_length=self.length,
        )

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        return Step(state=problem, observation=Tokens.of([0]))

    def step(self, key: jax.Array, state: Any, action: Tokens) -> Step:
        return self.reset(key, state)


def device_bytes(
    mesh: Mesh, shape: TransformerConfig, episodes: int, length: int, lora_rank: int = 0
) -> dict[str, dict[str, int]]:
    """On one device, the sizes of some `arrays`, and the peaks of the `stages`."""
    task = Sizes(shape.vocab_size, length)
    config = Config(batch_size=episodes // 8, group_size=8, micro_batch_size=1)
    trainer, spec = Trainer(config, task, GRPO()), task.spec

    def prepare() -> tuple[Any, ...]:
        key = jax.random.key(0)
        model = Transformer(shape, rngs=nnx.Rngs(key))
        model = jax.tree.map(lambda x: x.astype(shape.dtype), model)
        model = add_lora(key, model, rank=lora_rank) if lora_rank else model
        backbone, params = split_model(model)
        state = trainer.init(key, backbone, params)
        played = trainer.collect(key, backbone, state, jnp.arange(config.batch_size))
        batch = trainer.assign(key, backbone, state, played).batch
        ids, node = batch.episodes.tokens[:, 0], jnp.zeros(_BLOCK_SIZE, jnp.int32)
        inputs = (
            jax.random.split(key, episodes),
            Tokens(ids, ids[:, 0]),
            jax.tree.map(lambda x: x[: mesh.size], batch),
            empty_cache(model, 1, length + _BLOCK_SIZE).layers,
            TreeBlock(*[node] * 3, jnp.zeros((_BLOCK_SIZE, length), bool)),  # type: ignore
        )
        weights = backbone, state, backbone.model(params)
        return weights, empty_cache(model, episodes, length), inputs

    def laid_out(tree: Any, layout: Callable[[Any], PartitionSpec]) -> Any:
        return jax.tree.map(
            lambda x: x.update(sharding=NamedSharding(mesh, layout(x.shape))), tree
        )

    weights, cache, inputs = jax.eval_shape(prepare)
    backbone, state, model = laid_out(weights, weight_layout)
    cache = laid_out(cache, lambda _: PartitionSpec(AXES))
    keys, contexts, micro_batch, path, block = laid_out(
        inputs, lambda _: PartitionSpec()
    )
    params, learner = state.learner.params, trainer.learner
    sampling = sample_in_place.lower(
        keys, model, contexts, cache, max_tokens=spec.max_action_tokens
    )
    scoring = _read_block.lower(model, path, block, _BLOCK_SIZE)
    reference = Learner._log_probs.lower(learner, backbone, params, micro_batch)
    gradient = Learner._gradients.lower(learner, backbone, params, micro_batch)
    descent = Learner._apply.lower(learner, state.learner, params, 1.0, {})
    # Each program, and what is held beside the training state while it runs.
    stages = {
        "sampling": (sampling, cache),
        "scoring": (scoring, path),
        "reference": (reference, None),
        "gradient": (gradient, params),  # The sum over earlier micro-batches.
        "descent": (descent, params),
    }
    held = _bytes((backbone, state))
    return {
        "arrays": {
            "weights": _bytes((backbone, params)),
            "moments": _bytes(state.learner.optimizer),
            "reference": _bytes(state.reference),
            "kv_cache": _bytes(cache),
            "logits": 4 * action_limit(spec) * spec.vocab_size,
        },
        "stages": {
            name: held + _bytes(beside) + _allocated(program)
            for name, (program, beside) in stages.items()
        },
    }


def _bytes(tree: Any) -> int:
    return sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize
        for x in jax.tree.leaves(tree)
    )


def _allocated(program: jax.stages.Lowered) -> int:
    no_tuning: Any = {"xla_gpu_autotune_level": 0}  # It would need a GPU.
    memory = program.compile(no_tuning).memory_analysis()
    assert memory is not None
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.temp_size_in_bytes + results
