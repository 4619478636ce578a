"""Rotary position embeddings, with the scalings that long-context checkpoints use."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import check_choice, check_range

SCALINGS = ("default", "linear", "dynamic", "llama3", "yarn")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rope:
    """RoPE's settings, named as in Hugging Face's `rope_parameters`.

    `dynamic` scaling only starts past the model's `max_positions`, which credax never
    exceeds, so it equals `default`.
    """

    rope_type: str = "default"
    rope_theta: float = 10_000.0
    factor: float = 1.0
    original_max_position_embeddings: int = 0
    low_freq_factor: float = 1.0  # llama3
    high_freq_factor: float = 4.0  # llama3
    beta_fast: float = 32.0  # yarn
    beta_slow: float = 1.0  # yarn
    attention_factor: float | None = None  # yarn

    def __post_init__(self) -> None:
        check_choice("rope_type", self.rope_type, SCALINGS)
        check_range("rope_theta", self.rope_theta, 1, strict=True)
        check_range("the RoPE factor", self.factor, 1)
        if self.rope_type in ("llama3", "yarn"):
            original = self.original_max_position_embeddings
            check_range("original_max_position_embeddings", original, 1)


def rotation(rope: Rope, positions: jax.Array, head_dim: int) -> jax.Array:
    """Cosines and sines for `[B, L]` positions, shape `[2, B, 1, L, head_dim / 2]`."""
    # Rounded in the same steps as in `transformers`: positions magnify the last bit.
    exponents = np.arange(0, head_dim, 2, dtype=np.float32) / head_dim
    frequencies = 1 / (rope.rope_theta ** exponents.astype(float)).astype(np.float32)
    slowed = _share_slowed(rope, frequencies)
    frequencies *= 1 - slowed + slowed / rope.factor
    angles = positions[:, None, :, None] * frequencies
    scale = 1.0
    if rope.rope_type == "yarn":
        scale = rope.attention_factor or 0.1 * math.log(rope.factor) + 1
    # Without the barrier XLA computes the sines anew in every layer.
    return jax.lax.optimization_barrier(
        scale * jnp.stack([jnp.cos(angles), jnp.sin(angles)])
    )


def rotate(x: jax.Array, rotation: jax.Array) -> jax.Array:
    """Rotates `[B, heads, L, head_dim]`, pairing each half of a head with the other."""
    cos, sin = rotation
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def _share_slowed(rope: Rope, frequencies: np.ndarray) -> np.ndarray | float:
    """How much of each frequency is divided by `factor`, from 0 to 1."""
    cycles = rope.original_max_position_embeddings * frequencies / (2 * math.pi)
    if rope.rope_type == "llama3":
        return np.interp(cycles, [rope.low_freq_factor, rope.high_freq_factor], [1, 0])
    if rope.rope_type == "yarn":
        pairs = len(frequencies)
        fast, slow = (
            pairs * math.log(cycles[0] / beta, rope.rope_theta)
            for beta in (rope.beta_fast, rope.beta_slow)
        )
        first, last = max(math.floor(fast), 0), min(math.ceil(slow), 2 * pairs - 1)
        return np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
    return float(rope.rope_type == "linear")
