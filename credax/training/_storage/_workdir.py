"""The files of a work folder, and the guard against resuming another config."""

import contextlib
import dataclasses
import json
import os
import platform
import uuid
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import jax

import credax
from credax._core.checks import InputError, check_choice
from credax._core.environment import read_json, write_whole
from credax._core.hashing import json_digest
from credax._core.options import free_options, from_mapping
from credax._core.processes import on_first
from credax.training._config import AUTO, Config, MeshConfig, with_values
from credax.training._model import for_device
from credax.training._names import JUDGES, TASKS
from credax.training._storage._checkpoints import check_format
from credax.training._storage._metrics import best_step, read_metrics
from credax.training._storage._migration import (
    FORMAT_VERSION,
    earlier_defaults,
    migrated,
)
from credax.training._storage._remote import Mirror, remote_path

_RESULTS = ("checkpoints", "metrics.jsonl", "tensorboard", "run.json", "episodes")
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
    """A folder on this machine, or at an address such as `gs://bucket/run`.

    The checkpoints and logs of a remote one are at hand only while it is `opened`.
    """

    def __init__(self, path: str | os.PathLike[str]):
        if not os.fspath(path):
            raise InputError("the work folder's name is empty")
        self._remote = remote_path(path)
        self.path: Path = self._remote or Path(path).expanduser()
        self._local = self.path
        self._mirror: Mirror | None = None
        self._config = self.path / "config.json"
        self._run = self.path / "run.json"
        self._starts = self.path / "starts.json"

    @property
    def checkpoints(self) -> Path:
        return self._local / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self._local / "metrics.jsonl"

    @property
    def tensorboard(self) -> Path:
        return self._local / "tensorboard"

    @property
    def episodes(self) -> Path:
        return self._local / "episodes"

    @property
    def run_id(self) -> str:
        """The same whenever the run is resumed."""
        return str(self._read_run()["id"])

    @property
    def warm_start(self) -> Path:
        """The folder of a warm start that is not shared, until step 0 is saved."""
        return self._local / ".warm_start"

    @contextlib.contextmanager
    def opened(self, cache: Path, *, to_write: bool = False) -> Iterator[None]:
        """A writer keeps other writers out."""
        with contextlib.ExitStack() as held:

            def enter() -> str:
                if self._remote:
                    self._mirror = held.enter_context(Mirror(self.path, cache))
                    return str(self._mirror.local)
                if to_write:
                    held.enter_context(self._lock())
                return str(self.path)

            self._local = Path(on_first(enter))
            yield

    def fetch(self, step: int) -> None:
        """Downloads a checkpoint, if the folder is remote."""
        if self._remote:
            on_first(lambda: self._mirror.fetch(step) if self._mirror else None)

    @property
    def is_remote(self) -> bool:
        return bool(self._remote)

    def publish(self) -> None:
        """Uploads the newest checkpoint and the logs, if the folder is remote."""
        if self._remote:
            on_first(lambda: self._mirror.push() if self._mirror else None)

    def read_config(self) -> Config:
        if not self._config.exists():
            raise InputError(f"{self.path} is not a work folder: it has no config.json")
        return from_mapping(Config, migrated(read_json(self._config), self.format))

    def kept_defaults(self, config: Config) -> dict[str, Any]:
        """Returns the run's old defaults for options that `config` leaves unset."""
        if not self._config.exists():
            return {}
        return earlier_defaults(config, self.read_config(), self.format)

    @property
    def format(self) -> int:
        """The format version in which the run began."""
        found = self._read_run().get("format_version")
        check_format(found, self._run, FORMAT_VERSION)
        return int(found or 0)

    @property
    def dtype(self) -> str:
        """The stored run's dtype, which it keeps on any device."""
        return self.read_config().model.dtype if self._config.exists() else AUTO

    @property
    def mesh(self) -> MeshConfig | None:
        return self.read_config().mesh if self._config.exists() else None

    def check_config(self, config: Config, defaults: Config) -> None:
        """Refuses a folder that holds anything but this run."""
        if not self._config.exists():
            for name in _RESULTS:
                if (self.path / name).exists() and not self._is_own(name):
                    raise InputError(
                        f"{self.path} holds a {name} that a run would replace, and no "
                        "config.json; choose another folder"
                    )
            return
        if changes := self.changes(config, defaults):
            raise InputError(
                f"{self.path} holds a run with another config ({'; '.join(changes)}); "
                "choose another folder, or restore these values"
            )

    def _is_own(self, name: str) -> bool:
        """A run that was killed as it began may have written only its run.json."""
        with contextlib.suppress(InputError):
            return name == "run.json" and "fingerprints" in self._read_run()
        return False

    def changes(self, config: Config, defaults: Config) -> list[str]:
        """An option that the stored config lacks was added since, with its default."""
        stored = essentials(defaults) | essentials(self.read_config())
        return [
            f"{name} was {stored.get(name)!r}, now {value!r}"
            for name, value in essentials(config).items()
            if stored.get(name) != value and (name, value) != ("model.dtype", AUTO)
        ]

    def check_step(self, done: int, steps: int) -> None:
        """Refuses to go on from checkpoint `done` if the log would come out wrong."""
        if done > steps:
            raise InputError(f"{self.path} is at step {done}, past steps={steps}")
        rows = read_metrics(self.metrics, done)
        if [row.get("step") for row in rows] != list(range(done + 1)):
            raise InputError(f"{self.metrics} lacks some of steps 0 to {done}")

    def chosen_step(self, name: int | str, steps: list[int]) -> int:
        """Returns the step of the `last` checkpoint, the `best`, or a numbered one."""
        if not steps:
            raise InputError(f"{self.path} has no checkpoint yet")
        named = {"last": steps[-1]} | {str(step): step for step in steps}
        check_choice("checkpoint", str(name), ["best", *named])
        if name != "best":
            return named[str(name)]
        if (best := self.best(steps)) is None:
            raise InputError(f"no checkpoint in {self.path} has been evaluated")
        return best

    def best(self, steps: list[int]) -> int | None:
        return best_step(read_metrics(self.metrics, steps[-1]), steps)

    def read_starts(self) -> set[int]:
        """Digests of the first observations that training has seen."""
        return set(read_json(self._starts)["digests"] if self._starts.exists() else ())

    def write_starts(self, starts: set[int]) -> None:
        if starts:
            write_whole(self._starts, json.dumps({"digests": sorted(starts)}))

    def has_evaluated(self, step: int) -> bool:
        return "eval/success" in read_metrics(self.metrics, step)[-1]

    def has_changed(self, name: str, fingerprint: str) -> bool:
        stored = self._read_run()["fingerprints"] if self._config.exists() else {}
        return stored.get(name, fingerprint) != fingerprint

    def check_fingerprints(self, **fingerprints: str) -> None:
        """Refuses data or base weights that changed under the same names."""
        for name, value in fingerprints.items():
            if self.has_changed(name, value):
                raise InputError(
                    f"the {name} changed since the run in {self.path} began"
                )

    def record(
        self,
        config: Config,
        fingerprints: dict[str, str],
        code: dict[str, str],
        *,
        step: int | None,
        accept_changed_code: bool,
    ) -> None:
        """Saves the config, and all the versions and code that have trained the run."""
        versions = {"credax": credax.__version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in _PACKAGES}
        versions["backend"] = jax.default_backend()
        run: dict[str, Any] = {"format_version": FORMAT_VERSION, "versions": []}
        run["id"] = uuid.uuid4().hex[:12]
        run |= self._read_run() if self._config.exists() else {}
        run.pop("code", None)  # Digests of bytecode, which say nothing of the source.
        changed = [k for k, x in code.items() if run.get("source", {}).get(k, x) != x]
        # 0.1.0 misread some cells, and trained on some copies of held-out prompts.
        if "source" not in run and self.has_changed("data", fingerprints["data"]):
            changed.append("the data")
        else:
            self.check_fingerprints(data=fingerprints["data"])
        if changed and step is not None:  # Before that, there is nothing to mix up.
            if not accept_changed_code:
                raise InputError(
                    f"{', '.join(changed)} changed since the run in "
                    f"{self.path} began; choose another folder, or carry on with "
                    "--accept_changed_code"
                )
            accepted = {"after_step": step, "changed": changed}
            run["accepted_changes"] = [*run.get("accepted_changes", []), accepted]
        run["versions"] += [versions] * (versions not in run["versions"])
        if self._mirror:
            self._mirror.claim()
        self._write(self._run, run | {"fingerprints": fingerprints, "source": code})
        self._write(self._config, dataclasses.asdict(config))

    def _lock(self) -> contextlib.AbstractContextManager[Any]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"another run is using {self.path}") from error

    def _write(self, path: Path, value: Any) -> None:
        write_whole(path, json.dumps(value, indent=2) + "\n")

    def _read_run(self) -> dict[str, Any]:
        return read_json(self._run)


