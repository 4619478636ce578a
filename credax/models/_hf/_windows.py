"""Each layer's window and RoPE, as Hugging Face's `config.json` gives them."""

import dataclasses
from typing import Any

from credax._core.checks import InputError, check_choice, check_range
from credax._core.options import from_mapping
from credax.models._config import Sight, TransformerConfig
from credax.models._families import GEMMA
from credax.models._rope import SCALINGS, Rope

_FULL, _SLIDING = "full_attention", "sliding_attention"


def read_sights(hf: dict[str, Any]) -> tuple[Rope, tuple[Sight, ...]]:
    """A config's `rope` and `sights`, from settings that include the defaults."""
    rope, local = _read_ropes(hf)
    turns = [True] * hf["num_hidden_layers"]
    if hf["model_type"] == "smollm3":
        every = _interval(hf, "no_rope_layer_interval")
        # Despite its name, it has a 1 for each layer with RoPE.
        turns = _by_layer(hf, "no_rope_layers", every)
    sights = tuple(
        Sight((local if window else rope) if turn else None, window)
        for turn, window in zip(turns, _read_windows(hf, turns), strict=True)
    )
    return rope, () if set(sights) == {Sight(rope)} else sights


def write_sights(config: TransformerConfig, family: str) -> dict[str, Any]:
    """Writes each layer's window and RoPE as `transformers` 4 and 5 read them."""
    sights = config.layer_sights
    widest = max(sights, key=lambda sight: sight.window)
    hf = rope_settings(config.rope)
    if family != "llama":
        hf["sliding_window"] = widest.window or None
    # Given `layer_types`, `transformers` takes a Mistral for another family.
    if family not in ("llama", "mistral") or len(set(sights)) > 1:
        hf["layer_types"] = [_SLIDING if x.window else _FULL for x in sights]
    if family in ("qwen2", "qwen3", "smollm3"):
        hf["use_sliding_window"] = bool(widest.window)
    if family == "smollm3":
        hf["no_rope_layers"] = [int(x.rope is not None) for x in sights]
    if family == GEMMA and widest.window and widest.rope:
        local = rope_settings(widest.rope)
        hf["rope_local_base_freq"] = local["rope_theta"]
        if local["rope_scaling"]:  # Only version 5 can say this.
            full = {"rope_type": "default"}
            hf["rope_parameters"] = {_FULL: full, _SLIDING: local["rope_scaling"]}
    elif family == GEMMA:
        del hf["sliding_window"]  # Its masks need a number, even if no layer does.
    return hf


def rope_settings(rope: Rope) -> dict[str, Any]:
    """Returns the settings that this kind of RoPE scaling uses."""
    used = {
        "default": (),
        "llama3": ("factor", "original_max", "low_freq", "high_freq"),
        "yarn": ("factor", "original_max", "beta", "attention_factor"),
    }.get(rope.rope_type, ("factor",))
    scaling = {
        name: value
        for name, value in dataclasses.asdict(rope).items()
        if name.startswith(used) and value is not None
    }
    return {
        "rope_theta": rope.rope_theta,
        "rope_scaling": {"rope_type": rope.rope_type, **scaling} if scaling else None,
    }


def _read_windows(hf: dict[str, Any], turns: list[bool]) -> list[int]:
    family, layers = hf["model_type"], range(len(turns))
    slides = family in ("mistral", GEMMA) or (
        family != "llama" and hf.get("use_sliding_window", False)
    )
    window = hf.get("sliding_window", 0) if slides else 0
    check_range("sliding_window", window, 0)
    if family == GEMMA:
        usual = _interval(hf, "sliding_window_pattern")
    elif family == "smollm3":
        usual = [not turn for turn in turns]
    elif family == "mistral":
        usual = [True for _ in layers]
    else:
        usual = [index >= hf.get("max_window_layers", 0) for index in layers]
    kinds = [_SLIDING if window and x else _FULL for x in usual]
    kinds = _by_layer(hf, "layer_types", kinds)
    for kind in kinds:
        check_choice("layer_types", kind, (_FULL, _SLIDING))
    if _SLIDING in kinds and not window:
        raise InputError(f"layer_types has {_SLIDING}, but the model has no window")
    return [window if kind == _SLIDING else 0 for kind in kinds]


def _interval(hf: dict[str, Any], name: str) -> list[bool]:
    """Marks each layer, with False for every nth."""
    check_range(name, hf[name], 1)
    return [bool((index + 1) % hf[name]) for index in range(hf["num_hidden_layers"])]


def _by_layer(hf: dict[str, Any], name: str, default: list[Any]) -> list[Any]:
    values = hf.get(name, default)
    if len(values) < len(default):
        raise InputError(f"{name} must describe all {len(default)} layers")
    return values[: len(default)]


def _read_ropes(hf: dict[str, Any]) -> tuple[Rope, Rope]:
    """Returns the RoPE of the layers with full attention, and of the windowed."""
    scaling, given = hf.get("rope_scaling", {}), hf.get("rope_parameters", {})
    theta = hf.get("rope_theta", Rope.rope_theta)
    if hf["model_type"] != GEMMA:
        rope = _read_rope(hf, scaling or given, theta)
        return rope, rope
    for kind in given:
        check_choice("a key of rope_parameters", kind, (_FULL, _SLIDING))
    return (
        _read_rope(hf, (given.get(_FULL) or {}) | scaling, theta),
        _read_rope(hf, given.get(_SLIDING) or {}, hf["rope_local_base_freq"]),
    )


def _read_rope(hf: dict[str, Any], given: dict[str, Any], theta: float) -> Rope:
    rope = {name: value for name, value in given.items() if value is not None}
    rope.setdefault("rope_type", rope.pop("type", "default"))
    check_choice("rope_type", rope["rope_type"], SCALINGS)
    rope.setdefault("rope_theta", theta)
    if rope["rope_type"] in ("llama3", "yarn"):
        original = "original_max_position_embeddings"
        rope.setdefault(original, hf.get(original, hf["max_position_embeddings"]))
    if rope["rope_type"] == "yarn":
        rope.setdefault("factor", hf["max_position_embeddings"] / rope[original])
    if rope.get("partial_rotary_factor") == 1:
        del rope["partial_rotary_factor"]
    return from_mapping(Rope, rope, "rope_parameters.")
