"""The decoder: a small policy trained from scratch, or a pretrained model."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike

from credax._core.checks import InputError
from credax._core.devices import on_accelerator, split_rows
from credax.models._attention import KeyValues, einsum
from credax.models._config import TransformerConfig
from credax.models._layers import Block, RMSNorm
from credax.models._layouts import Layout, in_sight, uncached


class Embedding(nnx.Module):
    def __init__(self, config: TransformerConfig, rngs: nnx.Rngs):
        shape = (config.vocab_size, config.width)
        self.weight = nnx.Param(rngs.normal(shape) / config.width**0.5)


class ScoreHead(nnx.Module):
    """Laid out as the head of `transformers`' token classifiers, with one label."""

    def __init__(self, width: int):
        self.weight = nnx.Param(jnp.zeros((1, width)))
        self.bias = nnx.Param(jnp.zeros(1))


class Transformer(nnx.Module):
    """A decoder with RMSNorm, RoPE, grouped-query attention and a gated MLP.

    It is a pytree, so it passes through `jax.jit` and `jax.grad` as an argument.
    """

    def __init__(self, config: TransformerConfig, *, rngs: nnx.Rngs):
        self.config = config
        self.embed_tokens = Embedding(config, rngs)
        self.layers = nnx.List([Block(config, rngs) for _ in range(config.num_layers)])
        self.norm = RMSNorm(config.width, config)
        self.lm_head = None if config.tied_head else Embedding(config, rngs)
        self.score = ScoreHead(config.width) if config.score_head else None

    def __call__(
        self, tokens: ArrayLike, token_mask: ArrayLike | None = None
    ) -> jax.Array:
        """Float32 next-token logits `[B, L, V]` for `[B, L]` tokens."""
        return self.logits(self.encode(tokens, token_mask))

    def encode(
        self, tokens: ArrayLike, token_mask: ArrayLike | None = None
    ) -> jax.Array:
        """Final hidden states `[B, L, width]` for `[B, L]` tokens.

        Positions come from `token_mask`, so padding may lie on either side.
        """
        tokens = jnp.asarray(tokens)
        if tokens.ndim != 2:
            raise InputError(f"tokens must have shape [B, L], got {tokens.shape}")
        real = jnp.asarray(True if token_mask is None else token_mask, bool)
        real = jnp.broadcast_to(real, tokens.shape)
        if not self.config.fused_attention:
            return self._encode(tokens, real)
        # With all padding last, a fused kernel needs only the rows' lengths.
        order, rows = jnp.argsort(~real, stable=True), jnp.arange(len(real))[:, None]
        hidden = self._encode(tokens[rows, order], real[rows, order], real.sum(-1))
        return hidden[rows, jnp.argsort(order)]

    def _encode(
        self, tokens: jax.Array, real: jax.Array, lengths: jax.Array | None = None
    ) -> jax.Array:
        mask = jnp.tri(tokens.shape[1], dtype=bool) & real[:, None, :]
        positions = real.cumsum(-1) - 1
        given = self.config.head_dim, positions, positions, mask
        layouts = uncached(self.config, lambda x: in_sight(x, *given), lengths)
        return self._run(jnp.where(real, tokens, 0), layouts)[0]

    def _run(
        self,
        tokens: jax.Array,
        layouts: Sequence[Layout],
        cache: list[KeyValues] | None = None,
    ) -> tuple[jax.Array, list[KeyValues]]:
        """Final hidden states `[B, L, width]`, and the cache with the tokens in it."""
        run = _remat_block if self.config.remat else _run_block
        x, written = self._embed(tokens), []
        for index, block in enumerate(self.layers):
            x, seen = run(block, x, layouts[index], cache[index] if cache else None)
            x = split_rows(x, axes=2)
            written.append(seen)
        return self._finish(x), written

    def _embed(self, tokens: jax.Array) -> jax.Array:
        x = self.embed_tokens.weight[...][tokens].astype(self.config.dtype)
        if self.config.scaled_embedding:
            x *= self.config.width**0.5
        return split_rows(x, axes=2)

    def _finish(self, x: jax.Array) -> jax.Array:
        return self.norm(x.astype(jnp.float32))

    def logits(self, hidden: jax.Array) -> jax.Array:
        """The output head, in float32: `[..., width]` to `[..., V]`."""
        rows = hidden.astype(jnp.float32).reshape(-1, hidden.shape[-1])
        table = self._output_table.astype(jnp.float32)
        if on_accelerator():
            # The matrix units' float32 still has more bits than bfloat16 activations.
            precision = "highest" if self.config.dtype == "float32" else "high"
            logits = jnp.einsum("nd,vd->nv", rows, table, precision=precision)
        else:
            # Twice as fast with the table on the left; the barriers keep it there.
            barrier = jax.lax.optimization_barrier
            logits = barrier(barrier(einsum("vd,dn->vn", table, barrier(rows.T))).T)
        return logits.reshape(*hidden.shape[:-1], -1)

    def head_scores(self, hidden: jax.Array) -> jax.Array:
        """The score head, in float32: `[..., width]` to `[...]`."""
        if self.score is None:
            raise InputError("the model has no score head; set model.score_head")
        return scalar_head(hidden, self.score.weight[0], self.score.bias[0])

    def log_probs(
        self,
        hidden: jax.Array,
        *,
        temperature: ArrayLike = 1.0,
        legal: jax.Array | None = None,
    ) -> jax.Array:
        """Next-token log-probabilities `[..., V]`, for sampler, scorer and loss alike.

        Args:
            hidden: Final hidden states, shape `[..., width]`.
            temperature: Divides the logits; above 0.
            legal: If given, renormalises over the True entries of `[..., V]`. Other
                tokens get a huge negative number, not `-inf`, so entropies stay finite.
        """
        logits = self.logits(hidden) / temperature
        if legal is not None:
            logits = jnp.where(legal, logits, -1e30)
        return jax.nn.log_softmax(logits)

    def _listed_log_probs(
        self, hidden: jax.Array, tokens: jax.Array, temperature: ArrayLike
    ) -> jax.Array:
        """Works like `log_probs`, over `[n, K]` distinct tokens, which -1 pads."""
        logits = einsum("nd,nkd->nk", hidden, self._output_table[tokens]) / temperature
        return jax.nn.log_softmax(jnp.where(tokens >= 0, logits, -1e30))

    @property
    def _output_table(self) -> jax.Array:
        return (self.embed_tokens if self.lm_head is None else self.lm_head).weight[...]


def scalar_head(hidden: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    """A reward model's or a critic's number for each of `[..., width]` states."""
    return (hidden.astype(jnp.float32) * weight).sum(-1) + bias


def with_score_head(model: Transformer) -> Transformer:
    """A copy that shares the model's arrays, and has a score head if it had none."""
    model = nnx.clone(model)
    if model.score is None:
        model.config = dataclasses.replace(model.config, score_head=True)
        model.score = nnx.data(ScoreHead(model.config.width))
    return model


# Jitted, so that a deep model traces its block once.
_run_block = jax.jit(Block.__call__)
_remat_block = jax.checkpoint(_run_block)


def pick(log_probs: jax.Array, tokens: jax.Array) -> jax.Array:
    """The entries of `[..., V]` at `[...]` tokens."""
    return jnp.take_along_axis(log_probs, tokens[..., None], axis=-1)[..., 0]
