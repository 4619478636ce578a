"""Refuses sizes that cannot fit, before anything is allocated."""

import os

import jax
import jax.numpy as jnp

from credax._options import InputError
from credax.models import TransformerConfig
from credax.tasks import Spec
from credax.training._config import Config
from credax.training._mesh import mesh_shape
from credax.training._update._objectives import action_limit


def check_memory(
    config: Config, model: TransformerConfig, spec: Spec, *, backward: bool = True
) -> None:
    """Compares lower bounds with the device's memory, so passing promises nothing."""
    data, fsdp = mesh_shape(config.mesh)
    itemsize = jnp.dtype(model.dtype).itemsize
    heads = 2 * (model.num_heads + model.num_kv_heads) * model.head_dim
    per_width = model.vocab_size + model.num_layers * (heads + 3 * model.mlp_width)
    # A trained weight is float32, and has a gradient; with Adam, two moments too.
    trained = (16 if backward else 8) * (1 + len(config.roles.apart))
    frozen = config.model.lora_rank or config.model.head_only
    weights = model.width * per_width * (itemsize if frozen else trained) / fsdp
    per_token = 2 * model.num_layers * model.num_kv_heads * model.head_dim * itemsize
    cache = len(spec.roles) * spec.max_length * per_token / (data * fsdp)
    # What the backward pass keeps of one episode: each block's input, and the logits.
    kept = spec.max_length * model.num_layers * model.width * itemsize
    kept += action_limit(spec) * model.vocab_size * 4

    # Without a backward pass, the members of a group may play one by one.
    rollouts = config.batch_size * (config.group_size if backward else 1)
    examples = config.warm_start.batch_size if config.warm_start.steps else 0
    largest = max(rollouts * backward, examples)
    at_once = min(config.micro_batch_size or largest, -(-largest // (data * fsdp)))
    evaluated = min(config.eval.batch_size, config.eval.episodes)
    needs = {
        "the model": weights,
        f"batch_size{' * group_size' * backward} = {rollouts}": weights
        + rollouts * cache,
        f"eval.batch_size = {evaluated}": weights + evaluated * cache,
        f"warm_start.batch_size = {examples}": examples * spec.max_length * 16,
        f"a gradient of {at_once} episodes (see micro_batch_size)": weights
        + at_once * kept,
    }
    available = _device_bytes()
    for cause, size in needs.items():
        if size > available:
            raise InputError(
                f"{cause} needs over {size / 1e9:,.0f} GB of memory, but the "
                f"device has {available / 1e9:,.0f} GB"
            )


def _device_bytes() -> int:
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
