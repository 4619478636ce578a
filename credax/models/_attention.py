"""Softmax attention, and ways to skip the keys that a mask hides.

Queries are `[B, heads, Q, head_dim]`, and a mask is `[B, Q, keys]`.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from credax._core.devices import computes_in_bfloat16, device_count, split_rows

# Finite, so that a padding token that may attend to nothing gives no NaN.
_MASKED = -1e30
_BLOCK = 128
_MAX_QUERY_BLOCKS = 4  # Each is compiled apart.


class KeyValues(NamedTuple):
    """One layer's cached keys and values, each `[B, kv heads, slots, head_dim]`."""

    keys: jax.Array
    values: jax.Array


def einsum(
    spec: str, x: jax.Array, y: jax.Array, into: DTypeLike = jnp.float32
) -> jax.Array:
    """Multiplies in the dtype of `x`."""
    # Accelerators round float32 products to fewer bits unless told otherwise.
    precision = "highest" if x.dtype == jnp.float32 else None
    return jnp.einsum(
        spec,
        x,
        y.astype(x.dtype),
        precision=precision,
        preferred_element_type=into,
    )


def attend(q: jax.Array, seen: KeyValues, mask: jax.Array) -> jax.Array:
    """Reads as many of the first keys as the mask is wide."""
    keys, values = (part[:, :, : mask.shape[-1]] for part in seen)
    logits = _logits(q, keys, mask)
    top = jax.lax.stop_gradient(logits.max(-1, keepdims=True))
    mixed, total = _mix(logits - top, values, q.dtype)
    # Dividing last touches `head_dim` numbers per query instead of one per key.
    return (mixed / total).reshape(q.shape)


