"""The one loop, which `train`, `compare` and the warm start fill in."""

import abc
from collections.abc import Iterable
from typing import Any

import jax

from credax._core.compilation import Stopwatch
from credax.judges import describe_failures
from credax.models import Backbone
from credax.training._evaluation import starts_of
from credax.training._experiment import Experiment, Stream
from credax.training._interruption import Guard
from credax.training._progress import Progress
from credax.training._update._experience import Experience
from credax.training._update._objectives import Metrics
from credax.training._update._state import TrainState
from credax.training._update._trainer import Trainer


class Loop(abc.ABC):
    """An update may use up the state before it, so this holds the only one.

    The state, its step and their record change together, and can be saved at any error.
    """

    state: Any

    def __init__(self, guard: Guard, progress: Progress):
        self.guard, self.progress, self.step = guard, progress, 0

    def run(self) -> None:
        with self.guard.saving_at_the_end(self.save_early):
            self.finish_step()
            for step in self.steps():
                if made := self.update(step):
                    self.guard.hold()
                    self.state, self.step = made[0], step
                    self.record(made[1])
                    self.guard.release()
                    self.report(made[1])
                    self.finish_step()

    def finish_step(self) -> None:
        is_due = self.guard.is_due()
        if self.measure() or is_due:
            self.guard.save(self.save)
            self.guard.release()

    @abc.abstractmethod
    def steps(self) -> Iterable[int]:
        """Yields the steps that are left."""

    @abc.abstractmethod
    def update(self, step: int) -> tuple[Any, Metrics] | None:
        """The next state, with its metrics on the host; None passes the step over."""

    @abc.abstractmethod
    def record(self, metrics: Metrics) -> None:
        """No signal interrupts this, and after an error here nothing is saved."""

    @abc.abstractmethod
    def report(self, metrics: Metrics) -> None:
        """Tells the user of a step that is recorded."""

    @abc.abstractmethod
    def measure(self) -> bool:
        """Evaluates, if that is due, and says whether the step is one to save."""

    @abc.abstractmethod
    def save(self) -> None: ...

    def save_early(self) -> None:
        """Saves after an error or a signal."""
        self.save()


class Updates(Loop):
    """A loop of the trainer's updates.

    Attributes:
        starts: Digests of the first observations that training has seen.
        watch: The time of the latest update, without compiling.
        pace: Scales the compiled learning rate.
    """

    state: TrainState
    pace = 1.0

    def __init__(
        self,
        experiment: Experiment,
        trainer: Trainer,
        backbone: Backbone,
        guard: Guard,
        progress: Progress,
    ):
        super().__init__(guard, progress)
        self.experiment, self.config = experiment, experiment.config
        self.trainer, self.backbone = trainer, backbone
        self.starts, self.watch = set[int](), Stopwatch()

    def update(self, step: int) -> tuple[TrainState, Metrics] | None:
        trainer, self.watch = self.trainer, Stopwatch()
        with self.watch.running():
            key, problems = self.experiment.inputs(
                Stream.TRAIN, trainer.task, step, self.config.batch_size
            )
            experience = trainer.gather(key, self.backbone, self.state, problems)
            self.starts.update(starts_of(trainer.task, experience.trajectory))
        if not self.admit(step, experience):
            return None
        with self.watch.running():
            state, metrics = trainer.learn(
                key, self.backbone, self.state, experience, self.pace
            )
            return state, jax.device_get(metrics)  # A device's error comes only now.

    @abc.abstractmethod
    def admit(self, step: int, experience: Experience) -> bool:
        """Sees what was gathered, and says whether to learn from it."""


def faults(metrics: Metrics, *, skips: bool = True) -> list[str]:
    """What went wrong in an update."""
    was_skipped = skips and bool(metrics["train/skipped"])
    skipped = "the update was not finite, and was skipped" * was_skipped
    return [*filter(None, (skipped, describe_failures(metrics)))]
