"""The trainer's updates as a benchmark's work."""

import itertools

import jax

from credax.training._config import Config
from credax.training._experiment import Experiment, Stream
from credax.training._update._trainer import Trainer
from experiments.benchmarks._timing import Work


def updates(config: Config, steps: int, metric: str = "train/reward") -> Work:
    """Each call trains on for so many `steps`, and gives a metric of each."""
    experiment = Experiment(config)
    experiment.check()
    task, counter = experiment.task, itertools.count(1)
    trainer = Trainer(config, task, experiment.method)
    backbone, params = experiment.load_model()
    state = trainer.init(experiment.key(Stream.METHOD), backbone, params)

    def update() -> float:
        nonlocal state
        key, problems = experiment.inputs(
            Stream.TRAIN, task, next(counter), config.batch_size
        )
        state, metrics = trainer.update(key, backbone, state, problems)
        jax.block_until_ready(state)
        return float(metrics[metric])

    return lambda: [update() for _ in range(steps)]