def attend_causally(q: jax.Array, seen: KeyValues, mask: jax.Array) -> jax.Array:
    """Attends under a causal mask, so a block of queries skips later keys."""
    length = q.shape[2]
    count = min(max(length // _BLOCK, 1), _MAX_QUERY_BLOCKS)
    edges = [length * index // count for index in range(count + 1)]
    parts = [
        attend(q[:, :, start:end], seen, mask[:, start:end, :end])
        for start, end in itertools.pairwise(edges)
    ]
    return jnp.concatenate(parts, axis=2)


def attend_up_to(
    reach: jax.Array, q: jax.Array, seen: KeyValues, mask: jax.Array
) -> jax.Array:
    """Attends under a mask that hides keys from `reach` on; a CPU skips those."""
    width = mask.shape[-1]
    if width < 2 * _BLOCK:
        return attend(q, seen, mask)

    def add_block(index: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        # The last block may overlap the one before, whose keys count only there.
        start = jnp.minimum(index * _BLOCK, width - _BLOCK)
        keys, values, shown = (
            jax.lax.dynamic_slice_in_dim(x, start, _BLOCK, 2) for x in (*seen, mask)
        )
        fresh = start + jnp.arange(_BLOCK) >= index * _BLOCK
        logits = _logits(q, keys, shown & fresh)
        old_top, old_mixed, old_total = sums
        top = jnp.maximum(old_top, logits.max(-1, keepdims=True))
        mixed, total = _mix(logits - top, values, q.dtype)
        shrink = jnp.exp(old_top - top)
        return [top, shrink * old_mixed + mixed, shrink * old_total + total]

    def in_blocks() -> jax.Array:
        mixed = jnp.zeros(_grouped(q, seen.keys).shape, jnp.float32)
        sums = [mixed[..., :1] + _MASKED, mixed, mixed[..., :1]]
        count = jnp.clip(reach - 1, 0, width - 1) // _BLOCK + 1
        _, mixed, total = jax.lax.fori_loop(0, count, add_block, sums)
        return (mixed / total).reshape(q.shape)

    # A GPU would wait for the host at each pass of a loop whose length is not known.
    return jax.lax.platform_dependent(
        cpu=in_blocks, default=lambda: attend(q, seen, mask)
    )


def attend_fused(
    q: jax.Array,
    seen: KeyValues,
    mask: jax.Array,
    *,
    causal: bool,
    lengths: jax.Array | None = None,
) -> jax.Array:
    """`causal` promises that the mask hides later tokens, whose blocks are skipped.

    `lengths` promises that it hides nothing else from each row's first tokens, and that
    the others are padding. cuDNN then skips those too, and is given no mask.
    """
    if jax.default_backend() == "tpu" and device_count() == 1:
        return attend_by_splash(q, seen, mask)
    on_cudnn = q.dtype == jnp.bfloat16 and _has_flash_kernel(q.shape[-1])
    kernel = functools.partial(
        jax.nn.dot_product_attention,
        is_causal=causal,
        implementation="cudnn" if on_cudnn else "xla",
    )
    parts = split_rows([x.swapaxes(1, 2) for x in (q, *seen)])

    if lengths is not None:
        lengths = split_rows(jnp.maximum(lengths, 1).astype(jnp.int32))
        real = (jnp.arange(q.shape[2]) < lengths[:, None])[..., None, None]
        # What the kernel leaves at padding must reach no output and no gradient.
        mixed = kernel(
            *(jnp.where(real, x, 0) for x in parts),
            query_seq_lengths=lengths,
            key_value_seq_lengths=lengths,
        )
        return jnp.where(real, mixed, 0).swapaxes(1, 2)

    # Under a mask, cuDNN's backward pass takes no odd length.
    mask = split_rows(_in_blocks(mask, 2, axes=(1, 2))[:, None])
    mixed = kernel(*(_in_blocks(x, 2, axes=(1,)) for x in parts), mask=mask)
    return mixed[:, : q.shape[2]].swapaxes(1, 2)


def attend_by_splash(
    q: jax.Array, seen: KeyValues, mask: jax.Array, *, interpret: bool = False
) -> jax.Array:
    """The TPU's kernel, which takes a traced mask and skips its empty blocks."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    def of_row(
        q: jax.Array, keys: jax.Array, values: jax.Array, mask: jax.Array
    ) -> Any:
        mask = _in_blocks(mask, _BLOCK, axes=(0, 1))
        mask = mask.at[:, 0].max(~mask.any(-1))  # An empty row would give NaN.
        kernel = splash.make_splash_mha_single_device(mask[None], interpret=interpret)
        # JAX 0.10 traces this flag and then branches on it, only to name a scope.
        kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=None)
        return kernel(*(_in_blocks(x, _BLOCK, axes=(1,)) for x in (q, keys, values)))

    rows = zip(q * q.shape[-1] ** -0.5, *seen, mask, strict=True)
    return jnp.stack([of_row(*row) for row in rows])[:, :, : q.shape[2]]


def _has_flash_kernel(head_dim: int) -> bool:
    """cuDNN's needs an NVIDIA GPU from Ampere on, and takes only some heads."""
    device = jax.local_devices()[0]
    is_hopper = str(getattr(device, "compute_capability", "")).startswith("9.")
    fits = head_dim % 8 == 0 and head_dim <= (256 if is_hopper else 128)
    # JAX calls an AMD card a "gpu" too.
    is_nvidia = "cuda" in device.client.platform_version.lower()
    return fits and is_nvidia and computes_in_bfloat16()


def _in_blocks(x: jax.Array, size: int, axes: tuple[int, ...]) -> jax.Array:
    return jnp.pad(x, [(0, -n % size * (i in axes)) for i, n in enumerate(x.shape)])


def _grouped(q: jax.Array, keys: jax.Array) -> jax.Array:
    """Gathers the heads that share their keys."""
    return q.reshape(*keys.shape[:2], -1, *q.shape[2:])


def _logits(q: jax.Array, keys: jax.Array, mask: jax.Array) -> jax.Array:
    logits = einsum("bhgqd,bhkd->bhgqk", _grouped(q, keys), keys) * q.shape[-1] ** -0.5
    return jnp.where(mask[:, None, None], logits, _MASKED)


def _mix(
    logits: jax.Array, values: jax.Array, dtype: jnp.dtype
) -> tuple[jax.Array, jax.Array]:
    """The values' sum under unnormalised weights, and the sum of those weights."""
    weights = jnp.exp(logits)
    mixed = einsum("bhgqk,bhkd->bhgqd", weights.astype(dtype), values)
    return mixed, weights.sum(-1, keepdims=True)
