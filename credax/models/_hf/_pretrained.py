"""Reads and writes Hugging Face model folders, without PyTorch."""

import dataclasses
import hashlib
import json
import os
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from credax._core.checks import InputError, check_choice
from credax._core.devices import put_weight
from credax._core.environment import read_json
from credax._core.hashing import json_digest
from credax.models._config import STORED_DTYPES, TransformerConfig
from credax.models._hf._config import from_hf, to_hf
from credax.models._hf._files import CONFIG, Source, locate, read_tensors, write_tensors
from credax.models._hf._peft import base_of, save_adapters, with_adapters
from credax.models._hf._reply_ends import (
    GENERATION_CONFIG,
    generation_config,
    read_generation_config,
)
from credax.models._lora import merged_weights, rounded
from credax.models._transformer import Transformer

Tokenizer = Any  # A `transformers` tokenizer; importing that package takes seconds.

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "tokenizer.model"]


def load_pretrained(
    name_or_folder: str | os.PathLike[str],
    *,
    dtype: str = "float32",
    remat: bool = False,
) -> tuple[Transformer, Tokenizer | None]:
    """Loads a Llama, Qwen2, Qwen3, Mistral, SmolLM3 or Gemma 3 checkpoint.

    Args:
        name_or_folder: A hub name such as `"Qwen/Qwen2.5-0.5B"`, or a folder with
            `config.json` and safetensors weights, sharded or not. Given LoRA
            adapters in PEFT's format, it loads their base model with them, unmerged.
        dtype: Of weights and activations, `float32` or `bfloat16`.
        remat: Whether to recompute blocks in the backward pass.

    Returns:
        The model and its `transformers` tokenizer, or None if the folder has none.

    Raises:
        ValueError: Naming the unsupported architecture or setting, or the file or
            tensor that is missing, unused or of the wrong shape.
    """
    config = dataclasses.replace(load_config(name_or_folder), dtype=dtype, remat=remat)
    return load_weights(name_or_folder, config), load_tokenizer(name_or_folder)


def save_pretrained(
    model: Transformer,
    tokenizer: Tokenizer | None,
    folder: str | os.PathLike[str],
    *,
    dtype: str | None = None,
    adapter_of: str | os.PathLike[str] | None = None,
) -> None:
    """Writes a folder that `transformers` loads, with any LoRA merged in.

    Args:
        model: What to write.
        tokenizer: Is written too, if given.
        folder: Is made if need be.
        dtype: `float32`, `bfloat16` or `float16`. The last two can round small updates
            away. By default float32, unless the dtype of the checkpoint that the model
            came from holds every weight exactly.
        adapter_of: The hub name or folder that the model was loaded from. With it,
            only the adapters are written, in PEFT's format.
    """
    folder = Path(folder)
    if dtype is not None:
        check_choice("dtype", dtype, STORED_DTYPES)
    if adapter_of is None:
        _save_merged(model, tokenizer, folder, dtype or _exact_dtype(model))
    elif model.config.num_layers < load_config(adapter_of).num_layers:
        raise InputError(
            f"the model has only the first layers of {adapter_of}, and PEFT would load "
            "its adapters onto all of them; export the whole model"
        )
    else:
        save_adapters(model, adapter_of, folder, dtype or "float32")
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)
        generation = json.dumps(generation_config(tokenizer), indent=2)
        (folder / GENERATION_CONFIG).write_text(generation + "\n")


def change_kept(
    before: Transformer, after: Transformer, dtype: str, *, as_adapters: bool
) -> float:
    """One less the squared error of saving `after`, over the square of its change."""
    saved = merged_weights(after, dtype if as_adapters else "float32")
    error = change = 0.0
    for (_, old), (_, new), (_, written) in zip(
        merged_weights(before), merged_weights(after), saved, strict=True
    ):
        written = written if as_adapters else rounded(written, dtype)
        error += np.square(written - new).sum(dtype=float)
        change += np.square(new - old).sum(dtype=float)
    return max(1 - error / change, 0) if change else 1.0


def load_config(name_or_folder: str | os.PathLike[str]) -> TransformerConfig:
    name_or_folder = base_of(name_or_folder)
    hf = read_json(locate(name_or_folder) / CONFIG)
    try:
        return from_hf(hf)
    except InputError as error:
        raise InputError(f"{name_or_folder}: {error}") from error
    except TypeError as error:
        raise InputError(
            f"{name_or_folder}: a setting has the wrong type: {error}"
        ) from error


