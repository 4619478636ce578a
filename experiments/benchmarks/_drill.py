"""Updates to time, and a task on the host whose episodes all have one length."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from credax.tasks import Gold, Spec, Step, Task
from credax.training import Config, ModelConfig, WarmStartConfig
from credax.training._experiment import Experiment, Stream
from credax.trajectory import Tokens
from experiments.benchmarks._timing import Work


@dataclasses.dataclass(frozen=True, kw_only=True)
class Drill(Task):
    """Shows random tokens, and pays by the ids that were written, so no group ties.

    Attributes:
        vocab_size: The ids that it shows.
        prompt: Tokens before the first turn, which a group shares.
        turns: Of every episode.
        written: Tokens of each action.
        shown: Tokens after each action but the last, which no two episodes share.
        spare: Further room in a context, which is never used.
    """

    jittable: ClassVar[bool] = False

    vocab_size: int
    prompt: int
    turns: int = 1
    written: int
    shown: int = 1
    spare: int = 0

    @property
    def spec(self) -> Spec:
        turns = self.turns * self.written + (self.turns - 1) * self.shown
        return Spec(
            vocab_size=self.vocab_size,
            max_turns=self.turns,
            max_action_tokens=self.written,
            max_length=self.prompt + turns + self.spare,
        )

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        return Step(state=jnp.int32(1), observation=self._random(key, self.prompt))

    def step(self, key: jax.Array, state: Any, action: Tokens) -> Step:
        done, seen = state == self.turns, self._random(key, self.shown)
        return Step(
            state=state + 1,
            observation=seen._replace(length=jnp.where(done, 0, seen.length)),
            reward=done * pay(action.ids),
            done=done,
            info={"eligible": ~done, "answered": done},
        )

    def gold(self, state: Any) -> Gold:
        return Gold(*(Tokens(jnp.arange(n), jnp.int32(n)) for n in (4, 8, 2)))

    def _random(self, key: jax.Array, count: int) -> Tokens:
        ids = jax.random.randint(key, (count,), 0, self.vocab_size)
        return Tokens(ids, jnp.int32(count))


def pay(ids: Any) -> Any:
    """For the last axis of a JAX, NumPy or PyTorch array."""
    return (ids % 101 / 100).mean(-1)


def drill_config(task: Drill, model: ModelConfig, **changes: Any) -> Config:
    return Config(
        task=f"{__name__}:Drill",
        task_options=dataclasses.asdict(task),
        model=model,
        warm_start=WarmStartConfig(steps=0),
        **changes,
    )


class Updates:
    """Trains step by step; with `problems`, on only so many of each batch."""

    def __init__(self, experiment: Experiment, problems: int = 0):
        self._experiment, self._done = experiment, 0
        self._problems = problems or experiment.config.batch_size
        self._trainer = experiment.trainer()
        self._backbone, params = experiment.load_model()
        key = experiment.key(Stream.METHOD)
        self._state = self._trainer.init(key, self._backbone, params)

    def step(self) -> dict[str, float]:
        experiment, self._done = self._experiment, self._done + 1
        key, problems = experiment.inputs(
            Stream.TRAIN, experiment.task, self._done, self._problems
        )
        self._state, metrics = self._trainer.update(
            key, self._backbone, self._state, problems
        )
        jax.block_until_ready(self._state)
        return {name: float(value) for name, value in metrics.items()}


def updates(config: Config, steps: int, metric: str = "train/reward") -> Work:
    """Each call trains on for so many `steps`, and gives a metric of each."""
    experiment = Experiment(config)
    experiment.check()
    training = Updates(experiment)
    return lambda: [training.step()[metric] for _ in range(steps)]
