"""Finds a model's files, in a folder or on the hub, and reads their tensors."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors
import safetensors.numpy
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    LocalEntryNotFoundError,
)

from credax._core.checks import InputError
from credax._core.environment import read_json

Source = str | os.PathLike[str]  # A hub name or a folder.

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"

_VISION = re.compile(r"\b(vision_tower|multi_modal_projector)\.")
# Where Gemma 3 with vision has its decoder, in older files and in newer ones.
_DECODER = re.compile(r"\blanguage_model\.(model\.)?")


def locate(source: Source, *patterns: str) -> Path:
    """A folder with the configs, and the files that match the `patterns`."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder
    try:
        return _download(str(source), patterns)
    except GatedRepoError as error:
        raise InputError(
            f"model '{source}' is gated: accept its terms on its page at the Hugging "
            "Face hub, and then run `hf auth login` or set HF_TOKEN"
        ) from error
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"model '{source}' is neither a folder nor available from the "
            f"Hugging Face hub: {reason}"
        ) from error


def read_tensors(
    source: Source, stem: str, skipped_layers: range = range(0)
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the decoder's tensors, named as in a model without vision."""
    folder = locate(source, f"{stem}*.safetensors*")
    files, index = [f"{stem}.safetensors"], folder / f"{stem}.safetensors.index.json"
    if not (folder / files[0]).exists() and index.exists():
        files = sorted(set(read_json(index).get("weight_map", {}).values()))
    for file in files:
        try:
            with safetensors.safe_open(folder / file, "numpy") as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    is_skipped = any(f".layers.{i}." in name for i in skipped_layers)
                    if not (is_skipped or _VISION.search(name)):
                        yield _DECODER.sub(r"\1", name), tensors.get_tensor(name)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"cannot read {folder / file}: {error}") from error


def write_tensors(tensors: dict[str, np.ndarray], folder: Path, stem: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}.safetensors"
    safetensors.numpy.save_file(tensors, path, {"format": "pt"})


@functools.cache
def _download(name: str, patterns: tuple[str, ...]) -> Path:
    wanted = [CONFIG, ADAPTER_CONFIG, *patterns]
    return Path(
        huggingface_hub.snapshot_download(
            name, revision=_commit(name), allow_patterns=wanted
        )
    )


@functools.cache
def _commit(name: str) -> str:
    """A mirror's metadata can name a commit whose files it does not hold."""
    # Offline, asking for a file that is not cached fails only after many retries.
    is_adapter = isinstance(
        huggingface_hub.try_to_load_from_cache(name, ADAPTER_CONFIG), str
    )
    try:
        file = huggingface_hub.hf_hub_download(
            name, ADAPTER_CONFIG if is_adapter else CONFIG
        )
    except LocalEntryNotFoundError:
        raise
    except EntryNotFoundError:
        file = huggingface_hub.hf_hub_download(name, ADAPTER_CONFIG)
    return Path(file).parent.name
