"""Reads and writes Hugging Face model folders, without PyTorch."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from credax._core.checks import InputError
from credax._core.devices import put_weight
from credax._core.environment import read_json
from credax.models._config import TransformerConfig
from credax.models._hf_config import from_hf, to_hf
from credax.models._lora import merge_lora
from credax.models._reply_ends import (
    GENERATION_CONFIG,
    generation_config,
    read_generation_config,
)
from credax.models._transformer import Transformer

Tokenizer = Any  # A `transformers` tokenizer; importing that package takes seconds.

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "tokenizer.model"]


def load_pretrained(
    name_or_folder: str | os.PathLike[str],
    *,
    dtype: str = "float32",
    remat: bool = False,
) -> tuple[Transformer, Tokenizer | None]:
    """Loads a Llama, Qwen2 or Qwen3 checkpoint from the Hugging Face hub or a folder.

    Args:
        name_or_folder: A hub name such as `"Qwen/Qwen2.5-0.5B"`, or a folder with
            `config.json` and safetensors weights, sharded or not.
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
    model: Transformer, tokenizer: Tokenizer | None, folder: str | os.PathLike[str]
) -> None:
    """Writes a float32 folder that `transformers` loads, with any LoRA merged in."""
    hf = to_hf(model.config) | {"torch_dtype": "float32"}
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
        hf[name] = getattr(tokenizer, name, None)
    tensors = {}
    for path, variable in nnx.to_flat_state(nnx.state(merge_lora(model))):
        weight = _swap_layout(path, np.asarray(variable[...], np.float32))
        tensors[_tensor_name(path)] = np.ascontiguousarray(weight)

    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)
        generation = json.dumps(generation_config(tokenizer), indent=2)
        (folder / GENERATION_CONFIG).write_text(generation + "\n")
    (folder / "config.json").write_text(json.dumps(hf, indent=2) + "\n")


def load_config(name_or_folder: str | os.PathLike[str]) -> TransformerConfig:
    hf = read_json(_locate(name_or_folder, ["config.json"]) / "config.json")
    try:
        return from_hf(hf)
    except InputError as error:
        raise InputError(f"{name_or_folder}: {error}") from error
    except TypeError as error:
        raise InputError(
            f"{name_or_folder}: a setting has the wrong type: {error}"
        ) from error


def load_tokenizer(name_or_folder: str | os.PathLike[str]) -> Tokenizer | None:
    folder = _locate(name_or_folder, _SMALL_FILES)
    if not any(folder.glob("tokenizer*")):
        return None
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the tokenizer in {folder}: {error}") from error
    # Tasks and exports are given the tokenizer alone.
    tokenizer.generation_config = read_generation_config(folder)
    if positions := read_json(folder / "config.json").get("max_position_embeddings"):
        tokenizer.max_positions = positions
    return tokenizer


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
    """The arrays have the `dtype`, by default that of the activations."""
    dtype = dtype or config.dtype
    graph, shapes = nnx.split(
        nnx.eval_shape(lambda: Transformer(config, rngs=nnx.Rngs(0)))
    )
    wanted = {_tensor_name(path): (path, v) for path, v in nnx.to_flat_state(shapes)}
    loaded, tied_copy = {}, None
    for name, tensor in _read_tensors(_locate(name_or_folder, ["model*.safetensors*"])):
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


def _locate(name_or_folder: str | os.PathLike[str], patterns: list[str]) -> Path:
    folder = Path(name_or_folder).expanduser()
    if folder.is_dir():
        return folder
    try:
        name = str(name_or_folder)
        # A mirror's metadata can name a commit whose files it does not hold.
        commit = Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=commit, allow_patterns=patterns
            )
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"model '{name_or_folder}' is neither a folder nor available from the "
            f"Hugging Face hub: {reason}"
        ) from error


def _read_tensors(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    files, index = ["model.safetensors"], folder / "model.safetensors.index.json"
    if not (folder / files[0]).exists() and index.exists():
        files = sorted(set(read_json(index).get("weight_map", {}).values()))
    for file in files:
        try:
            with safetensors.safe_open(folder / file, "numpy") as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    yield name, tensors.get_tensor(name)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"cannot read {folder / file}: {error}") from error


def _tensor_name(path: tuple[Any, ...]) -> str:
    name = ".".join(map(str, path)).replace(".kernel", ".weight")
    return name if path[0] in ("lm_head", "score") else f"model.{name}"


def _swap_layout(path: tuple[Any, ...], weight: np.ndarray) -> np.ndarray:
    """Kernels are `[in, out]` here and `[out, in]` in PyTorch."""
    return weight.T if path[-1] == "kernel" else weight