def default_workdir(given: Config, config: Config, defaults: Config) -> Path:
    """Named after the config: the same command resumes, and another starts afresh.

    `config` is what was `given`, completed.
    """
    digest = json_digest(essentials(config), sort_keys=True)
    task, method = (
        name.rpartition(":")[2].lower() for name in (config.task, config.method)
    )
    stem = f"{task}-{method}-seed{config.seed}-"
    named = Path("runs", stem + digest[:6])
    # A release that adds an option or changes a default changes the digest too.
    for path in [] if named.exists() else sorted(named.parent.glob(stem + "?" * 6)):
        with contextlib.suppress(InputError):
            folder = Workdir(path)
            as_then = with_values(config, folder.kept_defaults(given))
            # `auto` fits any dtype, but a run that named its own is another run.
            usual = for_device(config.model).dtype, "float32" * (folder.format == 1)
            if folder.dtype in usual and not folder.changes(as_then, defaults):
                return path
    return named


def essentials(config: Config) -> dict[str, Any]:
    """The options that decide the results, by dotted name, as JSON would hold them."""
    try:
        plain = json.loads(json.dumps(dataclasses.asdict(config)))
    except TypeError as error:
        raise InputError(f"options must be plain JSON values: {error}") from error

    def flatten(section: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            # An entry of `*_options` is compared whole, even if it is a dict.
            is_whole = prefix.endswith("_options.") or name == "sets"
            if isinstance(value, dict) and not is_whole:
                yield from flatten(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    # A user's class that has a built-in one's option means the same by it.
    free = free_options(Config).union(
        *(free_options(cls, "task_options.") for cls in TASKS.values()),
        *(free_options(cls, "judge_options.") for cls in JUDGES.values()),
    )
    return {name: value for name, value in flatten(plain, "") if name not in free}
