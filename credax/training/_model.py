"""The model that a config describes: its shape, how it computes, and its weights."""

import dataclasses

import jax
from flax import nnx

from credax._core.devices import computes_in_bfloat16, on_accelerator, split_weights
from credax.models import (
    Backbone,
    Params,
    Transformer,
    TransformerConfig,
    add_lora,
    load_weights,
    split_model,
    with_score_head,
)
from credax.tasks import Spec
from credax.training._config import AUTO, ModelConfig


def new_shape(options: ModelConfig, spec: Spec) -> TransformerConfig:
    return TransformerConfig(
        vocab_size=spec.vocab_size,
        width=options.width,
        num_layers=options.num_layers,
        num_heads=options.num_heads,
        num_kv_heads=options.num_kv_heads,
        head_dim=options.width // options.num_heads,
        mlp_width=options.mlp_width,
        max_positions=max(TransformerConfig.max_positions, 2 * spec.max_length),
    )


def for_device(options: ModelConfig) -> ModelConfig:
    """Makes the open choices, which differ for a pretrained model on an accelerator."""
    large = bool(options.pretrained) and on_accelerator()
    dtype, remat, fused = options.dtype, options.remat, options.fused_attention
    if dtype == AUTO:
        dtype = "bfloat16" if large and computes_in_bfloat16() else "float32"
    if fused is None:  # There is a fused kernel only for bfloat16.
        fused = large and dtype == "bfloat16"
    remat = large if remat is None else remat
    return dataclasses.replace(options, dtype=dtype, remat=remat, fused_attention=fused)


def load_model(
    key: jax.Array, options: ModelConfig, shape: TransformerConfig
) -> tuple[Backbone, Params]:
    if options.pretrained:
        # Weights that are trained are not rounded on the way.
        frozen = options.lora_rank or options.head_only
        model = load_weights(options.pretrained, shape, None if frozen else "float32")
    else:
        model = Transformer(shape, rngs=nnx.Rngs(key))
    if options.lora_rank:
        model = add_lora(key, model, rank=options.lora_rank, alpha=options.lora_alpha)
    if options.score_head:
        model = with_score_head(model)
    parts = split_model(
        model, head_only=options.head_only, freeze_embeddings=options.freeze_embeddings
    )
    return split_weights(parts)
