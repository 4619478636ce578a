"""One arm's stored runs: which it still lacks, and which learning rates they favour."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.tables._design import MEASURES, Arm, Setting
from experiments.tables._store import Store, as_stored


class Wanted(NamedTuple):
    rate: float
    seed: int
    measures: tuple[str, ...]


class Runs:
    """Each stored run is one measure's curve; see `Runner.run`."""

    def __init__(self, setting: Setting, arm: Arm, folder: Path):
        self._setting = setting
        inputs = describe(setting, arm) | {"token_budget": setting.token_budget}
        inputs["watched"] = list(setting.watched)
        self._store = Store(folder / setting.name / f"{arm.name}.json", inputs)

    def add(self, run: Wanted, curves: dict[str, Any]) -> None:
        self._store.add({_name(m, run.rate, run.seed): x for m, x in curves.items()})

    def wanted(self) -> list[Wanted]:
        """The tuning runs that are missing; after those, the runs to be reported."""
        setting = self._setting
        grid = dict.fromkeys(setting.learning_rates, MEASURES)
        if tuning := self._lacking(grid, setting.tuning_seeds):
            return tuning
        best = {measure: self._best_rate(measure) for measure in MEASURES}
        serves = {r: tuple(m for m in best if best[m] == r) for r in best.values()}
        return self._lacking(serves, setting.seeds)

    def missing(self) -> int:
        """At most so many runs: until it is tuned, an arm may need two rates."""
        wanted = self.wanted()
        tuning = bool(wanted) and wanted[0].seed in self._setting.tuning_seeds
        return len(wanted) + tuning * len(MEASURES) * len(self._setting.seeds)

    def starts(self) -> set[tuple[int, float]]:
        """The seed of each reported run so far, with its success before any update."""
        setting, results = self._setting, self._store.results
        return {
            (seed, curve[0][2])
            for measure in MEASURES
            for rate in setting.learning_rates
            for seed in setting.seeds
            if (curve := results.get(_name(measure, rate, seed)))
        }

    def first_reported(self) -> tuple[Wanted, dict[str, Any]]:
        """The first seed's run at equal updates, and its stored curve."""
        rate, seed = self._best_rate("updates"), self._setting.seeds[0]
        curve = self._store.results[_name("updates", rate, seed)]
        return Wanted(rate, seed, ("updates",)), {"updates": curve}

    def summary(self, measure: str) -> dict[str, Any]:
        rate = self._best_rate(measure)
        curves = self._curves(measure, rate, self._setting.seeds)
        watched = enumerate(self._setting.watched, 3)
        known = ~np.isnan(curves).any((0, 1))
        return {
            "tuning": self._tuning(measure),
            "rate": rate,
            "success": curves[:, -1, 2].tolist(),
            "success_at_start": curves[:, 0, 2].tolist(),
            "mean_curve": curves.mean(0)[:, known].round(4).tolist(),
        } | {
            name: curves[:, -1, column].tolist()
            for column, name in watched
            if known[column]
        }

    def _lacking(
        self, rates: dict[float, tuple[str, ...]], seeds: tuple[int, ...]
    ) -> list[Wanted]:
        return [
            Wanted(rate, seed, measures)
            for rate, measures in rates.items()
            for seed in seeds
            if any(_name(m, rate, seed) not in self._store.results for m in measures)
        ]

    def _curves(self, measure: str, rate: float, seeds: tuple[int, ...]) -> np.ndarray:
        curves = [self._store.results[_name(measure, rate, seed)] for seed in seeds]
        return np.array(curves, float)

    def _tuning(self, measure: str) -> list[float]:
        seeds = self._setting.tuning_seeds
        return [
            round(float(self._curves(measure, rate, seeds)[:, -1, 2].mean()), 4)
            for rate in self._setting.learning_rates
        ]

    def _best_rate(self, measure: str) -> float:
        return self._setting.learning_rates[int(np.argmax(self._tuning(measure)))]


def describe(setting: Setting, arm: Arm) -> dict[str, Any]:
    """All that decides an arm's results, but for the code."""
    config = setting.config_of(arm)
    # As text too, so that an option that is dropped counts as a change.
    given = json.dumps([config.task_options, config.method_options], sort_keys=True)
    method = dataclasses.asdict(arm.build())  # type: ignore[call-overload]
    return {
        "config": as_stored(config),
        "given": given,
        "method": method,
        "pace": arm.pace,
    }


def _name(measure: str, rate: float, seed: int) -> str:
    return f"equal {measure}, rate {rate:g}, seed {seed}"
