"""Makes whatever runs a comparison still lacks, and writes its tables."""

import contextlib
import datetime
import functools
import json
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax

from credax._core.checks import InputError, check_range
from credax._core.compilation import keep_compiled_programs
from credax._core.environment import local_path, read_json, write_whole
from credax.compare._comparison import Comparison, check_replaceable
from credax.compare._design import MEASURES, Arm, Design
from credax.compare._runner import Runner
from credax.compare._store import (
    Folder,
    Record,
    Wanted,
    budget_file,
    finish,
    is_cautious,
    lock_of,
    note_cautious,
)
from credax.compare._tuning import Tuning
from credax.models import files_digest
from credax.training import Config, Guard, Progress, cache_folder, on_mesh

_FIRST_TUNING_SEED = 1_000_000
_PAUSE = 30  # Seconds between two lines of progress.
_POLL = 0.5  # Seconds between two looks at the runs of other processes.


def compare(
    methods: Sequence[str | Arm],
    config: Config,
    output: str | os.PathLike[str],
    *,
    seeds: int | Sequence[int] = 5,
    grid: Mapping[str, Sequence[Any]] | None = None,
    tuning_seeds: int | Sequence[int] = 2,
    token_budget: int | None = None,
    target: float | None = None,
    metric: str = "success",
    watched: Sequence[str] = (),
    afresh: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Comparison:
    """Trains each method on each seed, and writes tables and curves to `output`.

    At one seed, all methods share the warm start, the problems and the random keys.
    A second call carries on, and several processes divide the runs among them. A method
    whose code, options, data or weights have changed is run afresh.

    Args:
        methods: Names, `module:Class`, or an `Arm` each. The first is the baseline.
        config: What they share. Its `steps` are the equal updates.
        output: A folder on a file system with locks.
        seeds: The seeds, or how many from `config.seed` on.
        grid: Values to choose from for each method, by an option's dotted name. A
            list of learning rates is widened, up to three times, while its best is an
            end. The choice favours options that work on every tuning seed, and a rate
            that is not the last before training breaks.
        tuning_seeds: The seeds that choose from the grid, or how many.
        token_budget: The equal tokens; by default what the first run spends.
        target: The value of the metric that the tokens are counted to; by default four
            fifths of the way from the start to the baseline's median.
        metric: The held-out metric that is compared, without `eval/`.
        watched: More keys of `metrics.jsonl` to report: an `eval/` one at the end, and
            another as its mean over the run.
        afresh: Whether to make stored runs again. They move to `earlier/` in `output`.
        cache_dir: As for `train`.
        quiet: Whether to hide progress.

    Raises:
        ValueError: Before any long work, if a method, an option or the folder is wrong.
    """
    if isinstance(methods, str):
        raise InputError(f"methods must be a list, such as [{methods!r}]")
    if token_budget is not None:
        check_range("token_budget", token_budget, 1)
    if jax.process_count() > 1:
        raise InputError("each process of a comparison runs alone, on its own devices")
    folder = local_path(output)
    design = Design(
        config=config,
        arms=tuple(Arm(x) if isinstance(x, str) else x for x in methods),
        seeds=_seeds(seeds, config.seed),
        tuning_seeds=_seeds(tuning_seeds, _FIRST_TUNING_SEED + config.seed),
        grid=grid or {},
        metric=metric,
        watched=tuple(watched),
        cautious=afresh or is_cautious(folder),
    )
    check_replaceable(folder)
    design = design.on_one_mesh()
    cache = cache_folder(cache_dir, config.warm_start)
    keep_compiled_programs(cache)
    with on_mesh(design.config.mesh), contextlib.ExitStack() as held:
        progress = Progress(quiet)
        guard = held.enter_context(Guard(config.checkpoint_minutes))
        runner = Runner(design, cache, progress, guard)
        held.callback(_close, runner)
        job = _Job(design, folder, runner, progress, afresh)
        budget = job.finish(token_budget)
    results = {x.arm.name: {m: x.result(m) for m in MEASURES} for x in job.tunings}
    comparison = Comparison(design, budget, results, target)
    comparison.save(folder)
    return comparison


class _Job:
    def __init__(
        self,
        design: Design,
        output: Path,
        runner: Runner,
        progress: Progress,
        afresh: bool,
    ):
        self._design, self._output = design, output
        self._runner, self._progress = runner, progress
        self._seconds: list[float] = []  # Of each run that this process has made.
        self._spoke, self._ticks = -float("inf"), 0
        self._weights = functools.cache(lambda name: name and files_digest(name))
        self.tunings = [self._tuning(arm) for arm in design.arms]
        if design.cautious:
            note_cautious(output)
        now = datetime.datetime.now().strftime("%Y%m%d-%H%M%S-%f")
        aside = output / "earlier" / now if afresh else None
        if aside and (budget := budget_file(output, design)).exists():
            aside.mkdir(parents=True)
            budget.rename(aside / budget.name)
        for tuning in self.tunings:
            if news := tuning.folder.open(aside):
                progress.say(f"{tuning.arm.title} {news}")

    def finish(self, budget: int | None) -> int:
        """Returns the budget, once this or another process has made every run."""
        budget = budget or self._first_runs_tokens()
        for tuning in self.tunings:
            tuning.budget = budget
        while wanted := self._wanted():
            if not any(self._try(run, budget) for run in wanted):
                self._say(f"waiting for {len(wanted)} runs of other processes")
                time.sleep(_POLL)
        return budget

    def _tuning(self, arm: Arm) -> Tuning:
        design = self._design
        for name, values in design.grid_of(arm).items():
            for value in values:  # So that a wrong one is found now.
                design.config_of(arm, {name: value})
                self._runner.experiment(arm, {name: value})
        experiment = self._runner.experiment(arm, {})
        weights = self._weights(experiment.config.model.pretrained)
        folder = Folder(self._output, design, arm, experiment, weights)
        return Tuning(design, arm, folder)

    def _first_runs_tokens(self) -> int:
        if not (path := budget_file(self._output, self._design)).exists():
            # The file's name changes when credax gains an option.
            if earlier := self.tunings[0].folder.budget_set():
                return earlier
            self._progress.say(
                "the first run sets the token budget, so other processes wait for it, "
                "unless you give token_budget"
            )
        with lock_of(path):
            if not path.exists():
                first = self.tunings[0].wanted()[0]._replace(measures=MEASURES)
                with first.lock():
                    tokens = self._run(first, None).budget
                write_whole(path, json.dumps({"tokens": tokens}) + "\n")
        return int(read_json(path)["tokens"])

    def _wanted(self) -> list[Wanted]:
        """Lists the runs by seed, so that each warm start is loaded once."""
        runs = [run for tuning in self.tunings for run in tuning.wanted()]
        return sorted(runs, key=lambda run: (run.seed in self._design.seeds, run.seed))

    def _try(self, run: Wanted, budget: int) -> bool:
        """Whether no other process holds it."""
        lock = run.lock()
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        try:
            if run in self._wanted():
                self._run(run, budget)
        finally:
            lock.release()
        return True

    def _run(self, run: Wanted, budget: int | None) -> Record:
        began = time.perf_counter()
        record = self._runner.run(run, budget, functools.partial(self._tick, run))
        finish(record, run.path)
        self._seconds.append(time.perf_counter() - began)
        return record

    def _tick(self, run: Wanted, seconds_per_update: float) -> None:
        self._ticks += 1
        if self._ticks < min(3, self._design.config.steps) or self._is_early():
            return
        left = sum(tuning.missing() for tuning in self.tunings)
        each = seconds_per_update * self._design.config.steps
        minutes = left * statistics.fmean(self._seconds or [each]) / 60
        self._say(
            f"training {run.arm.title}, seed {run.seed}; {left} runs are left, about "
            f"{max(minutes, 1):,.0f} min for one process"
        )

    def _is_early(self) -> bool:
        return time.monotonic() - self._spoke < _PAUSE

    def _say(self, line: str) -> None:
        if not self._is_early():
            self._progress.say(line)
            self._spoke = time.monotonic()


def _seeds(given: int | Sequence[int], first: int) -> tuple[int, ...]:
    if isinstance(given, int):
        check_range("the number of seeds", given, 1, 10_000)
        return tuple(range(first, first + given))
    return tuple(given)


def _close(runner: Runner) -> None:
    with contextlib.ExitStack() as each:
        for experiment in runner.experiments:
            each.enter_context(experiment.playing())
