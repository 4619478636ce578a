"""The shape of a transformer."""

import dataclasses
from typing import Self

from credax._core.checks import InputError, check_choice, check_fields, check_range
from credax.models._families import FAMILIES
from credax.models._rope import Rope

DTYPES = ("float32", "bfloat16")
STORED_DTYPES = (*DTYPES, "float16")


@dataclasses.dataclass(frozen=True)
class Sight:
    """What one layer's attention sees.

    Attributes:
        rope: Its rotary embedding; None gives it no positions.
        window: It sees only this many latest tokens, its own included; 0 sees all.
    """

    rope: Rope | None
    window: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """Everything static about a `Transformer`.

    Attributes:
        vocab_size: Rows of the embedding table.
        width: The size of the residual stream.
        num_layers: The number of blocks.
        num_heads: Query heads.
        num_kv_heads: Key and value heads; must divide `num_heads`.
        head_dim: The size of one head; even.
        mlp_width: The hidden size of the gated MLP.
        max_positions: The longest sequence that the model may read.
        norm_epsilon: RMSNorm's epsilon.
        rope: The rotary embedding's settings.
        sights: One for each layer, if they do not all see everything through `rope`.
        tied_head: Whether the output head is the embedding table.
        qkv_bias: Biases on queries, keys and values, as in Qwen2.
        output_bias: A bias on attention's output projection.
        mlp_bias: Biases in the MLP.
        qk_norm: RMSNorm on each query and key head, as in Qwen3.
        gelu: Whether the MLP's gate is GELU's tanh approximation, and not SiLU.
        output_norms: RMSNorm on the outputs of attention and the MLP too, as in Gemma.
        offset_norms: Whether RMSNorm scales by one plus its weight, as in Gemma.
        scaled_embedding: Whether embeddings are multiplied by the root of `width`.
        query_scalar: Attention's logits are divided by its root; None is `head_dim`.
        family: The `model_type` of an export; empty chooses one that fits.
        stored_dtype: Of the checkpoint that the model came from.
        score_head: Whether a linear head also gives each token one number.
        dtype: Of activations and the KV cache: `float32` or `bfloat16`. Norms, the
            softmax and the output head are always float32.
        remat: Whether to recompute each block in the backward pass, to save memory.
        fused_attention: Whether the loss and the engine's prompts use JAX's own
            attention: cuDNN's flash kernel on an NVIDIA GPU in bfloat16.
    """

    vocab_size: int
    width: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    mlp_width: int
    max_positions: int = 4096
    norm_epsilon: float = 1e-6
    rope: Rope = dataclasses.field(default_factory=Rope)
    sights: tuple[Sight, ...] = ()
    tied_head: bool = True
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    gelu: bool = False
    output_norms: bool = False
    offset_norms: bool = False
    scaled_embedding: bool = False
    query_scalar: float | None = None
    family: str = ""
    stored_dtype: str = "float32"
    dtype: str = "float32"
    remat: bool = False
    score_head: bool = False
    fused_attention: bool = False

    def __post_init__(self) -> None:
        check_fields(self, vocab_size=1, width=1, num_layers=1, mlp_width=1)
        check_fields(self, num_heads=1, num_kv_heads=1, head_dim=2, max_positions=1)
        check_choice("dtype", self.dtype, DTYPES)
        check_choice("stored_dtype", self.stored_dtype, STORED_DTYPES)
        if self.family:
            check_choice("family", self.family, FAMILIES)
        if self.query_scalar is not None:
            check_range("query_scalar", self.query_scalar, 0, strict=True)
        if self.num_heads % self.num_kv_heads:
            raise InputError(
                f"num_kv_heads ({self.num_kv_heads}) must divide num_heads "
                f"({self.num_heads})"
            )
        if len(self.sights) not in (0, self.num_layers):
            raise InputError(f"sights must describe all {self.num_layers} layers")
        if self.head_dim % 2:
            raise InputError(f"the size of a head must be even, got {self.head_dim}")

    @property
    def layer_sights(self) -> tuple[Sight, ...]:
        return self.sights or (Sight(self.rope),) * self.num_layers

    @property
    def weight_counts(self) -> tuple[int, int]:
        """The numbers in the embeddings and the head, and in the layers' kernels."""
        heads = 2 * (self.num_heads + self.num_kv_heads) * self.head_dim
        kernels = self.num_layers * self.width * (heads + 3 * self.mlp_width)
        return self.vocab_size * self.width * (1 if self.tied_head else 2), kernels

    def first_layers(self, count: int) -> Self:
        """The same model without the blocks after the first `count`."""
        return dataclasses.replace(self, num_layers=count, sights=self.sights[:count])
