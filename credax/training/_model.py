"""The model that a config describes: its shape, how it computes, and its weights."""

import dataclasses
import math

import jax
from flax import nnx

from credax._core.checks import InputError, check_range
from credax._core.devices import computes_in_bfloat16, on_accelerator, split_weights
from credax.models import (
    Backbone,
    Params,
    Transformer,
    TransformerConfig,
    adapters_of,
    add_lora,
    load_config,
    load_weights,
    merge_lora,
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


def pretrained_shape(options: ModelConfig) -> TransformerConfig:
    shape = load_config(options.pretrained)
    check_range("model.keep_layers", options.keep_layers, 0, shape.num_layers)
    return shape.first_layers(options.keep_layers or shape.num_layers)


def as_run(shape: TransformerConfig, options: ModelConfig) -> TransformerConfig:
    """Returns the shape with the dtype and kernels that it gets on this device."""
    chosen = for_device(options)
    return dataclasses.replace(
        shape,
        dtype=chosen.dtype,
        remat=bool(chosen.remat),
        fused_attention=bool(chosen.fused_attention),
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
        model = _load_pretrained(key, options, shape)
    else:
        model = Transformer(shape, rngs=nnx.Rngs(key))
    if options.score_head:
        model = with_score_head(model)
    parts = split_model(
        model, head_only=options.head_only, freeze_embeddings=options.freeze_embeddings
    )
    return split_weights(parts)


def _load_pretrained(
    key: jax.Array, options: ModelConfig, shape: TransformerConfig
) -> Transformer:
    """Adapters that come with it are trained further, or else merged."""
    rank, alpha = options.lora_rank, options.lora_alpha
    # Weights that are trained are not rounded on the way.
    dtype = shape.dtype if rank or options.head_only else "float32"
    model = load_weights(options.pretrained, shape, dtype)
    if not rank:
        return merge_lora(model, dtype=dtype)
    if (found := next(iter(adapters_of(model).values()), None)) is None:
        return add_lora(key, model, rank=rank, alpha=alpha)
    if rank != found.rank or not math.isclose(alpha or found.alpha, found.alpha):
        raise InputError(
            f"{options.pretrained} has adapters of rank {found.rank} and alpha "
            f"{found.alpha:g}; set model.lora_rank={found.rank} and no "
            "model.lora_alpha to train them, or model.lora_rank=0 to merge them"
        )
    return model
