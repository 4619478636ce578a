"""The model that scores: a pretrained one, or a work folder's checkpoint."""

import functools
import hashlib
import os
from pathlib import Path

from credax._core.checks import InputError
from credax._core.hashing import json_digest
from credax.models import (
    Tokenizer,
    Transformer,
    digest,
    load_config,
    load_pretrained,
    load_tokenizer,
    split_model,
)
from credax.tasks import TextTask
from credax.traces._options import Options
from credax.training import Checkpoints, Run, Workdir, load_run

Loaded = tuple[Transformer, Tokenizer]


class Model:
    """A scoring model, whose weights are loaded on first use unless given."""

    def __init__(self, options: Options, loaded: Loaded | None = None):
        self._options = options
        self.step: int | None = None
        if loaded:
            self.transformer, self.tokenizer = loaded
            backbone, params = split_model(self.transformer)
            self.weights = digest(backbone.frozen | params)[:16]
            positions = self.transformer.config.max_positions
        else:
            base, self.weights = self._find(options.model)
            positions, self.tokenizer = (
                load_config(base).max_positions,
                load_tokenizer(base),
            )
        self.limit = min(options.max_tokens or positions, positions)
        if self.tokenizer is None:
            raise InputError(f"the model {options.model} has no tokenizer")

    def _find(self, name: str) -> tuple[str, str]:
        """The pretrained model, and a digest of any weights in a folder."""
        base = name
        files: list[Path] = []
        if (Path(base).expanduser() / "run.json").exists():
            folder = Workdir(base)
            if not (base := folder.read_config().model.pretrained):
                raise InputError(
                    f"{name} holds a policy for a token task, which cannot read text"
                )
            with Checkpoints(folder.checkpoints, read_only=True) as checkpoints:
                self.step = checkpoints.latest()
            if self.step is None:
                raise InputError(f"{name} has no checkpoint yet")
            files += (folder.checkpoints / str(self.step)).rglob("manifest.ocdbt")
        files += Path(base).expanduser().glob("*.safetensors")
        return base, _digest(files)

    @functools.cached_property
    def transformer(self) -> Transformer:
        if self.step is not None:
            return load_run(self._options.model).policy.model
        return load_pretrained(self._options.model, dtype=self._options.dtype)[0]


def as_loaded(model: object) -> Loaded | None:
    """Unpacks `load_pretrained`'s result or a `Run`; None for a name or a path."""
    if isinstance(model, Run):
        if not isinstance(model.task, TextTask):
            raise InputError("the run's policy is for a token task, and reads no text")
        return model.policy.model, model.task.tokenizer
    if (
        isinstance(model, tuple)
        and len(model) == 2
        and isinstance(model[0], Transformer)
    ):
        return model
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            "model must be a name, a folder, a Run, or the model and tokenizer that "
            f"credax.models.load_pretrained returns; got a {type(model).__name__}"
        )
    return None


def _digest(files: list[Path]) -> str:
    """Hashes the files' bytes, since dates and sizes do not identify weights."""
    digests = []
    for path in sorted(files):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return json_digest(digests)[:16]
