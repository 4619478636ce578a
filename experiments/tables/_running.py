"""Runs whatever a table still lacks, and gathers its raw numbers."""

import concurrent.futures
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from credax.audit import DEFAULT_CONFIG, audit
from credax.training import Config
from credax.training._progress import Progress
from experiments.tables._design import Arm, Table
from experiments.tables._statistics import estimate
from experiments.tables._store import Store
from experiments.tables._training import Runner, Start

MEASURES = ("updates", "tokens")
_WORKERS = 2
_COMPILE_SECONDS, _WARM_START_SECONDS, _AUDIT_SECONDS = 25, 60, 15


class Job:
    """One table's work. Every result is stored as it comes, and is never run twice."""

    def __init__(
        self,
        table: Table,
        folder: Path,
        progress: Progress,
        audit_config: Config = DEFAULT_CONFIG,
        **audit_options: Any,
    ):
        self.table, self._setting, self._progress = table, table.setting, progress
        self._audit = functools.partial(audit, config=audit_config, **audit_options)
        setting, runs = table.setting, folder / "runs"
        self._stores = {
            arm.name: Store(
                runs / setting.name / f"{arm.name}.json",
                [_changes(setting.config_of(arm)), setting.token_budget],
            )
            for arm in table.arms
        }
        methods = {arm.name: [arm.method, dict(arm.options)] for arm in table.arms}
        self._extras = Store(
            runs / f"{table.name}.json",
            [_changes(setting.config), _changes(audit_config), audit_options, methods],
        )
        self._stopping = False

    def estimate_seconds(self) -> float:
        """Roughly, on 2 cores."""
        work = [
            missing * arm.cost * self._setting.run_seconds + _COMPILE_SECONDS
            for arm in self.table.arms
            if (missing := self._missing(arm))
        ]
        audited = self.table.audited and "audit" not in self._extras.results
        seconds = sum(work) / _WORKERS + _WARM_START_SECONDS * bool(work)
        return seconds + _AUDIT_SECONDS * len(self.table.arms) * audited

    def run(self) -> dict[str, Any]:
        table, setting = self.table, self._setting
        # The costliest first, so that the workers end together.
        pending = sorted(filter(self._missing, table.arms), key=lambda arm: -arm.cost)
        if pending:
            self._train(pending, self._start)
        if table.audited and "audit" not in self._extras.results:
            report = self._audit({arm.name: arm.build() for arm in table.arms})
            self._extras.add("audit", report.to_dict())
        if table.check and "check" not in self._extras.results:
            samples = table.check.measure(
                self._start.policy, self._start.experiment.task
            )
            self._extras.add(
                "check", {k: [*estimate(x)[:2], len(x)] for k, x in samples.items()}
            )
        return {
            "config": dataclasses.asdict(setting.config),
            "token_budget": setting.token_budget,
            "learning_rates": setting.learning_rates,
            "tuning_seeds": setting.tuning_seeds,
            "seeds": setting.seeds,
            "machine": self._machine(),
            "arms": {arm.name: self._summary(arm) for arm in table.arms},
        } | {k: x for k, x in self._extras.results.items() if k != "machine"}

    @functools.cached_property
    def _start(self) -> Start:
        return Start(self._setting, self._progress)

    def _machine(self) -> dict[str, Any]:
        if "machine" not in self._extras.results:
            facts = {"jax": jax.__version__, "device": jax.default_backend()}
            self._extras.add("machine", facts | {"cores": os.cpu_count()})
        return self._extras.results["machine"]

    def _train(self, arms: list[Arm], start: Start) -> None:
        def train(arm: Arm) -> None:
            runner, store = Runner(start, arm), self._stores[arm.name]
            while not self._stopping and (wanted := self._next_runs(arm)):
                rate, seed = wanted[0]
                curve = seed in self._setting.seeds
                store.add(_name(rate, seed), runner.run(rate, seed, curve=curve))
                self._progress.note(arm.label)

        # Threads are enough: compiled code runs without Python's lock.
        with concurrent.futures.ThreadPoolExecutor(_WORKERS) as pool:
            total, jobs = (
                sum(map(self._missing, arms)),
                [pool.submit(train, arm) for arm in arms],
            )
            try:
                for done in self._progress.track(self.table.name, 0, total):
                    while total - sum(map(self._missing, arms)) < done:
                        for job in concurrent.futures.wait(jobs, timeout=0.2).done:
                            job.result()
            finally:
                self._stopping = True

    def _next_runs(self, arm: Arm) -> list[tuple[float, int]]:
        """The tuning runs that are missing; after those, the runs to be reported."""
        setting, results = self._setting, self._stores[arm.name].results

        def lacking(rates: Any, seeds: tuple[int, ...]) -> list[tuple[float, int]]:
            return [(r, s) for r in rates for s in seeds if _name(r, s) not in results]

        return lacking(setting.learning_rates, setting.tuning_seeds) or lacking(
            sorted({self._best_rate(arm, measure) for measure in MEASURES}),
            setting.seeds,
        )

    def _missing(self, arm: Arm) -> int:
        """At most so many runs: until it is tuned, an arm may need two rates."""
        wanted = self._next_runs(arm)
        tuning = bool(wanted) and wanted[0][1] in self._setting.tuning_seeds
        return len(wanted) + tuning * len(MEASURES) * len(self._setting.seeds)

    def _tuning(self, arm: Arm, measure: str) -> list[float]:
        setting, results = self._setting, self._stores[arm.name].results
        return [
            round(
                float(
                    np.mean(
                        [results[_name(rate, s)][measure] for s in setting.tuning_seeds]
                    )
                ),
                4,
            )
            for rate in setting.learning_rates
        ]

    def _best_rate(self, arm: Arm, measure: str) -> float:
        return self._setting.learning_rates[int(np.argmax(self._tuning(arm, measure)))]

    def _summary(self, arm: Arm) -> dict[str, Any]:
        summary = {}
        for measure in MEASURES:
            rate, results = (
                self._best_rate(arm, measure),
                self._stores[arm.name].results,
            )
            runs = [results[_name(rate, seed)] for seed in self._setting.seeds]
            summary[measure] = {
                "tuning": self._tuning(arm, measure),
                "rate": rate,
                "success": [run[measure] for run in runs],
                "mean_curve": np.mean([run["curve"] for run in runs], 0)
                .round(4)
                .tolist(),
            }
        return summary


def _name(rate: float, seed: int) -> str:
    return f"rate {rate:g}, seed {seed}"


def _changes(config: Any, default: Any = None) -> Any:
    """What differs from the defaults, so that a new option leaves stored runs valid."""
    if not dataclasses.is_dataclass(config):
        return config
    default = Config() if default is None else default
    fields = ((k, x, getattr(default, k)) for k, x in vars(config).items())
    return {name: _changes(x, usual) for name, x, usual in fields if x != usual}
