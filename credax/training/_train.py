"""A run in a work folder: warm start, updates, evaluation, logging and checkpoints."""

import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from credax._core.compilation import keep_compiled_programs
from credax._core.devices import device_bytes
from credax._core.environment import import_extra
from credax._core.processes import is_first, on_first
from credax.models import Backbone, Params, digest
from credax.rollout import policy_of
from credax.training._advice import Advisor
from credax.training._config import Config, with_values
from credax.training._evaluation import leak_warning, make_evaluator, means
from credax.training._experiment import Experiment, Stream
from credax.training._interruption import Guard
from credax.training._loop import Updates, faults
from credax.training._mesh import kept_mesh, mesh_shape, on_mesh
from credax.training._problem_filter import PoolSelection
from credax.training._progress import Progress
from credax.training._run import Run
from credax.training._storage._checkpoints import Checkpoints, shapes_of
from credax.training._storage._episodes import drop_after, save_group
from credax.training._storage._metrics import (
    MetricsLog,
    as_logged,
    best_step,
    read_metrics,
)
from credax.training._storage._workdir import Workdir, default_workdir
from credax.training._update._experience import Experience
from credax.training._update._objectives import Metrics
from credax.training._update._optimizer import check_progress
from credax.training._update._state import TrainState
from credax.training._wandb import wandb_callback
from credax.training._warm_start import cache_folder, warm_start

Callback = Callable[[dict[str, Any]], object]


