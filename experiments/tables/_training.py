"""Trains one arm many times over, with the one trainer compiled once."""

import itertools
from collections.abc import Iterator
from typing import Any

from credax.models._parameters import Params
from credax.rollout import Policy
from credax.training._evaluation import make_evaluator
from credax.training._experiment import Experiment, Stream
from credax.training._progress import Progress
from credax.training._trainer import Trainer, tokens_spent
from credax.training._warm_start import cache_folder, warm_start
from experiments.tables._design import MEASURES, Arm, Setting

_TOKEN_MARKS = 4


class Start:
    """What all the arms of a setting share: the warm start, and the evaluator."""

    def __init__(self, setting: Setting, progress: Progress):
        self.setting, self.experiment = setting, Experiment(setting.config)
        self.experiment.check()
        self.backbone, params = self.experiment.load_model()
        if setting.config.warm_start.steps:
            cache = cache_folder(None, setting.config.warm_start)
            params = warm_start(self.experiment, self.backbone, params, cache, progress)
        self.params = params
        self._evaluate = make_evaluator(self.experiment)

    @property
    def policy(self) -> Policy:
        return Policy(self.backbone.model(self.params), self.setting.config.temperature)

    def success(self, params: Params, seed: int) -> float:
        """On held-out episodes, which are the same for every arm at one seed."""
        results = self._evaluate(
            self.backbone.model(params), self.experiment.reseeded(seed)
        )
        return round(float(results["success"].mean()), 4)


class Runner:
    def __init__(self, start: Start, arm: Arm):
        self._start, self._experiment = start, Experiment(start.setting.config_of(arm))
        self._experiment.check()
        experiment = self._experiment
        self._trainer = Trainer(experiment.config, experiment.task, experiment.method)

    def run(
        self, rate: float, seed: int, measures: tuple[str, ...], *, whole_curve: bool
    ) -> dict[str, list[list[float]]]:
        """For each measure, a curve of updates, tokens and success, or only its end.

        A point is that of the last update within its mark of updates or tokens.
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
        curves: dict[str, list[list[float]]] = {measure: [] for measure in measures}
        for (*used, params), following in itertools.pairwise(self._train(rate, seed)):
            for measure, left in marks.items():
                while left and following[MEASURES.index(measure)] > left[0]:
                    curves[measure].append([*used, self._start.success(params, seed)])
                    del left[0]
            if not any(marks.values()):
                break
        return curves

    def _train(self, rate: float, seed: int) -> Iterator[tuple[Any, ...]]:
        """The updates made, the tokens spent and the parameters, without end."""
        start, experiment = self._start, self._experiment.reseeded(seed)
        config, trainer, spent = experiment.config, self._trainer, 0
        state = trainer.init(
            experiment.key(Stream.METHOD), start.backbone, start.params
        )
        pace = rate / config.optimizer.learning_rate
        for done in itertools.count():
            yield done, spent, state.learner.params
            key, problems = experiment.inputs(
                Stream.TRAIN, experiment.task, done + 1, config.batch_size
            )
            state, metrics = trainer.update(key, start.backbone, state, problems, pace)
            if not (tokens := int(tokens_spent(metrics))):
                raise ValueError(f"{config.method} counts no tokens; see Probes.spend")
            spent += tokens
