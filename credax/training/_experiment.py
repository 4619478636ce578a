"""Turns the names in a config into a task, a method and a model."""

import dataclasses
import enum
import functools
from typing import Any

import jax
import numpy as np
from flax import nnx

from credax._options import InputError, check_range, find_class, from_mapping
from credax.methods import GRPO, LAPO, RLOO, Method, ShapleyTurns
from credax.models import Transformer, TransformerConfig, add_lora
from credax.models._pretrained import (
    Tokenizer,
    load_config,
    load_tokenizer,
    load_weights,
)
from credax.tasks import QA, Hops, Task, TextTask
from credax.training._config import Config
from credax.training._memory import check_memory
from credax.training._parameters import Backbone, Params, split_model

TASKS: dict[str, type[Task]] = {"hops": Hops, "qa": QA}
METHODS: dict[str, type[Method]] = {
    "grpo": GRPO,
    "rloo": RLOO,
    "lapo": LAPO,
    "shapley": ShapleyTurns,
}


class Stream(enum.IntEnum):
    """Independent sources of randomness. Stored runs rely on the numbers."""

    MODEL = 0
    WARM_START = 1
    METHOD = 2
    TRAIN = 3
    EVAL = 4


class Experiment:
    """What a config describes. Construction checks it all, short of loading weights."""

    def __init__(self, config: Config):
        # The round trip checks the types in a config that was built in Python.
        config = from_mapping(Config, dataclasses.asdict(config))
        method_class = find_class("method", config.method, METHODS, Method)
        task_class = find_class("task", config.task, TASKS, Task)
        self.method = from_mapping(
            method_class, config.method_options, "method_options."
        )
        name = f"group_size for {config.method}"
        check_range(name, config.group_size, self.method.min_group_size)

        self.config, supplied = config, {}
        if issubclass(task_class, TextTask):
            if self.tokenizer is None:
                raise InputError(
                    f"task {config.task} needs a model.pretrained with a tokenizer"
                )
            supplied["tokenizer"] = self.tokenizer
        self.task = from_mapping(
            task_class, config.task_options | supplied, "task_options."
        )
        self.method.check(self.task)
        if config.warm_start.steps and "demonstrate" not in self.task.provides:
            raise InputError(
                f"task {config.task} has no demonstrations; set warm_start.steps=0"
            )
        self._architecture = self._check_architecture()
        check_memory(config, self._architecture, self.task.spec)
        self.config = dataclasses.replace(
            config,
            task_options=_options(self.task),
            method_options=_options(self.method),
        )

    @functools.cached_property
    def tokenizer(self) -> Tokenizer | None:
        pretrained = self.config.model.pretrained
        return load_tokenizer(pretrained) if pretrained else None

    def key(self, stream: Stream) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.config.seed), int(stream))

    def problems(
        self, stream: Stream, task: Task, start: int, count: int
    ) -> np.ndarray:
        """Items `start ...` of an endless series of shuffles of the task's pool."""
        places, size = np.arange(start, start + count), task.spec.num_problems
        if size is None:
            return places
        epochs = range(places[0] // size, places[-1] // size + 1)
        seeds = ([self.config.seed, int(stream), epoch] for epoch in epochs)
        order = np.concatenate(
            [np.random.default_rng(s).permutation(size) for s in seeds]
        )
        return order[places - epochs[0] * size]

    def load_model(self) -> tuple[Backbone, Params]:
        """The model as it is before any training."""
        options, key = self.config.model, self.key(Stream.MODEL)
        if not options.pretrained:
            return split_model(Transformer(self._architecture, rngs=nnx.Rngs(key)))
        model = load_weights(options.pretrained, self._architecture)
        if options.lora_rank:
            model = add_lora(
                key, model, rank=options.lora_rank, alpha=options.lora_alpha
            )
        return split_model(model)

    def _check_architecture(self) -> TransformerConfig:
        options, spec = self.config.model, self.task.spec
        if options.pretrained:
            shape = load_config(options.pretrained)
        else:
            shape = TransformerConfig(
                vocab_size=spec.vocab_size,
                width=options.width,
                num_layers=options.num_layers,
                num_heads=options.num_heads,
                num_kv_heads=options.num_kv_heads,
                head_dim=options.width // options.num_heads,
                mlp_width=options.mlp_width,
                max_positions=max(TransformerConfig.max_positions, 2 * spec.max_length),
            )
        if spec.max_length > shape.max_positions or spec.vocab_size > shape.vocab_size:
            raise InputError(
                f"task {self.config.task} needs {spec.max_length} positions and "
                f"{spec.vocab_size} token ids, but {options.pretrained} has "
                f"{shape.max_positions} and {shape.vocab_size}"
            )
        return dataclasses.replace(shape, dtype=options.dtype, remat=options.remat)


def _options(instance: Any) -> dict[str, Any]:
    """All options, defaults included, so that a stored config is complete."""
    names = (field.name for field in dataclasses.fields(instance) if field.init)
    return {name: getattr(instance, name) for name in names if name != "tokenizer"}
