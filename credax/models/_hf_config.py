"""Translates between Hugging Face's `config.json` and `TransformerConfig`."""

import dataclasses
from typing import Any

from credax._core.checks import InputError, check_choice
from credax._core.options import from_mapping
from credax.models._config import TransformerConfig
from credax.models._rope import SCALINGS, Rope

_FAMILIES = ("llama", "qwen2", "qwen3")
_NAMES = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "num_kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "mlp_width": "intermediate_size",
    "max_positions": "max_position_embeddings",
    "norm_epsilon": "rms_norm_eps",
    "tied_head": "tie_word_embeddings",
}
# Settings that change what a model computes, each with the one value implemented.
_FIXED = {
    "hidden_act": "silu",
    "use_sliding_window": False,
    "partial_rotary_factor": 1.0,
    "rope_interleaved": False,
    "quantization_config": None,
    "auto_map": None,
}


def from_hf(hf: dict[str, Any]) -> TransformerConfig:
    """Reads the layouts of `transformers` 4 and 5, refusing what is not implemented."""
    hf = {name: value for name, value in hf.items() if value is not None}
    family = hf.get("model_type")
    if family not in _FAMILIES:
        raise InputError(
            f"unsupported model_type {family!r}; supported: {', '.join(_FAMILIES)}"
        )
    scores = hf.get("architectures") == _architectures(family, score_head=True)
    fixed = _FIXED | {"architectures": _architectures(family, score_head=scores)}
    for name, value in fixed.items():
        if hf.get(name, value) != value:
            raise InputError(f"unsupported setting {name}={hf[name]!r}")
    if set(hf.get("layer_types", [])) - {"full_attention"}:
        raise InputError(f"unsupported setting layer_types={set(hf['layer_types'])}")

    try:
        heads = hf["num_attention_heads"]
        defaults = {
            "num_key_value_heads": heads,
            "head_dim": 128 if family == "qwen3" else hf["hidden_size"] // heads,
            "max_position_embeddings": 2048 if family == "llama" else 32768,
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": False,
        }
        hf = defaults | hf
        sizes = {ours: hf[theirs] for ours, theirs in _NAMES.items()}
    except KeyError as error:
        raise InputError(f"the setting {error} is missing") from error
    bias = family != "qwen2" and hf.get("attention_bias", False)
    return TransformerConfig(
        **sizes,
        rope=_read_rope(hf),
        qkv_bias=bias or family == "qwen2",
        output_bias=bias,
        mlp_bias=family == "llama" and hf.get("mlp_bias", False),
        qk_norm=family == "qwen3",
        score_head=scores,
    )


def _architectures(family: str, *, score_head: bool) -> list[str]:
    kind = "TokenClassification" if score_head else "CausalLM"
    return [f"{family.capitalize()}For{kind}"]


def _read_rope(hf: dict[str, Any]) -> Rope:
    given = hf.get("rope_scaling") or hf.get("rope_parameters") or {}
    rope = {name: value for name, value in given.items() if value is not None}
    rope.setdefault("rope_type", rope.pop("type", "default"))
    check_choice("rope_type", rope["rope_type"], SCALINGS)
    rope.setdefault("rope_theta", hf.get("rope_theta", Rope.rope_theta))
    if rope["rope_type"] in ("llama3", "yarn"):
        original = "original_max_position_embeddings"
        rope.setdefault(original, hf.get(original, hf["max_position_embeddings"]))
    if rope["rope_type"] == "yarn":
        rope.setdefault("factor", hf["max_position_embeddings"] / rope[original])
    if rope.get("partial_rotary_factor") == 1:
        del rope["partial_rotary_factor"]
    return from_mapping(Rope, rope, "rope_parameters.")


def to_hf(config: TransformerConfig) -> dict[str, Any]:
    """Describes `config` as the family that has its biases and norms."""
    family = "qwen3" if config.qk_norm else "llama"
    if config.qkv_bias and not config.output_bias:
        family = "qwen2"
    kind = config.rope.rope_type
    used = {
        "default": (),
        "llama3": ("factor", "original_max", "low_freq", "high_freq"),
        "yarn": ("factor", "original_max", "beta", "attention_factor"),
    }.get(kind, ("factor",))
    scaling = {
        name: value
        for name, value in dataclasses.asdict(config.rope).items()
        if name.startswith(used) and value is not None
    }
    hf = {theirs: getattr(config, ours) for ours, theirs in _NAMES.items()} | {
        "model_type": family,
        "architectures": _architectures(family, score_head=config.score_head),
        "hidden_act": "silu",
        "attention_bias": config.output_bias,
        "mlp_bias": config.mlp_bias,
        # The layout of `transformers` 4, which version 5 reads too.
        "rope_theta": config.rope.rope_theta,
        "rope_scaling": {"rope_type": kind, **scaling} if scaling else None,
    }
    if config.score_head:
        hf["id2label"] = {"0": "error"}
    read_back = from_hf(hf)
    for name in ("qkv_bias", "output_bias", "mlp_bias", "qk_norm"):
        if getattr(read_back, name) != getattr(config, name):
            raise InputError(
                f"{family} has no way to say {name}={getattr(config, name)}"
            )
    return hf
