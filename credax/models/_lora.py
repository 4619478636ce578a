"""Low-rank adapters on every projection of a transformer."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from credax._core.checks import InputError, check_range
from credax.models._attention import einsum
from credax.models._layers import Adapter, Linear
from credax.models._transformer import Transformer


def add_lora(
    key: jax.Array, model: Transformer, *, rank: int, alpha: float | None = None
) -> Transformer:
    """Returns a copy with float32 adapters on all attention and MLP projections.

    The copy shares its arrays with `model` and computes the same function until it is
    trained. The adapters are its `nnx.LoRAParam` variables; their output is scaled by
    `alpha / rank`, and `alpha` defaults to `rank`.
    """
    check_range("the LoRA rank", rank, 1)
    model, rngs = nnx.clone(model), nnx.Rngs(key)
    for linear in _projections(model):
        if linear.adapter is not None:
            raise InputError("the model already has adapters; call merge_lora first")
        scale = rank if alpha is None else alpha
        linear.adapter = Adapter(linear.kernel.shape, rank, scale, rngs)
    return model


def merge_lora(model: Transformer, *, dtype: str = "float32") -> Transformer:
    """Returns a copy with any adapters folded into kernels of this `dtype`."""
    model = nnx.clone(model)
    for linear in _projections(model):
        if (adapter := linear.adapter) is not None:
            change = adapter.scale * einsum("ir,ro->io", adapter.a[...], adapter.b[...])
            merged = linear.kernel[...].astype(jnp.float32) + change
            linear.kernel = nnx.Param(merged.astype(dtype))
            linear.adapter = None
    return model


def merged_weights(
    model: Transformer, adapter_dtype: str = "float32"
) -> Iterator[tuple[tuple[Any, ...], np.ndarray]]:
    """Yields each array by its path, in float32, with any adapter folded in."""
    adapters = adapters_of(model)
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        if not isinstance(variable, nnx.LoRAParam):
            weight = np.asarray(variable[...], np.float32)
            adapter = adapters.get(".".join(map(str, path[:-1])))
            if adapter is not None and path[-1] == "kernel":
                a, b = (rounded(x[...], adapter_dtype) for x in (adapter.a, adapter.b))
                weight = weight + adapter.scale * (a @ b)
            yield path, weight


def rounded(weight: ArrayLike, dtype: str) -> np.ndarray:
    return np.asarray(weight).astype(dtype).astype(np.float32)


def adapters_of(model: Transformer) -> dict[str, Adapter]:
    """Returns the adapters by path, such as `layers.0.mlp.up_proj`."""
    return {
        ".".join(map(str, path[:-1])): node
        for path, node in nnx.iter_graph(model)
        if isinstance(node, Adapter)
    }


def _projections(model: Transformer) -> list[Linear]:
    return [node for _, node in nnx.iter_graph(model) if isinstance(node, Linear)]
