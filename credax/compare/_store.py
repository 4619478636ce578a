"""A comparison's runs on disk: a file for each, which any process may claim."""

import contextlib
import dataclasses
import json
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import filelock

import credax
from credax._core.checks import InputError
from credax._core.environment import read_json
from credax._core.files import write_whole
from credax._core.hashing import json_digest
from credax.compare._design import Arm, Design
from credax.training import Checkpoints, Experiment, TrainState, essentials, shapes_of

FORMAT_VERSION = 1

# `updates`, `tokens` and `seconds`; the `eval/` metrics; and the others' means so far.
Point = dict[str, float]


@dataclasses.dataclass
class Record:
    """A run so far. `at` has its points at equal updates and at budgets, by `mark`."""

    seed: int
    options: dict[str, Any]
    budget: int | None
    updates: int = 0
    tokens: int = 0
    seconds: float = 0.0
    sums: dict[str, float] = dataclasses.field(default_factory=dict)
    curve: list[Point] = dataclasses.field(default_factory=list)
    at: dict[str, Point] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Record":
        stored = read_json(path)
        if stored.pop("format_version", None) != FORMAT_VERSION:
            raise InputError(f"{path} is no run in a known format; upgrade credax")
        return cls(**stored)

    def write(self, path: Path) -> None:
        stored = {"format_version": FORMAT_VERSION} | dataclasses.asdict(self)
        write_whole(path, json.dumps(stored) + "\n")


def mark(measure: str, budget: int | None) -> str:
    return f"{budget} tokens" if measure == "tokens" else measure


class Wanted(NamedTuple):
    arm: Arm
    point: dict[str, Any]  # Of the grid.
    seed: int
    measures: tuple[str, ...]
    path: Path

    def lock(self) -> filelock.BaseFileLock:
        return lock_of(self.path)


def lock_of(path: Path) -> filelock.BaseFileLock:
    """The system frees it when its process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(path.with_name(f".{path.name}.lock"))


class Folder:
    """An arm's runs. It is named after all that decides them, so none goes stale."""

    def __init__(self, output: Path, design: Design, arm: Arm, experiment: Experiment):
        self._inputs = {
            "config": _deciding(experiment),
            "evaluated_on": design.base.config.task_options,
            "code": experiment.code,
            "data": experiment.task.fingerprint,
            "pace": arm.pace,
            "credax": credax.__version__,
        }
        self._stem = re.sub(r"\W+", "_", arm.name)[:60]
        digest = json_digest([arm.name, self._inputs], sort_keys=True)[:8]
        self.path = output / "runs" / f"{self._stem}-{digest}"
        self._records: dict[Path, Record] = {}

    def create(self) -> Path | None:
        """Returns the folder of the arm's earlier runs, if it has just changed."""
        if (described := self.path / "inputs.json").exists():
            return None
        earlier = list(self.path.parent.glob(f"{self._stem}-{'?' * 8}"))
        write_whole(described, json.dumps(self._inputs, indent=2) + "\n")
        return next((x for x in earlier if x != self.path), None)

    def file(self, point: dict[str, Any], seed: int) -> Path:
        options = f"-{json_digest(point, sort_keys=True)[:8]}" if point else ""
        return self.path / f"seed{seed}{options}.json"

    def read(self, path: Path, *, afresh: bool = False) -> Record | None:
        if (afresh or path not in self._records) and path.exists():
            self._records[path] = Record.read(path)
        return self._records.get(path)


def budget_file(output: Path, design: Design) -> Path:
    """It does not depend on the methods, so one can be added or edited."""
    shared = _deciding(design.base).items()
    names = ("task", "model", "warm_start", "steps", "batch_size", "group_size")
    kept = {k: x for k, x in shared if k.startswith(names)}
    return output / "runs" / f"budget-{json_digest(kept, sort_keys=True)[:8]}.json"


class Partial:
    """The checkpoint of a run that is under way, and is to measure `what`."""

    def __init__(self, run: Path, what: str):
        self._folder = run.with_suffix(f".{json_digest(what)[:8]}.unfinished")

    def save(self, state: TrainState, record: Record) -> None:
        record.write(self._folder / f"{record.updates}.json")
        with Checkpoints(self._folder / "checkpoints") as checkpoints:
            if checkpoints.latest() != record.updates:
                checkpoints.save(record.updates, state)

    def restore(self, like: TrainState) -> tuple[TrainState, Record] | None:
        if not (self._folder / "checkpoints").exists():
            return None
        with Checkpoints(self._folder / "checkpoints") as checkpoints:
            if (step := checkpoints.latest()) is None:
                return None
            state = checkpoints.restore(step, shapes_of(like))
        return state, Record.read(self._folder / f"{step}.json")


def finish(record: Record, path: Path) -> None:
    """Adds to what an earlier run measured at another mark."""
    if path.exists():
        earlier = Record.read(path)
        points = {x["updates"]: x for x in record.curve + earlier.curve}
        record.curve = [points[updates] for updates in sorted(points)]
        record.at = record.at | earlier.at
    record.write(path)
    for folder in path.parent.glob(f"{path.stem}.*.unfinished"):
        with contextlib.suppress(OSError):
            shutil.rmtree(folder)


def _deciding(experiment: Experiment) -> dict[str, Any]:
    config = experiment.config
    more = {"steps": config.steps, "eval.every": config.eval.every, "seed": None}
    return essentials(config) | more
