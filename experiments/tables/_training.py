"""Trains one arm many times over, with the one trainer compiled once."""

import itertools
from typing import Any

from credax.models._parameters import Params
from credax.rollout import Policy
from credax.training._evaluation import make_evaluator
from credax.training._experiment import Experiment, Stream
from credax.training._progress import Progress
from credax.training._trainer import Trainer, tokens_spent
from credax.training._warm_start import cache_folder, warm_start
from experiments.tables._design import Arm, Setting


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

    def run(self, rate: float, seed: int, *, curve: bool) -> dict[str, Any]:
        """Trains until it has both made the setting's updates and spent its tokens.

        Returns:
            The success at equal `updates` and at equal `tokens`, which is that after
            the last update within the budget; and a `curve` of updates, tokens and
            success.
        """
        start, experiment = self._start, self._experiment.reseeded(seed)
        config, budget = experiment.config, start.setting.token_budget
        state = self._trainer.init(
            experiment.key(Stream.METHOD), start.backbone, start.params
        )
        pace, spent = rate / config.optimizer.learning_rate, 0
        points = [[0, 0, start.success(start.params, seed)]] if curve else []
        result: dict[str, Any] = {}
        for step in itertools.count(1):
            key, problems = experiment.inputs(
                Stream.TRAIN, experiment.task, step, config.batch_size
            )
            before = state.learner.params
            state, metrics = self._trainer.update(
                key, start.backbone, state, problems, pace
            )
            if not (tokens := int(tokens_spent(metrics))):
                raise ValueError(f"{config.method} counts no tokens; see Probes.spend")
            spent += tokens
            if spent > budget and "tokens" not in result:
                result["tokens"] = start.success(before, seed)
            due = curve and step < config.steps and step % config.eval.every == 0
            if due or step == config.steps:
                points.append([step, spent, start.success(state.learner.params, seed)])
            if step >= config.steps and spent > budget:
                break
        return result | {"updates": points[-1][2], "curve": points}
