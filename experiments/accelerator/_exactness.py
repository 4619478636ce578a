"""Holds the engine against padded passes, and a resumed run against a whole one."""

import dataclasses
import functools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree

from credax.models import Transformer, TransformerConfig, save_pretrained
from credax.models._parameters import split_model
from credax.rollout import Policy, play
from credax.training import EvalConfig, LossConfig, ModelConfig, train
from credax.training._update._backend import ENGINE, TRACED, Backend
from credax.training._update._batches import Batch
from credax.training._update._objectives import policy_loss, token_weights
from experiments.benchmarks._drill import Drill, drill_config

# The 3B model's heads, so that the same attention kernels run.
_SHAPE = TransformerConfig(
    vocab_size=1024,
    width=256,
    num_layers=2,
    num_heads=4,
    num_kv_heads=2,
    head_dim=128,
    mlp_width=512,
    qkv_bias=True,
)
_TASK = Drill(vocab_size=1024, prompt=70, turns=2, written=6, shown=33)
_FLOAT32_TOLERANCE = 1e-4


def against_the_reference() -> dict[str, Any]:
    """Errors from the padded pass in float32.

    In bfloat16 the engine may err twice as much as the padded pass does in bfloat16.
    """
    narrow = dataclasses.replace(_SHAPE, dtype="bfloat16")
    fused = dataclasses.replace(narrow, remat=True, fused_attention=True)
    with ThreadPoolExecutor() as pool:  # Nearly all of the time is compiling.
        shapes = _SHAPE, fused, narrow
        exact, fast, allowed = pool.map(_errors, shapes, (ENGINE, ENGINE, TRACED))
    allowed["sampled"] = allowed["log_probs"]
    passed = max(exact.values()) < _FLOAT32_TOLERANCE
    passed &= all(error < 2 * allowed[name] for name, error in fast.items())
    figures = {"float32": exact, "bfloat16": fast, "padded_bfloat16": allowed}
    return figures | {"passed": passed}


def _errors(shape: TransformerConfig, backend: Backend) -> dict[str, float]:
    """Of log-probabilities, the mean; of the gradient, relative to its norm."""
    model, plain = (Transformer(x, rngs=nnx.Rngs(0)) for x in (shape, _SHAPE))
    key = jax.random.key(0)
    player = Policy(plain if backend.is_traced else model)
    played = play(key, player, _TASK, jnp.arange(3), group_size=4)
    weights = token_weights(played, _TASK.spec)
    advantages = jax.random.normal(key, weights.shape)
    batch = Batch.of(played, advantages=advantages, weights=weights, mean=weights)
    objective = functools.partial(policy_loss, LossConfig(entropy_weight=0.1).settled())

    def read(model: Transformer, backend: Backend) -> tuple[jax.Array, jax.Array]:
        learner = backend.learner(_TASK, objective)

        def both(*given: Any) -> tuple[jax.Array, jax.Array]:
            gradient = ravel_pytree(learner.gradients(*given)[0])[0]
            return learner.log_probs(*given)[0], gradient

        return backend.jit(both)(*split_model(model), batch)

    (ours, gradient), (theirs, expected) = read(model, backend), read(plain, TRACED)
    acted = batch.episodes.action_mask
    errors = {
        "sampled": jnp.abs(batch.episodes.log_prob - theirs).mean(where=acted),
        "log_probs": jnp.abs(ours - theirs).mean(where=acted),
        "gradient": jnp.linalg.norm(gradient - expected) / jnp.linalg.norm(expected),
    }
    return {name: float(f"{error:.2g}") for name, error in errors.items()}


def resuming() -> dict[str, Any]:
    """Trains with default settings for two steps at once, and for one and one more."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_pretrained(Transformer(_SHAPE, rngs=nnx.Rngs(0)), None, folder / "model")
        config = drill_config(
            _TASK,
            ModelConfig(pretrained=str(folder / "model")),
            batch_size=3,
            group_size=4,
            eval=EvalConfig(episodes=12),
        )
        whole, _, resumed = (
            train(dataclasses.replace(config, steps=steps), folder / run, quiet=True)
            for run, steps in (("whole", 2), ("parts", 1), ("parts", 2))
        )
    first, second = (
        np.asarray(ravel_pytree(run.policy)[0]) for run in (whole, resumed)
    )
    chosen, difference = whole.policy.model.config, np.abs(first - second).max()
    return {
        "chosen": {
            n: getattr(chosen, n) for n in ("dtype", "remat", "fused_attention")
        },
        "largest_difference": float(difference),
        "passed": bool(difference == 0),
    }
