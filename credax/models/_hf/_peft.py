"""LoRA adapters in the format of Hugging Face's PEFT."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from credax._core.checks import InputError, check_range
from credax._core.devices import put_weight
from credax._core.environment import read_json
from credax.models._families import GEMMA_WITH_VISION
from credax.models._hf._files import (
    ADAPTER_CONFIG,
    CONFIG,
    Source,
    locate,
    read_tensors,
    write_tensors,
)
from credax.models._lora import adapters_of, add_lora
from credax.models._transformer import Transformer

_STEM = "adapter_model"
_BASE = "base_model_name_or_path"
_REQUIRED: dict[str, list[type]] = {
    _BASE: [str],
    "r": [int],
    "lora_alpha": [int, float],
}
# PEFT keeps gaining variants, so any other setting must be switched off.
_UNDERSTOOD = {
    *_REQUIRED,
    "use_rslora",
    # The tensors' names say the same.
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    # These do not change what trained adapters compute.
    *("task_type", "peft_version", "auto_mapping", "inference_mode", "lora_dropout"),
    *("fan_in_fan_out", "megatron_core", "qalora_group_size", "eva_config"),
    *("runtime_config", "ensure_weight_tying"),
}
_ALLOWED: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    "revision": ("main",),
    # The others, such as PiSSA, also change the base model's weights.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}


def adapter_settings(source: Source) -> dict[str, Any] | None:
    """The checked `adapter_config.json`; None if `source` is a whole model."""
    path = locate(source) / ADAPTER_CONFIG
    if not path.exists():
        return None
    settings = read_json(path)
    for name, value in settings.items():
        if value and name not in _UNDERSTOOD and value not in _ALLOWED.get(name, ()):
            raise InputError(f"{source}: unsupported adapter setting {name}={value!r}")
    for name, kinds in _REQUIRED.items():
        if not settings.get(name) or type(settings[name]) not in kinds:
            raise InputError(f"{source}: {ADAPTER_CONFIG} has no valid {name}")
    check_range(f"{source}: r", settings["r"], 1)
    return settings


def base_of(source: Source) -> Source:
    """The model that an adapter adapts; a whole model is its own base."""
    if (settings := adapter_settings(source)) is None:
        return source
    try:
        locate(settings[_BASE])
    except InputError as error:
        raise InputError(f"{source}: {_BASE}: {error}") from error
    return settings[_BASE]


def with_adapters(
    model: Transformer, source: Source, skipped_layers: range
) -> Transformer:
    """The base `model` with the adapters of `source`, if that has any.

    All layers share one program, so projections that `source` leaves alone get
    adapters too, which are zero.
    """
    if (settings := adapter_settings(source)) is None:
        return model
    rank, alpha = settings["r"], settings["lora_alpha"]
    if settings.get("use_rslora"):
        alpha *= rank**0.5
    model = add_lora(jax.random.key(0), model, rank=rank, alpha=alpha)
    factors = _factors(model, "model")
    tensors = dict(read_tensors(source, _STEM, skipped_layers))
    if not tensors and not skipped_layers:
        raise InputError(f"{source}: {_STEM}.safetensors has no adapters for text")
    for name, tensor in tensors.items():
        if name not in factors:
            raise InputError(
                f"{source}: tensor {name} is not an adapter of one of the base model's "
                "attention or MLP projections"
            )
        if tensor.T.shape != factors[name].shape:
            raise InputError(
                f"{source}: tensor {name} has shape {tensor.shape}, which does not fit "
                f"r={rank} and the base model"
            )
        for half in "AB":
            if (needed := f"{name.rpartition('_')[0]}_{half}.weight") not in tensors:
                raise InputError(f"{source}: tensor {needed} is missing")
        factors[name].set_value(put_weight(tensor.T.astype(np.float32, "C")))
    return model


def save_adapters(model: Transformer, base: Source, folder: Path, dtype: str) -> None:
    if not (adapters := adapters_of(model)):
        raise InputError(
            "the model has no LoRA adapters to export; train with model.lora_rank"
        )
    if model.score is not None:
        raise InputError("adapters cannot hold a score head; export the whole model")
    base = base_of(base)
    names = sorted({path.rpartition(".")[2] for path in adapters})
    decoder = "model"
    targets: list[str] | str = names
    if read_json(locate(base) / CONFIG).get("model_type") == GEMMA_WITH_VISION:
        # Its vision tower has projections of the same names.
        decoder = "model.language_model"
        targets = rf".*language_model\..*\.({'|'.join(names)})"
    adapter, local = next(iter(adapters.values())), Path(base).expanduser()
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        _BASE: str(local.resolve() if local.is_dir() else base),
        "r": adapter.rank,
        "lora_alpha": int(adapter.alpha) if adapter.alpha % 1 == 0 else adapter.alpha,
        "target_modules": targets,
        "bias": "none",
    }
    factors = _factors(model, decoder).items()
    tensors = {name: np.asarray(x[...]).T.astype(dtype, "C") for name, x in factors}
    write_tensors(tensors, folder, _STEM)
    (folder / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2) + "\n")


def _factors(model: Transformer, decoder: str) -> dict[str, nnx.Variable[jax.Array]]:
    """Returns the adapters' factors by PEFT's names, where they are transposed."""
    return {
        f"base_model.model.{decoder}.{path}.lora_{half}.weight": factor
        for path, adapter in adapters_of(model).items()
        for half, factor in (("A", adapter.a), ("B", adapter.b))
    }
