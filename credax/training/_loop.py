"""The training loop: warm start, updates, evaluation, logging and checkpoints."""

import contextlib
import os
import shutil
import time
from pathlib import Path

import jax

from credax._core.compilation import keep_compiled_programs
from credax._core.devices import device_bytes
from credax._core.processes import is_first, once
from credax.judges import describe_failures
from credax.models import Backbone, Params, digest
from credax.rollout import policy_of
from credax.training._config import Config
from credax.training._evaluation import make_evaluator
from credax.training._experiment import Experiment, Stream
from credax.training._interruption import Guard
from credax.training._mesh import on_mesh
from credax.training._pool import PoolSelection
from credax.training._progress import Progress
from credax.training._run import Run
from credax.training._storage._checkpoints import Checkpoints, shapes_of
from credax.training._storage._metrics import MetricsLog
from credax.training._storage._migration import with_values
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
    accept_changed_code: bool = False,
    quiet: bool = False,
) -> Run:
    """Trains a policy, or carries on with the run that `workdir` holds.

    An error, Ctrl-C or SIGTERM first checkpoints the last finished update. SIGTERM then
    raises `SystemExit`.

    Args:
        config: What to train. Only `steps`, and what changes only speed, memory,
            patience or how servers are reached, may differ from the config of a run
            that is resumed.
        workdir: For the config, metrics and checkpoints; by default a folder under
            `runs/` that is named after the config. It may be in a bucket.
        cache_dir: Where warm starts and compiled programs are shared between runs; by
            default `$CREDAX_CACHE`, or else `~/.cache/credax`.
        accept_changed_code: Whether to resume although a reward, a tool, or a method,
            task or judge of your own was edited. `run.json` records it.
        quiet: Whether to hide progress.

    Raises:
        ValueError: Before any long work, if the config, data or folder is wrong.
    """
    experiment, folder = _prepare(config, workdir)
    config, progress = experiment.config, Progress(quiet or not is_first())
    with on_mesh(config.mesh), contextlib.ExitStack() as held:
        cache = cache_folder(cache_dir, config.warm_start)
        keep_compiled_programs(cache)
        held.enter_context(experiment.playing())
        experiment.connect()
        backbone, params = experiment.load_model()
        held.enter_context(folder.opened(cache, to_write=True))
        done = _claim(folder, experiment, backbone, accept_changed_code)
        progress.say(f"training {config.method} on {config.task} in {folder.path}")
        if config.judge != "exact" and not experiment.asks_judge:
            progress.say(f"with these options {config.method} asks no judge")

        checkpoints, log = held.enter_context(Checkpoints(folder.checkpoints)), None
        if is_first():
            next_step = 0 if done is None else done + 1
            log = MetricsLog(folder.metrics, folder.tensorboard, next_step)
            held.enter_context(log)
        guard = held.enter_context(Guard(config.checkpoint_minutes))
        loop = _Loop(
            experiment, backbone, params, folder, checkpoints, log, progress, guard
        )
        del params  # Under full fine-tuning, a whole copy of the model.
        if done is None:
            loop.begin(cache)
        else:
            loop.resume(done, once(lambda: folder.has_evaluated(done)))
        loop.run()
        return Run(experiment, folder, config.steps, backbone, loop.state)


def _prepare(
    config: Config, workdir: str | os.PathLike[str] | None
) -> tuple[Experiment, Workdir]:
    """The config, completed as it was when the folder's run began."""

    def checked(config: Config) -> Experiment:
        experiment = Experiment(config)
        experiment.check()
        return experiment

    first = None
    if workdir is None:
        first = checked(config)
        completed = first.config, first.with_default_options()
        with on_mesh(config.mesh):
            workdir = once(lambda: default_workdir(config, *completed))
    folder = Workdir(workdir)
    kept = folder.kept_defaults(config)
    experiment = first if first and not kept else checked(with_values(config, kept))
    folder.check_config(experiment.config, experiment.with_default_options())
    experiment.settle_dtype(folder.dtype)
    return experiment, folder


def _claim(
    folder: Workdir, experiment: Experiment, backbone: Backbone, accept: bool
) -> int | None:
    """Records this run in the folder, and gives the step of its checkpoint."""
    config = experiment.config
    fingerprints = {
        "data": experiment.task.fingerprint,
        "base_model": digest(backbone.frozen),
    }
    # Another run may have come first.
    once(lambda: folder.check_config(config, experiment.with_default_options()))
    once(lambda: folder.check_fingerprints(**fingerprints))
    with Checkpoints(folder.checkpoints, read_only=True) as existing:
        done = once(existing.latest)
    if done is not None:
        once(lambda: folder.check_step(done, config.steps))
    once(
        lambda: folder.record(
            config, fingerprints, experiment.code, step=done, accept_changed_code=accept
        )
    )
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
        folder: Workdir,
        checkpoints: Checkpoints,
        log: MetricsLog | None,
        progress: Progress,
        guard: Guard,
    ):
        self.folder, self.guard = folder, guard
        self.experiment, self.config = experiment, experiment.config
        self.backbone, self._loaded = backbone, params
        self.checkpoints, self.log, self.progress = checkpoints, log, progress
        self.trainer = Trainer(
            self.config,
            experiment.task,
            experiment.method,
            experiment.judge,
            on_host=experiment.on_host,
            before_change=guard.hold,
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
                self.experiment,
                self.backbone,
                params,
                cache,
                self.progress,
                self.guard,
                self.folder.warm_start,
            )
        state = self._init(params)
        if state.pool is not None:
            key = self.experiment.key(Stream.SELECT)
            state, counts = PoolSelection(self.trainer, self.backbone).apply(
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

    def run(self) -> None:
        with self.guard.saving_at_the_end(self._save_early):
            self.finish_step()
            for _ in self.progress.track("updates", self.step, self.config.steps):
                self.advance()
                self.finish_step()

    def advance(self) -> None:
        start, step = time.perf_counter(), self.step + 1
        key, problems = self.experiment.inputs(
            Stream.TRAIN, self.experiment.task, step, self.config.batch_size
        )
        state, metrics = self.trainer.update(key, self.backbone, self.state, problems)
        metrics = jax.device_get(metrics)  # A device's error comes only now.
        self.guard.hold()
        self.state, self.step, self._evaluated = state, step, False
        if self.log:
            self.log.write(step, metrics, {"update": time.perf_counter() - start})
        self.guard.release()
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
        is_late = self.guard.is_due()
        if (last or step % self.config.eval.every == 0) and not self._evaluated:
            start = time.perf_counter()
            metrics = self._evaluate(self.state.learner.params, "eval", f"step {step}")
            if self.log:
                self.log.amend(metrics, {"eval": time.perf_counter() - start})
        if last or is_late or step % self.config.checkpoint_every == 0:
            self.guard.save(self._save)
            self.guard.release()

    def _save(self) -> None:
        if self.log:
            self.log.sync()
        if self.checkpoints.latest() != self.step:
            self.checkpoints.save(self.step, self.state)
        self.folder.publish()
        if is_first():
            shutil.rmtree(self.folder.warm_start, ignore_errors=True)

    def _save_early(self) -> None:
        self._save()
        self.progress.say(
            f"stopping: step {self.step} is checkpointed; the same command carries on"
        )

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
