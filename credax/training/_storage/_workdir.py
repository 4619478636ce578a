"""The files of a work folder, and the guard against resuming another config."""

import contextlib
import dataclasses
import json
import os
import platform
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import jax

import credax
from credax._hashing import json_digest
from credax._json import read_json
from credax._options import InputError, from_mapping
from credax.training._config import AUTO, Config
from credax.training._storage._checkpoints import FORMAT_VERSION, check_format
from credax.training._storage._metrics import read_metrics

# These change when a run stops or saves, where and how fast it runs, or how it reaches
# a server; not its results, but for rounding.
_FREE = (
    "steps",
    "checkpoint_every",
    "warm_start.checkpoint_every",
    "micro_batch_size",
    "model.remat",
    "model.fused_attention",
    "mesh.data",
    "mesh.fsdp",
    "task_options.retriever_url",
    "task_options.retriever_timeout",
    "judge_options.url",
    "judge_options.key_variable",
    "judge_options.concurrency",
    "judge_options.timeout",
    "judge_options.retries",
    "judge_options.max_failures",
    "judge_options.cache_dir",
)
_PACKAGES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "transformers",
)


class Workdir:
    def __init__(self, path: str | os.PathLike[str]):
        if not os.fspath(path):
            raise InputError("the work folder's name is empty")
        self.path = Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self._config = self.path / "config.json"
        self._run = self.path / "run.json"

    def read_config(self) -> Config:
        if not self._config.exists():
            raise InputError(f"{self.path} is not a work folder: it has no config.json")
        check_format(self._read_run().get("format_version"), self._run)
        return from_mapping(Config, read_json(self._config))

    @property
    def dtype(self) -> str:
        """That of the run in the folder, which keeps it on any device."""
        return self.read_config().model.dtype if self._config.exists() else AUTO

    def check_config(self, config: Config, defaults: Config) -> None:
        """Refuses a folder that holds anything but this run."""
        if not self._config.exists():
            if self.checkpoints.exists() or self.metrics.exists():
                raise InputError(
                    f"{self.path} holds results but no config.json; choose another"
                )
            return
        if changes := self.changes(config, defaults):
            raise InputError(
                f"{self.path} holds a run with another config ({'; '.join(changes)}); "
                "choose another folder, or restore these values"
            )

    def changes(self, config: Config, defaults: Config) -> list[str]:
        """An option that the stored config lacks was added since, with its default."""
        stored = _essentials(defaults) | _essentials(self.read_config())
        return [
            f"{name} was {stored.get(name)!r}, now {value!r}"
            for name, value in _essentials(config).items()
            if stored.get(name) != value and (name, value) != ("model.dtype", AUTO)
        ]

    def check_step(self, done: int, steps: int) -> None:
        """Refuses to go on from checkpoint `done` if the log would come out wrong."""
        if done > steps:
            raise InputError(f"{self.path} is at step {done}, past steps={steps}")
        rows = read_metrics(self.metrics, done)
        if [row.get("step") for row in rows] != list(range(done + 1)):
            raise InputError(f"{self.metrics} lacks some of steps 0 to {done}")

    def has_evaluated(self, step: int) -> bool:
        return "eval/success" in read_metrics(self.metrics, step)[-1]

    def check_fingerprints(self, **fingerprints: str) -> None:
        """Refuses data or base weights that changed under the same names."""
        stored = self._read_run()["fingerprints"] if self._config.exists() else {}
        for name, value in fingerprints.items():
            if stored.get(name, value) != value:
                raise InputError(
                    f"the {name} changed since the run in {self.path} began"
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"another run is using {self.path}") from error
        with lock:
            yield

    def record(self, config: Config, **fingerprints: str) -> None:
        """Saves the config, and each set of versions that has trained the run."""
        versions = {"credax": credax.__version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in _PACKAGES}
        versions["backend"] = jax.default_backend()
        earlier = self._read_run()["versions"] if self._config.exists() else []
        run = {
            "format_version": FORMAT_VERSION,
            "fingerprints": fingerprints,
            "versions": earlier + [versions] * (versions not in earlier),
        }
        _write_json(self._run, run)
        _write_json(self._config, dataclasses.asdict(config))

    def _read_run(self) -> dict[str, Any]:
        return read_json(self._run)


def default_workdir(config: Config, defaults: Config) -> Path:
    """Named after the config: the same command resumes, and another starts afresh."""
    digest = json_digest(_essentials(config), sort_keys=True)
    task, method = (
        name.rpartition(":")[2].lower() for name in (config.task, config.method)
    )
    stem = f"{task}-{method}-seed{config.seed}-"
    named = Path("runs", stem + digest[:6])
    # A release that adds an option changes the digest, but not which run is meant.
    for folder in [] if named.exists() else sorted(named.parent.glob(stem + "?" * 6)):
        with contextlib.suppress(InputError):
            if not Workdir(folder).changes(config, defaults):
                return folder
    return named


def _essentials(config: Config) -> dict[str, Any]:
    """The options that decide the results, by dotted name, as JSON would hold them."""
    try:
        plain = json.loads(json.dumps(dataclasses.asdict(config)))
    except TypeError as error:
        raise InputError(f"options must be plain JSON values: {error}") from error

    def flatten(section: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            # An entry of `*_options` is compared whole, even if it is a dict.
            if isinstance(value, dict) and not prefix.endswith("_options."):
                yield from flatten(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    return {name: value for name, value in flatten(plain, "") if name not in _FREE}


def _write_json(path: Path, value: Any) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value, indent=2) + "\n")
    partial.replace(path)