def load_tokenizer(name_or_folder: str | os.PathLike[str]) -> Tokenizer | None:
    """An adapter's own files come before its base model's."""
    own, base = (
        locate(x, *_SMALL_FILES) for x in (name_or_folder, base_of(name_or_folder))
    )
    folder = own if any(own.glob("tokenizer*")) else base
    if not any(folder.glob("tokenizer*")):
        return None
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the tokenizer in {folder}: {error}") from error
    # Tasks and exports are given the tokenizer alone.
    tokenizer.generation_config = read_generation_config(
        own if (own / GENERATION_CONFIG).exists() else base
    )
    if positions := read_json(base / CONFIG).get("max_position_embeddings"):
        tokenizer.max_positions = positions
    return tokenizer


def files_digest(name_or_folder: str | os.PathLike[str]) -> str:
    """Hashes a model's weights, settings and tokenizer, and an adapter's base."""
    patterns = [*_SMALL_FILES, "model*.safetensors", "adapter_model*.safetensors"]
    digests = []
    for source in dict.fromkeys([name_or_folder, base_of(name_or_folder)]):
        folder = locate(source, *patterns)
        for path in sorted({x for each in patterns for x in folder.glob(each)}):
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return json_digest(digests)[:32]


def word_tokenizer(vocabulary: Sequence[str]) -> Tokenizer:
    """A tokenizer that splits at spaces, for a policy trained from scratch."""
    import tokenizers
    import transformers

    ids = {word: index for index, word in enumerate(vocabulary)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


def load_weights(
    name_or_folder: str | os.PathLike[str],
    config: TransformerConfig,
    dtype: str | None = None,
) -> Transformer:
    """All but adapters have the `dtype`, by default that of the activations.

    If `config` has fewer layers than the checkpoint, only the first ones are read.
    """
    skipped = range(config.num_layers, load_config(name_or_folder).num_layers)
    base = _load_base(base_of(name_or_folder), config, dtype or config.dtype, skipped)
    return with_adapters(base, name_or_folder, skipped)


def _load_base(
    name_or_folder: Source, config: TransformerConfig, dtype: str, skipped: range
) -> Transformer:
    # Tracing a real stream of keys takes time that is quadratic in the layers.
    undrawn: Any = types.SimpleNamespace(normal=jnp.zeros)
    graph, shapes = nnx.split(nnx.eval_shape(lambda: Transformer(config, rngs=undrawn)))
    wanted = {_tensor_name(path): (path, v) for path, v in nnx.to_flat_state(shapes)}
    loaded, tied_copy = {}, None
    for name, tensor in read_tensors(name_or_folder, "model", skipped):
        if name in wanted:
            path, variable = wanted.pop(name)
            weight = _swap_layout(path, tensor)
            if weight.shape != variable.shape:
                raise InputError(
                    f"{name_or_folder}: tensor {name} has shape {tensor.shape}, which "
                    "does not fit config.json"
                )
            loaded[path] = variable.replace(put_weight(weight.astype(dtype, "C")))
        elif name == "lm_head.weight":
            tied_copy = tensor
        elif not name.endswith("rotary_emb.inv_freq"):  # A constant, in older files.
            raise InputError(
                f"{name_or_folder}: tensor {name} is not used by the model"
            )
    if wanted:
        raise InputError(f"{name_or_folder}: tensor {next(iter(wanted))} is missing")
    model = nnx.merge(graph, nnx.from_flat_state(loaded))
    embedding = model.embed_tokens.weight[...]
    if tied_copy is not None and not jnp.array_equal(
        tied_copy.astype(dtype), embedding
    ):
        raise InputError(
            f"{name_or_folder}: tie_word_embeddings is set, but lm_head.weight differs "
            "from the embeddings"
        )
    return model


def _exact_dtype(model: Transformer) -> str:
    stored = model.config.stored_dtype
    exact = all((rounded(x, stored) == x).all() for _, x in merged_weights(model))
    return stored if exact else "float32"


def _save_merged(
    model: Transformer, tokenizer: Tokenizer | None, folder: Path, dtype: str
) -> None:
    hf = to_hf(model.config) | {"torch_dtype": dtype}
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
        hf[name] = getattr(tokenizer, name, None)
    tensors = {
        _tensor_name(path): _swap_layout(path, weight).astype(dtype, "C")
        for path, weight in merged_weights(model)
    }
    write_tensors(tensors, folder, "model")
    (folder / CONFIG).write_text(json.dumps(hf, indent=2) + "\n")


def _tensor_name(path: tuple[Any, ...]) -> str:
    name = ".".join(map(str, path)).replace(".kernel", ".weight")
    return name if path[0] in ("lm_head", "score") else f"model.{name}"


def _swap_layout(path: tuple[Any, ...], weight: np.ndarray) -> np.ndarray:
    """Kernels are `[in, out]` here and `[out, in]` in PyTorch."""
    return weight.T if path[-1] == "kernel" else weight
