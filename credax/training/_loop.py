"""The training loop: warm start, updates, evaluation, logging and checkpoints."""

import contextlib
import os
import time
from pathlib import Path

import jax

from credax._compilation import keep_compiled_programs
from credax._devices import device_bytes
from credax._options import InputError
from credax._processes import is_first, once
from credax.judges._language_model import describe_failures
from credax.models._parameters import Backbone, Params, digest
from credax.rollout._policy import policy_of
from credax.training._config import Config
from credax.training._evaluation import make_evaluator
from credax.training._experiment import Experiment, Stream
from credax.training._mesh import on_mesh
from credax.training._pool import PoolFilter
from credax.training._progress import Progress
from credax.training._run import Run
from credax.training._storage._checkpoints import Checkpoints, shapes_of
from credax.training._storage._metrics import MetricsLog
from credax.training._storage._workdir import Workdir, default_workdir
from credax.training._update._optimizer import check_progress
from credax.training._update._state import TrainState, init_method, keeps_reference
from credax.training._update._trainer import Trainer
from credax.training._warm_start import cache_folder, warm_start


def train(
    config: Config,
    workdir: str | os.PathLike[str] | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Run:
    """Trains a policy, or carries on with the run that `workdir` holds.

    Args:
        config: What to train. Only `steps`, `checkpoint_every`, `mesh`, how servers
            are reached and what changes only speed or memory may differ from the config
            of a run that is resumed.
        workdir: For the config, metrics and checkpoints; by default a folder under
            `runs/` that is named after the config.
        cache_dir: Where warm starts and compiled programs are shared between runs; by
            default `$CREDAX_CACHE`, or else `~/.cache/credax`.
        quiet: Whether to hide progress.

    Raises:
        ValueError: Before any long work, if the config, data or folder is wrong.
    """
    experiment = Experiment(config)
    experiment.check()
    config, progress = experiment.config, Progress(quiet or not is_first())
    defaults = experiment.with_default_options()
    with on_mesh(config.mesh), contextlib.ExitStack() as held:
        if workdir is None:
            workdir = once(lambda: default_workdir(config, defaults))
        folder = Workdir(workdir)
        folder.check_config(config, defaults)
        experiment.settle_dtype(folder.dtype)
        config, cache = experiment.config, cache_folder(cache_dir, config.warm_start)
        keep_compiled_programs(cache)
        experiment.connect()
        backbone, params = experiment.load_model()
        done = _claim(folder, experiment, backbone, held)
        progress.say(f"training {config.method} on {config.task} in {folder.path}")
        if config.judge != "exact" and not experiment.asks_judge:
            progress.say(f"with these options {config.method} asks no judge")

        checkpoints, log = held.enter_context(Checkpoints(folder.checkpoints)), None
        if is_first():
            next_step = 0 if done is None else done + 1
            log = MetricsLog(folder.metrics, folder.tensorboard, next_step)
            held.enter_context(log)
        loop = _Loop(experiment, backbone, params, checkpoints, log, progress)
        del params  # Under full fine-tuning, a whole copy of the model.
        if done is None:
            loop.begin(cache)
        else:
            loop.resume(done, once(lambda: folder.has_evaluated(done)))
        try:
            loop.finish_step()
            for _ in progress.track("updates", loop.step, config.steps):
                loop.advance()
                loop.finish_step()
        except InputError as error:
            loop.save()
            raise InputError(f"{error}; step {loop.step} is checkpointed") from error
    return Run(experiment, folder, config.steps, backbone, loop.state)


def _claim(
    folder: Workdir,
    experiment: Experiment,
    backbone: Backbone,
    held: contextlib.ExitStack,
) -> int | None:
    """Locks the folder for this run, and gives the step of its checkpoint."""
    config = experiment.config
    fingerprints = {
        "data": experiment.task.fingerprint,
        "base_model": digest(backbone.frozen),
    }
    once(lambda: held.enter_context(folder.locked()))
    # Another run may have come first.
    folder.check_config(config, experiment.with_default_options())
    folder.check_fingerprints(**fingerprints)
    with Checkpoints(folder.checkpoints, read_only=True) as existing:
        done = once(existing.latest)
    if done is not None:
        once(lambda: folder.check_step(done, config.steps))
    once(lambda: folder.record(config, **fingerprints))
    return done


class _Loop:
    """An update may use up the state before it, so this holds the only one.

    Its step always has a row in the log, and so can be checkpointed at any error.
    """

    state: TrainState

    def __init__(
        self,
        experiment: Experiment,
        backbone: Backbone,
        params: Params,
        checkpoints: Checkpoints,
        log: MetricsLog | None,
        progress: Progress,
    ):
        self.experiment, self.config = experiment, experiment.config
        self.backbone, self._loaded = backbone, params
        self.checkpoints, self.log, self.progress = checkpoints, log, progress
        self.trainer = Trainer(
            self.config,
            experiment.task,
            experiment.method,
            experiment.judge,
            on_host=experiment.on_host,
        )
        self.evaluator = make_evaluator(experiment)
        self.step, self._evaluated = 0, False
        self._announce_memory()

    def begin(self, cache: Path) -> None:
        """Step 0: an evaluation, and then the warm start."""
        metrics, params, self._loaded = {}, self._loaded, {}
        if self.config.warm_start.steps:
            metrics = self._evaluate(
                params, "before_warm_start", "before the warm start"
            )
            params = warm_start(
                self.experiment, self.backbone, params, cache, self.progress
            )
        state = self._init(params)
        if state.pool is not None:
            key = self.experiment.key(Stream.SELECT)
            state, counts = PoolFilter(self.trainer, self.backbone).apply(
                key, state, self.progress
            )
            metrics |= counts
        self.state = state
        if self.log:
            self.log.write(0, metrics, {})

    def resume(self, step: int, evaluated: bool) -> None:
        self.progress.say(f"resuming from step {step}")
        shapes, self._loaded = shapes_of(self._init(self._loaded)), {}
        self.state = self.checkpoints.restore(step, shapes)
        self.step, self._evaluated = step, evaluated

    def advance(self) -> None:
        start, step = time.perf_counter(), self.step + 1
        key, problems = self.experiment.inputs(
            Stream.TRAIN, self.experiment.task, step, self.config.batch_size
        )
        self.state, metrics = self.trainer.update(
            key, self.backbone, self.state, problems
        )
        self.step, self._evaluated, metrics = step, False, jax.device_get(metrics)
        if self.log:
            self.log.write(step, metrics, {"update": time.perf_counter() - start})
        check_progress(self.state.learner, step)
        if metrics["train/skipped"]:
            self.progress.say(
                f"step {step}: the update was not finite, and was skipped"
            )
        if failures := describe_failures(metrics):
            self.progress.say(f"step {step}: {failures}")
        self.progress.note(f"reward {metrics['train/reward']:.3f}")

    def finish_step(self) -> None:
        """Evaluates and saves, where that is due and has not been done."""
        step, last = self.step, self.step == self.config.steps
        if (last or step % self.config.eval.every == 0) and not self._evaluated:
            start = time.perf_counter()
            metrics = self._evaluate(self.state.learner.params, "eval", f"step {step}")
            if self.log:
                self.log.amend(metrics, {"eval": time.perf_counter() - start})
        if last or step % self.config.checkpoint_every == 0:
            self.save()

    def save(self) -> None:
        if self.checkpoints.latest() != self.step:
            if self.log:
                self.log.sync()
            self.checkpoints.save(self.step, self.state)

    def _announce_memory(self) -> None:
        experiment, policy = self.experiment, policy_of(self.backbone, self._loaded)
        key, method = experiment.key(Stream.METHOD), experiment.method
        state = jax.tree.leaves(init_method(key, method, policy))
        needs = experiment.footprint(
            reference=keeps_reference(self.config, method),
            method_bytes=sum(x.size * x.dtype.itemsize for x in state),
        )
        self.progress.say(
            f"estimated peak memory: {needs.peak / 1e9:.1f} GB of the device's "
            f"{device_bytes() / 1e9:.0f} GB"
        )

    def _init(self, params: Params) -> TrainState:
        return self.trainer.init(
            self.experiment.key(Stream.METHOD), self.backbone, params
        )

    def _evaluate(self, params: Params, section: str, when: str) -> dict[str, float]:
        results = self.evaluator(policy_of(self.backbone, params))
        means = {name: values.mean(dtype=float) for name, values in results.items()}
        means["episodes"] = len(results["success"])
        self.progress.say(f"{when}: held-out success {means['success']:.3f}")
        return {f"{section}/{name}": value for name, value in means.items()}
