"""The one transformer: pretrained weights, LoRA, sampling and scoring."""

from credax.models._config import TransformerConfig
from credax.models._engine import Engine
from credax.models._lora import add_lora, merge_lora
from credax.models._pretrained import load_pretrained, save_pretrained
from credax.models._rope import Rope
from credax.models._sampling import Cache, Sample, empty_cache, sample
from credax.models._scoring import score
from credax.models._stopping import StopRule
from credax.models._transformer import Transformer

__all__ = [
    "Cache",
    "Engine",
    "Rope",
    "Sample",
    "StopRule",
    "Transformer",
    "TransformerConfig",
    "add_lora",
    "empty_cache",
    "load_pretrained",
    "merge_lora",
    "sample",
    "save_pretrained",
    "score",
]
