"""Trains one arm many times over, with the one trainer compiled once."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from credax.models._parameters import Params
from credax.rollout import Policy
from credax.rollout._policy import policy_of
from credax.training._evaluation import make_evaluator
from credax.training._experiment import Experiment, Stream
from credax.training._pool import PoolSelection
from credax.training._progress import Progress
from credax.training._update._state import TrainState
from credax.training._update._trainer import Trainer, tokens_spent
from credax.training._warm_start import cache_folder, warm_start
from experiments.tables._design import MEASURES, Arm, Setting

_TOKEN_MARKS = 4
_DIGITS = 4

Point = list[float | None]  # None for a metric that the arm does not have.


class Start:
    """What all the arms of a setting share: the warm start, and the evaluator."""

    def __init__(self, setting: Setting, progress: Progress, imitation: str = ""):
        warm = dataclasses.replace(setting.config.warm_start, weights=imitation)
        config = dataclasses.replace(setting.config, warm_start=warm)
        self.setting, self.experiment = setting, Experiment(config)
        self.experiment.check()
        self.backbone, params = self.experiment.load_model()
        if warm.steps:
            cache = cache_folder(None, warm)
            params = warm_start(self.experiment, self.backbone, params, cache, progress)
        self.params = params
        self._evaluators = {"eval": make_evaluator(self.experiment)}
        for name, options in setting.also_evaluated.items():
            other = dataclasses.replace(
                config, task_options=config.task_options | options
            )
            self._evaluators[f"eval/{name}"] = make_evaluator(Experiment(other))
        self.evaluate_start = functools.cache(functools.partial(self.evaluate, params))

    @property
    def policy(self) -> Policy:
        return policy_of(self.backbone, self.params, self.setting.config.temperature)

    def success(self, seed: int) -> float:
        """As the first point of a curve holds it."""
        return round(self.evaluate_start(seed)["eval/success"], _DIGITS)

    def evaluate(self, params: Params, seed: int) -> dict[str, float]:
        """On held-out episodes, which are the same for every arm at one seed."""
        policy, seeded = (
            policy_of(self.backbone, params),
            self.experiment.reseeded(seed),
        )
        return {
            f"{section}/{name}": float(values.mean())
            for section, evaluate in self._evaluators.items()
            for name, values in evaluate(policy, seeded).items()
        }


class _Moment(NamedTuple):
    updates: int
    tokens: int
    params: Params
    history: list[dict[str, Any]]  # The metrics of each update so far.


class Runner:
    def __init__(self, start: Start, arm: Arm):
        self._start, self._experiment = start, Experiment(start.setting.config_of(arm))
        self._pace = arm.pace
        self._experiment.check()
        experiment = self._experiment
        self._trainer = Trainer(experiment.config, experiment.task, experiment.method)
        self._filter = PoolSelection(self._trainer, start.backbone)
        self._begin = functools.cache(self._first_state)

    def run(
        self, rate: float, seed: int, measures: tuple[str, ...], *, whole_curve: bool
    ) -> dict[str, list[Point]]:
        """For each measure, a curve of points, or only its end.

        A point holds the updates, the tokens, the success and the watched metrics at
        the last update within its mark of updates or tokens.
        """
        setting = self._start.setting
        steps, every = setting.config.steps, setting.config.eval.every
        every_mark = {
            "updates": [*range(0, steps, every), steps],
            "tokens": [
                setting.token_budget * i // _TOKEN_MARKS
                for i in range(_TOKEN_MARKS + 1)
            ],
        }
        marks = {m: every_mark[m][0 if whole_curve else -1 :] for m in measures}
        curves: dict[str, list[Point]] = {measure: [] for measure in measures}
        for now, following in itertools.pairwise(self._train(rate, seed)):
            point: Point = []
            for measure, left in marks.items():
                while left and following[MEASURES.index(measure)] > left[0]:
                    point = point or self._point(now, seed)
                    curves[measure].append(point)
                    del left[0]
            if not any(marks.values()):
                break
        return curves

    def _point(self, now: _Moment, seed: int) -> Point:
        start = self._start
        held_out = (
            start.evaluate(now.params, seed)
            if now.updates
            else start.evaluate_start(seed)
        )
        figures = [
            held_out[name]
            if name.startswith("eval/")
            else float(np.mean([row[name] for row in now.history] or 0))
            for name in ("eval/success", *start.setting.watched)
        ]
        rounded = (None if np.isnan(x) else round(x, _DIGITS) for x in figures)
        return [now.updates, now.tokens, *rounded]

    def _first_state(self, seed: int) -> tuple[TrainState, int]:
        """With the tokens that a filter on the pool cost."""
        start, experiment = self._start, self._experiment.reseeded(seed)
        state = self._trainer.init(
            experiment.key(Stream.METHOD), start.backbone, start.params
        )
        if state.pool is None:
            return state, 0
        key, quiet = experiment.key(Stream.SELECT), Progress(quiet=True)
        state, counts = self._filter.apply(key, state, quiet)
        return state, counts["tokens/filter"]

    def _train(self, rate: float, seed: int) -> Iterator[_Moment]:
        """Without end."""
        start, experiment = self._start, self._experiment.reseeded(seed)
        config, (state, spent) = experiment.config, self._begin(seed)
        assert config.optimizer.learning_rate
        pace = self._pace * rate / config.optimizer.learning_rate
        history: list[dict[str, Any]] = []
        for done in itertools.count():
            yield _Moment(done, spent, state.learner.params, list(history))
            key, problems = experiment.inputs(
                Stream.TRAIN, experiment.task, done + 1, config.batch_size
            )
            state, metrics = self._trainer.update(
                key, start.backbone, state, problems, pace
            )
            if not (tokens := int(tokens_spent(metrics))):
                raise ValueError(f"{config.method} counts no tokens; see Probes.spend")
            spent += tokens
            history.append({n: metrics.get(n, np.nan) for n in start.setting.watched})
