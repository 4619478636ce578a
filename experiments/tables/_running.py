"""Runs whatever a table still lacks, and gathers its raw numbers."""

import concurrent.futures
import dataclasses
import functools
import os
import threading
from pathlib import Path
from typing import Any

import jax

from credax.audit import audit
from credax.training._progress import Progress
from experiments.tables._design import MEASURES, Arm, Audit, Table
from experiments.tables._statistics import estimate
from experiments.tables._store import Store, as_stored
from experiments.tables._training import Runner, Start
from experiments.tables._tuning import Runs, describe

_WORKERS = 2
_COMPILE_SECONDS, _WARM_START_SECONDS, _AUDIT_SECONDS = 20, 60, 8


class Job:
    """One table's work. Every result is stored as it comes, and is never run twice."""

    def __init__(
        self, table: Table, folder: Path, progress: Progress, **audit_options: Any
    ):
        self._table, self._setting, self._progress = table, table.setting, progress
        self._audit_config = (table.audit or Audit()).config
        self._audit_options = audit_options
        self._start = functools.cache(functools.partial(Start, table.setting, progress))
        self._folder = folder = folder / "runs"
        self._runs = {arm.name: Runs(table.setting, arm, folder) for arm in table.arms}
        inputs = {
            arm.name: describe(table.setting, arm)["method"]
            for arm in table.arms + table.audited_arms
        }
        inputs["config"] = as_stored(table.setting.config)
        inputs["audit"] = as_stored(self._audit_config) | audit_options
        self._extras = Store(folder / f"{table.name}.json", inputs)

    def estimate_seconds(self) -> float:
        """Roughly, on 2 cores."""
        work = [
            missing * arm.cost * self._setting.run_seconds + _COMPILE_SECONDS
            for arm in self._table.arms
            if (missing := self._missing(arm))
        ]
        seconds = sum(work) / _WORKERS + _WARM_START_SECONDS * bool(work)
        return (
            seconds
            + _AUDIT_SECONDS * len(self._table.audited_arms) * self._needs_audit()
        )

    def run(self) -> dict[str, Any]:
        table, setting, extras = self._table, self._setting, self._extras
        for imitation in {arm.imitation for arm in table.arms}:
            self._check_one_start(imitation)
        if pending := list(filter(self._missing, table.arms)):
            self._train(pending)
        if self._needs_audit():
            methods = {arm.name: arm.build() for arm in table.audited_arms}
            report = audit(methods, self._audit_config, **self._audit_options)
            extras.add({"audit": report.to_dict()})
        if table.check and "check" not in extras.results:
            start = self._start("")
            samples = table.check.measure(start.policy, start.experiment.task)
            extras.add(
                {"check": {k: [*estimate(x)[:2], len(x)] for k, x in samples.items()}}
            )
        if "machine" not in extras.results:
            machine = {"jax": jax.__version__, "device": jax.default_backend()}
            extras.add({"machine": machine | {"cores": os.cpu_count()}})
        arms = {
            name: {measure: runs.summary(measure) for measure in MEASURES}
            for name, runs in self._runs.items()
        }
        return dataclasses.asdict(setting) | {"arms": arms} | extras.results

    def _missing(self, arm: Arm) -> int:
        return self._runs[arm.name].missing()

    def _needs_audit(self) -> bool:
        audited = self._extras.results.get("audit", {}).get("methods", {})
        return any(arm.name not in audited for arm in self._table.audited_arms)

    def _check_one_start(self, imitation: str) -> None:
        """Runs from unlike warm starts would show their luck as a method's effect."""
        arms = [arm for arm in self._table.arms if arm.imitation == imitation]
        starts = {start for arm in arms for start in self._runs[arm.name].starts()}
        seeds = {seed for seed, _ in starts}
        if any(map(self._missing, arms)):
            starts |= {(seed, self._start(imitation).success(seed)) for seed in seeds}
        if len(starts) > len(seeds):
            raise ValueError(
                f"{self._folder / self._setting.name} holds runs from another warm "
                "start, as another CPU or version of the code gives; delete it, or "
                "choose another --output"
            )

    def _train(self, arms: list[Arm]) -> None:
        starts = {arm.name: self._start(arm.imitation) for arm in arms}
        stopping, total = threading.Event(), sum(map(self._missing, arms))

        def train(arm: Arm) -> None:
            runner, runs = Runner(starts[arm.name], arm), self._runs[arm.name]
            while not stopping.is_set() and (wanted := runs.wanted()):
                reported = wanted[0].seed in self._setting.seeds
                runs.add(wanted[0], runner.run(*wanted[0], whole_curve=reported))
                self._progress.note(arm.label)

        # Threads are enough, since compiled code runs without Python's lock. The
        # costliest arms go first, so that the workers end together.
        with concurrent.futures.ThreadPoolExecutor(_WORKERS) as pool:
            jobs = [pool.submit(train, a) for a in sorted(arms, key=lambda a: -a.cost)]
            try:
                for done in self._progress.track(self._table.name, 0, total):
                    while total - sum(map(self._missing, arms)) < done:
                        for job in concurrent.futures.wait(jobs, timeout=0.5).done:
                            job.result()
            finally:
                stopping.set()
