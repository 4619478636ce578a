"""The model that scores: a pretrained one, or a work folder's checkpoint."""

import functools
import hashlib
from pathlib import Path

from credax._core.checks import InputError
from credax._core.hashing import json_digest
from credax.models import Transformer, load_config, load_pretrained, load_tokenizer
from credax.traces._options import Options
from credax.training import Checkpoints, Workdir, load_run


class Model:
    """Its weights are loaded on first use."""

    def __init__(self, options: Options):
        self._options, self.step, base = options, None, options.model
        files: list[Path] = []
        if (Path(base).expanduser() / "run.json").exists():
            folder = Workdir(base)
            if not (base := folder.read_config().model.pretrained):
                raise InputError(
                    f"{options.model} holds a policy for a token task, which cannot "
                    "read text"
                )
            with Checkpoints(folder.checkpoints, read_only=True) as checkpoints:
                self.step = checkpoints.latest()
            if self.step is None:
                raise InputError(f"{options.model} has no checkpoint yet")
            files += (folder.checkpoints / str(self.step)).rglob("manifest.ocdbt")
        files += Path(base).expanduser().glob("*.safetensors")
        self.weights = _digest(files)
        positions = load_config(base).max_positions
        self.limit = min(options.max_tokens or positions, positions)
        self.tokenizer = load_tokenizer(base)
        if self.tokenizer is None:
            raise InputError(f"the model {base} has no tokenizer")

    @functools.cached_property
    def transformer(self) -> Transformer:
        if self.step is not None:
            return load_run(self._options.model).policy.model
        return load_pretrained(self._options.model, dtype=self._options.dtype)[0]


def _digest(files: list[Path]) -> str:
    """Of their bytes: a copy has other dates, and new weights the same size."""
    digests = []
    for path in sorted(files):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return json_digest(digests)[:16]
