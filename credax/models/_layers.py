"""The parts of a decoder block. Attributes are named as in Hugging Face checkpoints."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from credax.models._attention import KeyValues, einsum
from credax.models._config import TransformerConfig
from credax.models._layouts import Layout
from credax.models._rope import rotate


class Adapter(nnx.Module):
    """A low-rank change `scale * a @ b` to a kernel, zero at first."""

    def __init__(self, shape: tuple[int, ...], rank: int, alpha: float, rngs: nnx.Rngs):
        inputs, outputs = shape
        self.scale = alpha / rank
        self.a = nnx.LoRAParam(rngs.normal((inputs, rank)) / inputs**0.5)
        self.b = nnx.LoRAParam(jnp.zeros((rank, outputs)))

    def __call__(self, x: jax.Array) -> jax.Array:
        low = einsum("...i,ir->...r", x, self.a[...], x.dtype)
        return self.scale * einsum("...r,ro->...o", low, self.b[...], x.dtype)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, bias: bool, rngs: nnx.Rngs):
        self.kernel = nnx.Param(rngs.normal((inputs, outputs)) / inputs**0.5)
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None
        self.adapter: Adapter | None = nnx.data(None)

    def __call__(self, x: jax.Array) -> jax.Array:
        # A float32 result would make the backward pass multiply in float32.
        y = einsum("...i,io->...o", x, self.kernel[...], x.dtype)
        if self.bias is not None:
            y += self.bias[...]
        if self.adapter is not None:
            y += self.adapter(x)
        return y.astype(x.dtype)


class RMSNorm(nnx.Module):
    def __init__(self, size: int, epsilon: float):
        self.epsilon = epsilon
        self.weight = nnx.Param(jnp.ones(size))

    def __call__(self, x: jax.Array) -> jax.Array:
        y = x.astype(jnp.float32)
        y *= jax.lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + self.epsilon)
        return (y * self.weight[...]).astype(x.dtype)


class Attention(nnx.Module):
    """Grouped-query attention, over a cache if it is given one."""

    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        self.head_dim = config.head_dim
        self.fused = config.fused_attention
        q, kv = (n * config.head_dim for n in (config.num_heads, config.num_kv_heads))
        self.q_proj = Linear(config.width, q, config.qkv_bias, rngs)
        self.k_proj = Linear(config.width, kv, config.qkv_bias, rngs)
        self.v_proj = Linear(config.width, kv, config.qkv_bias, rngs)
        self.o_proj = Linear(q, config.width, config.output_bias, rngs)
        norm = (config.head_dim, config.norm_epsilon)
        self.q_norm = RMSNorm(*norm) if config.qk_norm else None
        self.k_norm = RMSNorm(*norm) if config.qk_norm else None

    def __call__(
        self, x: jax.Array, layout: Layout, cache: Any
    ) -> tuple[jax.Array, Any]:
        def split(y: jax.Array) -> jax.Array:
            return y.reshape(*y.shape[:2], -1, self.head_dim).swapaxes(1, 2)

        q, k, v = split(self.q_proj(x)), split(self.k_proj(x)), split(self.v_proj(x))
        if self.q_norm is not None and self.k_norm is not None:
            q, k = self.q_norm(q), self.k_norm(k)
        q, k = rotate(q, layout.rotation), rotate(k, layout.rotation)
        with jax.named_scope("attention"):
            y, cache = layout.attend(q, KeyValues(k, v), cache, self.fused)
        y = y.astype(x.dtype).swapaxes(1, 2).reshape(*x.shape[:2], -1)
        return self.o_proj(y), cache


class GatedMLP(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        self.gate_proj = Linear(config.width, config.mlp_width, config.mlp_bias, rngs)
        self.up_proj = Linear(config.width, config.mlp_width, config.mlp_bias, rngs)
        self.down_proj = Linear(config.mlp_width, config.width, config.mlp_bias, rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        self.input_layernorm = RMSNorm(config.width, config.norm_epsilon)
        self.self_attn = Attention(config, rngs)
        self.post_attention_layernorm = RMSNorm(config.width, config.norm_epsilon)
        self.mlp = GatedMLP(config, rngs)

    def __call__(
        self, x: jax.Array, layout: Layout, cache: Any
    ) -> tuple[jax.Array, Any]:
        attended, cache = self.self_attn(self.input_layernorm(x), layout, cache)
        x += attended
        return x + self.mlp(self.post_attention_layernorm(x)), cache
