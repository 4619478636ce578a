"""credax's side: a model with random weights, under a user's default settings."""

import dataclasses
import json
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from flax import nnx

from credax._core.devices import device_bytes, on_accelerator
from credax.models import Engine, Transformer, add_lora, score
from credax.models._hf._config import to_hf
from credax.models._parameters import Backbone, Params, split_model
from credax.training import Config, LossConfig, MeshConfig, ModelConfig, OptimizerConfig
from credax.training._experiment import Experiment
from credax.training._update._backend import ENGINE
from credax.training._update._learner import PackedLearner
from experiments.accelerator._jobs import GROUP_SIZE, ROUNDS, Jobs
from experiments.benchmarks._drill import Drill, Updates, drill_config
from experiments.benchmarks._race import peak_gb
from experiments.benchmarks._timing import rounds, spread, timed


class _Untrained(Experiment):
    """Its `pretrained` folder holds only a config."""

    backend = ENGINE  # At a CPU's size too.

    def load_model(self) -> tuple[Backbone, Params]:
        model, rank = self.random_model(), self.config.model.lora_rank
        return split_model(
            add_lora(jax.random.key(0), model, rank=rank) if rank else model
        )

    def random_model(self) -> Transformer:
        """In the dtype of activations, made a layer at a time to spare memory."""
        shape, rngs = self.architecture, nnx.Rngs(0)

        def made(layers: int) -> Transformer:
            model = Transformer(
                dataclasses.replace(shape, num_layers=layers), rngs=rngs
            )
            return jax.tree.map(lambda x: x.astype(shape.dtype), model)

        model = made(1)
        for _ in range(1, shape.num_layers):
            model.layers.append(made(1).layers[0])
        model.config = shape
        return model


def _experiment(jobs: Jobs, task: Drill, rank: int = 0, **changes: Any) -> _Untrained:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(to_hf(jobs.shape)))
        optimizer = OptimizerConfig(learning_rate=1e-6)
        model = ModelConfig(pretrained=folder, lora_rank=rank)
        config: Config = drill_config(task, model, optimizer=optimizer, **changes)
        experiment = _Untrained(
            dataclasses.replace(config, mesh=MeshConfig(data=1, fsdp=1))
        )
        experiment.check()
    return experiment


def _single_turn(jobs: Jobs) -> _Untrained:
    sizes = {"batch_size": jobs.groups, "group_size": GROUP_SIZE}
    loss = LossConfig(kl_weight=0)
    return _experiment(jobs, jobs.single_turn, method="grpo", loss=loss, **sizes)


def sampling(jobs: Jobs) -> dict[str, Any]:
    task, model = jobs.single_turn, _single_turn(jobs).random_model()
    prompts = list(jobs.prompts().repeat(GROUP_SIZE, 0))
    keys = jax.random.key_data(jax.random.split(jax.random.key(0), len(prompts)))
    limits = np.full(len(prompts), task.written)

    def sample() -> np.ndarray:
        engine = Engine(len(prompts) * task.spec.max_length)
        return engine.sample(np.asarray(keys), model, prompts, limits)[0].ids

    figures = rounds(sample, ROUNDS)
    return figures | {
        "tokens_a_second": round(limits.sum() / figures["seconds"]["median"])
    }


def scoring(jobs: Jobs) -> dict[str, Any]:
    model, (contexts, answer) = (
        _single_turn(jobs).random_model(),
        jobs.counterfactuals(),
    )
    return rounds(lambda: score(model, contexts, [answer] * len(contexts)), ROUNDS)


def update(jobs: Jobs) -> dict[str, Any]:
    """The gradient's rate counts six operations for each kernel's weight and token."""
    updates, rates, real = Updates(_single_turn(jobs)), [], PackedLearner.gradients

    def timed_gradients(*given: Any) -> Any:
        began = time.perf_counter()
        found = jax.block_until_ready(real(*given))
        flop = 6 * jobs.shape.weight_counts[1] * int(found[2])
        rates.append(flop / (time.perf_counter() - began) / 1e12)
        return found

    with mock.patch.object(PackedLearner, "gradients", timed_gradients):
        figures = rounds(lambda: updates.step()["train/reward"], ROUNDS)
    return figures | {"gradient_tflops": spread(rates[1:])}


def paper_size(jobs: Jobs, rank: int) -> dict[str, Any]:
    """Two LAPO updates with the paper's pool and loss, on some of its 512 groups."""
    loss = LossConfig(kl_weight=0.001, entropy_weight=0.001)
    experiment = _experiment(
        jobs, jobs.search, rank, batch_size=512, group_size=5, loss=loss
    )
    updates, steps = Updates(experiment, jobs.search_groups), []
    seconds = [timed(lambda: steps.append(updates.step()))[1] for _ in range(2)]
    shown = ("grad_norm", "log_prob_gap", "clip_fraction", "kl", "skipped")
    metrics = {name: [row[f"train/{name}"] for row in steps] for name in shown}
    peak = peak_gb()
    if on_accelerator():
        peak = round(
            jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] / 1e9, 1
        )
    return {
        "episodes": 5 * jobs.search_groups,
        "length": jobs.search.spec.max_length,
        "seconds": np.round(seconds, 1).tolist(),
        "tokens": {n: x for n, x in steps[-1].items() if n.startswith("tokens/")},
        "metrics": metrics,
        "limit_gb": round(device_bytes() / 1e9, 1),
        "estimated_gb": round(experiment.footprint().peak / 1e9, 1),
        "peak_gb": peak,
        "passed": min(metrics["grad_norm"]) > 0
        and not any(metrics["skipped"] + metrics["clip_fraction"])
        and max(metrics["log_prob_gap"]) < 0.1,
    }