def train(
    config: Config,
    workdir: str | os.PathLike[str] | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    accept_changed_code: bool = False,
    callback: Callback | None = None,
    wandb: str = "",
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
        callback: Is given each step's row of `metrics.jsonl`, once that is complete.
        wandb: A project of Weights & Biases to send those rows to.
        quiet: Whether to hide progress.

    Raises:
        ValueError: Before any long work, if the config, data or folder is wrong.
    """
    if wandb:
        import_extra("wandb", "wandb")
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
            drop_after(folder.episodes, next_step - 1)
        guard = held.enter_context(Guard(config.checkpoint_minutes))
        loop = _Training(
            experiment, backbone, params, folder, checkpoints, log, progress, guard
        )
        loop.callbacks += [callback] if callback else []
        if wandb and is_first():
            sending = wandb_callback(wandb, folder, config)
            loop.callbacks.append(held.enter_context(sending))
        del params  # Under full fine-tuning, a whole copy of the model.
        if done is None:
            loop.begin(cache)
        else:
            loop.resume(done, on_first(lambda: folder.has_evaluated(done)))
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
        with on_mesh(first.config.mesh):
            workdir = on_first(lambda: default_workdir(config, *completed))
    folder = Workdir(workdir)
    kept = folder.kept_defaults(config) | kept_mesh(config.mesh, folder.mesh)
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
    on_first(lambda: folder.check_config(config, experiment.with_default_options()))
    on_first(lambda: folder.check_fingerprints(base_model=fingerprints["base_model"]))
    with Checkpoints(folder.checkpoints, read_only=True) as existing:
        done = on_first(existing.latest)
    if done is not None:
        on_first(lambda: folder.check_step(done, config.steps))
    on_first(
        lambda: folder.record(
            config, fingerprints, experiment.code, step=done, accept_changed_code=accept
        )
    )
    return done


class _Training(Updates):
    """The loop of `train`. Its step always has a row in the log."""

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
        trainer = experiment.trainer(guard.hold)
        super().__init__(experiment, trainer, backbone, guard, progress)
        self.folder, self.checkpoints, self.log = folder, checkpoints, log
        self.advisor, self.callbacks = Advisor(self.config), list[Callback]()
        self.evaluator = make_evaluator(experiment)
        self._loaded, self._evaluated, self._began = params, False, 0.0
        self._resumed_at: int | None = None
        self._scores: list[dict[str, Any]] = []  # Rows of the evaluated steps.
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
        self.state, counts = PoolSelection(self.trainer, self.backbone).apply(
            self.experiment.key(Stream.SELECT), self._init(params), self.progress
        )
        if self.log:
            self.log.write(0, metrics | counts, {})

    def resume(self, step: int, evaluated: bool) -> None:
        self.progress.say(f"resuming from step {step}")
        self.folder.fetch(step)
        shapes, self._loaded = shapes_of(self._init(self._loaded)), {}
        self.state = self.checkpoints.restore(step, shapes)
        self.step, self._resumed_at, self._evaluated = step, step, evaluated
        self._scores = on_first(lambda: read_metrics(self.folder.metrics, step))
        self.starts = on_first(self.folder.read_starts)

    def steps(self) -> Iterable[int]:
        for step in self.progress.track("updates", self.step, self.config.steps):
            self._began = time.perf_counter()
            yield step

    def admit(self, step: int, experience: Experience) -> bool:
        if (every := self.config.episodes_every) and (step == 1 or step % every == 0):
            played = dataclasses.replace(
                experience.trajectory, reward=experience.earned
            )
            save_group(
                self.folder.episodes, step, self.trainer.task, played, experience.credit
            )
        return True

    def record(self, metrics: Metrics) -> None:
        self._evaluated, seconds = False, time.perf_counter() - self._began
        if self.log:
            self.log.write(self.step, metrics, {"update": seconds})

    def report(self, metrics: dict[str, Any]) -> None:
        check_progress(self.state.learner, self.step)
        for line in (*faults(metrics), *self.advisor.hear(self.step, metrics)):
            self.progress.say(f"step {self.step}: {line}")
        self.progress.note(f"reward {metrics['train/reward']:.3f}")

    def finish_step(self) -> None:
        super().finish_step()
        if self.log and self.step != self._resumed_at:
            for callback in self.callbacks:
                callback(self.log.newest)

    def measure(self) -> bool:
        step, last, is_best = self.step, self.step == self.config.steps, False
        if self.checkpoints.finish_save():
            self._saved()
        if (last or step % self.config.eval.every == 0) and not self._evaluated:
            start = time.perf_counter()
            metrics = self._evaluate(self.state.learner.params, "eval", f"step {step}")
            if self.log:
                self.log.amend(metrics, {"eval": time.perf_counter() - start})
            is_best = self._is_best(metrics["eval/success"])
        return last or is_best or step % self.config.checkpoint_every == 0

    def save(self) -> None:
        # A bucket is sent only a whole checkpoint, and must not get it late.
        self._save(wait=self.step == self.config.steps or self.folder.is_remote)

    def save_early(self) -> None:
        self._save(wait=True)
        self.progress.say(
            f"stopping: step {self.step} is checkpointed; the same command carries on"
        )

    def _is_best(self, success: float) -> bool:
        """Records the step's success. A tie is not worth a checkpoint."""
        row = {"step": self.step, "eval/success": as_logged(success)}
        rivals = [*self.checkpoints.steps, self.step]
        self._scores.append(row)
        best = best_step(self._scores, rivals, latest=False)
        return self.config.keep_best and best == self.step

    def _save(self, *, wait: bool) -> None:
        """Writes a checkpoint; unless it waits, while the next update runs."""
        self.checkpoints.finish_save()
        if self.log:
            self.log.sync()
            self.folder.write_starts(self.starts)
        if self.checkpoints.latest() != self.step:
            steps = [*self.checkpoints.steps, self.step]
            keeping = steps[-self.config.keep_checkpoints :]
            best = best_step(self._scores, steps) if self.config.keep_best else None
            keeping += [] if best is None else [best]
            self.checkpoints.begin_save(self.step, self.state, keeping)
            if not wait:
                return
        self.checkpoints.finish_save()
        self._saved()

    def _saved(self) -> None:
        self.folder.publish()
        if is_first():
            shutil.rmtree(self.folder.warm_start, ignore_errors=True)

    def _announce_memory(self) -> None:
        data, fsdp = mesh_shape(self.config.mesh)
        if data * fsdp > 1:
            self.progress.say(
                f"using {data * fsdp} devices, as mesh.data={data} and mesh.fsdp={fsdp}"
            )
        self.progress.say(
            f"estimated peak memory: {self.experiment.footprint().peak / 1e9:.1f} GB "
            f"of the device's {device_bytes() / 1e9:.0f} GB"
        )

    def _init(self, params: Params) -> TrainState:
        return self.trainer.init(
            self.experiment.key(Stream.METHOD), self.backbone, params
        )

    def _evaluate(self, params: Params, section: str, when: str) -> dict[str, float]:
        found = means(
            self.evaluator(policy_of(self.backbone, params), starts=self.starts)
        )
        line = f"{when}: held-out success {found['success']:.3f}"
        if "mean_success" in found:
            line += f", and {found['mean_success']:.3f} as the mean of its sets"
        self.progress.say("; ".join(filter(None, (line, leak_warning(found)))))
        return {f"{section}/{name}": value for name, value in found.items()}
