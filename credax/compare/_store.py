"""A comparison's runs on disk: a file for each, which any process may claim."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from credax._core.checks import InputError
from credax._core.environment import read_json, write_whole
from credax._core.hashing import json_digest
from credax.compare._design import Arm, Design
from credax.training import Checkpoints, Experiment, TrainState, essentials, shapes_of

FORMAT_VERSION = 1
_INPUTS = "inputs.json"
_CHOICE = "runs/choice.json"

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
    """An arm's runs. It is known by all that decides them, so none goes stale.

    `weights` is a digest of the pretrained model's files.
    """

    def __init__(
        self,
        output: Path,
        design: Design,
        arm: Arm,
        experiment: Experiment,
        weights: str,
    ):
        given = {
            "config": _deciding(experiment),
            "evaluated_on": design.base.config.task_options,
            "data": experiment.task.fingerprint,
            "pace": arm.pace,
        }
        self._given = json.loads(json.dumps(given))
        self._digests = {
            "source": experiment.code,
            "rules": experiment.rules,
            "weights": weights,
        }
        self._defaults = essentials(experiment.with_default_options())
        self._stem = re.sub(r"\W+", "_", arm.name)[:60]
        digest = json_digest([arm.name, given, self._digests], sort_keys=True)[:8]
        self.path = output / "runs" / f"{self._stem}-{digest}"
        self._name = arm.name
        self._records: dict[Path, Record] = {}

    def open(self, aside: Path | None) -> str:
        """Finds or makes the folder, and says what became of any stored runs.

        With `aside`, runs that would be reused are moved there.
        """
        pattern = f"{self._stem}-{'?' * 8}/{_INPUTS}"
        files = sorted(self.path.parent.glob(pattern), key=os.path.getmtime)
        stored = {x.parent: read_json(x) for x in files}
        alike = {k: x for k, x in stored.items() if self._is_alike(x)}
        same = [k for k, x in alike.items() if self._digests.items() <= x.items()]
        # Folders that were written without these digests take them once.
        unchecked = not any("source" in x for x in alike.values())
        found = next(reversed(list(alike) if unchecked else same), None)
        if found and aside:
            aside.mkdir(parents=True, exist_ok=True)
            found.rename(aside / found.name)
        self.path = found or self.path
        if aside or not same:
            inputs = {"arm": self._name} | self._given | self._digests
            write_whole(self.path / _INPUTS, json.dumps(inputs, indent=2) + "\n")

        if found and aside:
            return f"is run afresh; its earlier runs are now in {aside / found.name}"
        if count := len(list(self.path.glob("seed*.json"))):
            doubt = ", whose code and weights cannot be checked" * unchecked
            return f"reuses {count} stored runs{doubt}; --afresh makes them again"
        if stored and not found:
            return (
                "is run afresh, since its code, options, data or weights have changed; "
                f"its earlier runs stay in {files[-1].parent}"
            )
        return ""

    def _is_alike(self, stored: dict[str, Any]) -> bool:
        """An option that the stored config lacks was added since, with its default."""
        known = self._defaults | stored["config"]
        config = {name: known.get(name) for name in self._given["config"]}
        is_own = stored.get("arm", self._name) == self._name
        return is_own and self._given.items() <= (stored | {"config": config}).items()

    def budget_set(self) -> int | None:
        """The tokens of a stored run that set the budget, if one did."""
        records = map(Record.read, sorted(self.path.glob("seed*.json")))
        spent = ((x.budget, x.at.get("updates", {}).get("tokens")) for x in records)
        return next((budget for budget, tokens in spent if budget == tokens), None)

    def file(self, point: dict[str, Any], seed: int) -> Path:
        options = f"-{json_digest(point, sort_keys=True)[:8]}" if point else ""
        return self.path / f"seed{seed}{options}.json"

    def read(self, path: Path, *, afresh: bool = False) -> Record | None:
        if (afresh or path not in self._records) and path.exists():
            self._records[path] = Record.read(path)
        return self._records.get(path)


def budget_file(output: Path, design: Design) -> Path:
    """Names the budget's file. It ignores the methods, so those may change."""
    shared = _deciding(design.base).items()
    names = ("task", "model", "warm_start", "steps", "batch_size", "group_size")
    kept = {k: x for k, x in shared if k.startswith(names)}
    return output / "runs" / f"budget-{json_digest(kept, sort_keys=True)[:8]}.json"


def is_cautious(output: Path) -> bool:
    """Whether the comparison is new, or was begun under the cautious choice."""
    # In this order, since another process writes the note before any inputs.
    return not any(output.glob(f"runs/*/{_INPUTS}")) or (output / _CHOICE).exists()


def note_cautious(output: Path) -> None:
    write_whole(output / _CHOICE, json.dumps({"rule": "cautious"}) + "\n")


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
