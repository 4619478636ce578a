"""Refuses sizes that cannot fit, before anything is allocated."""

import os

import jax
import jax.numpy as jnp

from credax._options import InputError
from credax.models import TransformerConfig
from credax.tasks import Spec
from credax.training._config import Config


def check_memory(config: Config, model: TransformerConfig, spec: Spec) -> None:
    """Compares lower bounds with the device's memory, so passing promises nothing."""
    itemsize = jnp.dtype(model.dtype).itemsize
    heads = 2 * (model.num_heads + model.num_kv_heads) * model.head_dim
    per_width = model.vocab_size + model.num_layers * (heads + 3 * model.mlp_width)
    # A trained weight is float32, and has a gradient and Adam's two moments.
    weights = model.width * per_width * (itemsize if config.model.lora_rank else 16)
    per_token = 2 * model.num_layers * model.num_kv_heads * model.head_dim * itemsize
    cache = len(spec.roles) * spec.max_length * per_token
    episodes = {
        "batch_size * group_size": config.batch_size * config.group_size,
        "eval.batch_size": min(config.eval.batch_size, config.eval.episodes),
    }
    needs = {"the model": weights} | {
        f"{name} = {count}, at {spec.max_length} tokens an episode,": weights
        + count * cache
        for name, count in episodes.items()
    }
    if config.warm_start.steps:
        needs["warm_start.batch_size"] = (
            config.warm_start.batch_size * spec.max_length * 16
        )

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
