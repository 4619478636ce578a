"""The one transformer: pretrained weights, LoRA, sampling and scoring."""

from credax.models._choices import (
    Choices,
    choice_log_probs,
    is_forced,
    next_choices,
    sample_choices,
)
from credax.models._config import DTYPES, Sight, TransformerConfig
from credax.models._engine._engine import (
    Engine,
    fits_whole,
    kv_bytes,
    pool_size,
    whole_bytes,
)
from credax.models._engine._heads import Queries, label_scores
from credax.models._engine._layerwise import Layerwise
from credax.models._engine._packs import Pack, plan_packs, product_bytes, recomputes
from credax.models._engine._prefix_tree import build_tree, overlap
from credax.models._engine._sizes import pad, sizes
from credax.models._features import Places, feature_packs, is_traced, read_features
from credax.models._hf._pretrained import (
    Tokenizer,
    change_kept,
    files_digest,
    load_config,
    load_pretrained,
    load_tokenizer,
    load_weights,
    save_pretrained,
    word_tokenizer,
)
from credax.models._hf._reply_ends import end_ids
from credax.models._lora import adapters_of, add_lora, merge_lora
from credax.models._parameters import (
    Backbone,
    Params,
    digest,
    narrowed,
    own_copies,
    owner,
    split_model,
    with_frozen,
    with_own_copies,
)
from credax.models._rope import Rope
from credax.models._sampling import Cache, Sample, catch_up, empty_cache, sample
from credax.models._scoring import (
    error_probs,
    score,
    score_on,
    score_rows,
    scoring_engine,
    step_features,
)
from credax.models._stopping import STOPPED, StopRule
from credax.models._transformer import Transformer, pick, scalar_head, with_score_head

__all__ = [
    "Cache",
    "Engine",
    "Rope",
    "Sample",
    "Sight",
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
