"""What a run holds on a device, from shapes alone, so that it is known beforehand."""

import dataclasses
import os
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from credax._core.checks import InputError
from credax._core.devices import device_bytes, on_accelerator
from credax.methods import GradientEstimate, Method
from credax.models import (
    TransformerConfig,
    fits_whole,
    kv_bytes,
    pool_size,
    product_bytes,
    recomputes,
    sizes,
    whole_bytes,
)
from credax.tasks import Spec
from credax.training._config import Config, MeshConfig
from credax.training._mesh import mesh_shape, possible_meshes
from credax.training._update._backend import ENGINE, Backend
from credax.training._update._state import keeps_reference

_LARGEST_PADDED_PASS = 2e9
_PROCESS = 1.0e9  # Python, JAX and compiled programs, which on a CPU share the memory.
_ENGINE = 0.7e9  # The tokenizer's libraries and the engine's many programs, likewise.
_ROOMY = 0.9  # Of the memory, since an estimate can be too low.
_JAX_SHARE, _MOST_SHARE = 0.75, 0.95  # Of a GPU's memory.
_PER_TOKEN = 64  # A trajectory, its credit and what the loss is given.


class Footprint(NamedTuple):
    """Bytes on one device. Sampling and the gradient take turns."""

    state: float  # Weights, the optimiser's moments, the KL reference.
    episodes: float
    sampling: float
    gradient: float
    critic: float = 0.0  # Its part of `state`.

    @property
    def peak(self) -> float:
        return self.state + self.episodes + max(self.sampling, self.gradient)


def is_large(config: Config, model: TransformerConfig, spec: Spec) -> bool:
    """Whether a token task should run as text does, for the sake of memory."""
    return _padded_bytes(config, model, spec) > _LARGEST_PADDED_PASS


def evaluated_together(config: Config) -> int:
    """The episodes that evaluation's pool is sized for: training's, unless too few."""
    most = min(config.eval.batch_size, config.eval.episodes, sizes().rows // 2)
    return max(config.batch_size * config.group_size, most)


def footprint(
    config: Config,
    model: TransformerConfig,
    spec: Spec,
    *,
    method: Method,
    backend: Backend = ENGINE,
) -> Footprint:
    """Estimates the memory for episodes of full length."""
    backward = not isinstance(method, GradientEstimate)
    options, (data, fsdp) = config.model, mesh_shape(config.mesh)
    narrow = jnp.dtype(model.dtype).itemsize
    tables, kernels = model.weight_counts
    adapters = options.lora_rank * (
        kernels // model.width + 7 * model.num_layers * model.width
    )
    if options.lora_rank or options.head_only:
        frozen, trained, copied = narrow * (tables + kernels), adapters, 0
    else:
        frozen, copied = 4 * tables * options.freeze_embeddings, kernels
        trained = kernels + tables * (not options.freeze_embeddings)
    copies, method_bytes = (
        1 + len(config.roles.apart),
        12 * trained * method._inner._has_critic,
    )
    state = frozen + copies * trained * (12 if backward else 4) + method_bytes
    state += (
        keeps_reference(config, method) * copies * (4 * trained - (4 - narrow) * copied)
    )

    rollouts = config.batch_size * config.group_size
    examples = config.warm_start.batch_size * bool(config.warm_start.steps)
    tokens = spec.max_tokens
    episodes = max(rollouts, examples) * tokens * _PER_TOKEN
    # A critic's step makes its state anew, beside a gradient and an update.
    gradient = max(4 * copies * trained + method_bytes, 5 / 3 * method_bytes) / fsdp
    if backend is ENGINE:
        pools = data * fsdp if fits_whole(model) else 1
        slots = pool_size(model, evaluated_together(config) * tokens // pools)
        sampling = float(max(slots, spec.max_length) * kv_bytes(model))
        if fsdp > 1 and fits_whole(model):
            sampling += copies * whole_bytes(model)
        sampling += (narrow < 4) * copies * copied * narrow / fsdp
        sampling += _head_bytes(model, sizes().rows)
        gradient += backward * _pack_bytes(model, spec)
    else:
        sampling = max(rollouts, config.eval.batch_size) * tokens * kv_bytes(model)
        gradient += backward * _padded_bytes(config, model, spec)
    process = 0 if on_accelerator() else _PROCESS + (backend is ENGINE) * _ENGINE
    return Footprint(
        state / fsdp + process, episodes, sampling, gradient, method_bytes / fsdp
    )


def fitted_mesh(config: Config, needs: Callable[[Config], Footprint]) -> MeshConfig:
    """The first possible one on which the run fits, or else the nearest to that."""
    peaks = {}
    for mesh in possible_meshes(config):
        peaks[mesh] = needs(dataclasses.replace(config, mesh=mesh)).peak
        if peaks[mesh] <= _ROOMY * device_bytes():
            return mesh
    return min(peaks, key=peaks.__getitem__)


def check_memory(needs: Footprint) -> None:
    """A CPU can swap, so there only what is surely held counts."""
    available, held = device_bytes(), needs.state + needs.episodes
    if (size := needs.peak if on_accelerator() else held) <= available:
        return
    remedies = {
        "set model.lora_rank, or shard the weights over more devices": needs.state,
        "lower batch_size or warm_start.batch_size": needs.episodes,
        "have shorter episodes, or set model.lora_rank": needs.peak - held,
    }
    remedy = max(remedies, key=remedies.__getitem__)
    if on_accelerator() and size <= available * _MOST_SHARE / _JAX_SHARE:
        is_default = "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ
        remedy += f"; or set XLA_PYTHON_CLIENT_MEM_FRACTION={_MOST_SHARE}" * is_default
    raise InputError(
        f"the run needs about {size / 1e9:,.0f} GB of memory on each device, but JAX "
        f"may use {available / 1e9:,.0f} GB; {remedy}"
    )


def _pack_bytes(model: TransformerConfig, spec: Spec) -> float:
    """What is kept of every layer, and the most that a backward program adds."""
    width, narrow = sizes().pack_limit(spec.max_length), jnp.dtype(model.dtype).itemsize
    kept = model.num_layers * model.width * narrow
    if not recomputes(model, width):
        # A norm on the MLP's output needs that product too.
        kept = product_bytes(model) + model.output_norms * kept
    layer = width * _working_bytes(model, width)
    return width * kept + max(layer, _head_bytes(model, sizes().head))


def _head_bytes(model: TransformerConfig, rows: int) -> float:
    return 4 * model.vocab_size * (model.width + 3 * rows)


def _working_bytes(model: TransformerConfig, keys: int) -> float:
    """Returns the bytes of one token in one layer's backward pass."""
    # Before Hopper, the flash kernel does not take Gemma's large heads.
    flash = model.fused_attention and model.head_dim <= 128
    attention = 1 if flash else model.num_heads
    streams = 14 if model.output_norms else 10
    numbers = 6 * model.mlp_width + streams * model.width + 2 * attention * keys
    return numbers * jnp.dtype(model.dtype).itemsize


def _padded_bytes(config: Config, model: TransformerConfig, spec: Spec) -> float:
    examples = config.warm_start.batch_size * bool(config.warm_start.steps)
    episodes = max(config.batch_size * config.group_size, examples)
    token = model.num_layers * _working_bytes(model, spec.max_length)
    token += 12 * model.vocab_size
    data, fsdp = mesh_shape(config.mesh)
    return episodes * spec.max_tokens * token / (data * fsdp)
