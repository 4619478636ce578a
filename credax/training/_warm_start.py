"""Supervised learning on a task's demonstrations, cached by what determines it."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp

import credax
from credax._core.checks import InputError
from credax._core.code import code_digest
from credax._core.devices import device_count, replicated
from credax._core.environment import cache_root
from credax._core.hashing import json_digest
from credax._core.processes import on_first
from credax.judges import describe_failures
from credax.methods import ImitationWeights
from credax.models import Backbone, Params, digest, with_own_copies
from credax.rollout import Policy, Probes, demonstrate, policy_of
from credax.training._config import WarmStartConfig
from credax.training._experiment import Experiment, Stream
from credax.training._interruption import Guard
from credax.training._loop import Loop
from credax.training._mesh import mesh_shape
from credax.training._progress import Progress
from credax.training._storage._checkpoints import Checkpoints, shapes_of
from credax.training._storage._workdir import essentials
from credax.training._update._batches import Batch
from credax.training._update._objectives import Metrics, imitation_loss, token_weights
from credax.training._update._optimizer import LearnerState, Optimizer, check_progress
from credax.trajectory import Trajectory

_MAX_FAILURES = 16


def cache_folder(
    chosen: str | os.PathLike[str] | None, config: WarmStartConfig
) -> Path:
    """Creates the cache if it will be needed, so that a bad path fails at once."""
    folder = cache_root(chosen)
    if config.steps:
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def first_policy(experiment: Experiment, cache: Path, progress: Progress) -> Policy:
    """The one that a run's first update plays with."""
    (backbone, params), config = experiment.load_model(), experiment.config
    if config.warm_start.steps:
        params = warm_start(experiment, backbone, params, cache, progress)
    params = with_own_copies(params, config.roles.apart)
    return policy_of(backbone, params, config.temperature)


def warm_start(
    experiment: Experiment,
    backbone: Backbone,
    params: Params,
    cache: Path,
    progress: Progress,
    guard: Guard | None = None,
    private: Path | None = None,
) -> Params:
    """Trains from `params`, or carries on from what an earlier run left in `cache`.

    On the host, it uses `params` up. A demonstration in which a tool failed is left
    out, and from then on it is saved only in `private`: another run may find the tool
    well.
    """
    guard = guard or Guard(experiment.config.checkpoint_minutes)
    loop = _Imitation(experiment, backbone, params, guard, progress)
    name = _cache_key(
        experiment, backbone.frozen | params, replicated(loop.batch(1)[0])
    )
    folder = cache / "warm_start" / name
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:

        def wait_for_other_runs() -> None:
            held.enter_context(filelock.FileLock(folder.with_suffix(".lock")))

        on_first(wait_for_other_runs)
        loop.begin(params, _Store(held, folder, private))
        was_restored = bool(loop.step)
        loop.run()
    if loop.spoilt:
        progress.say(
            f"warm start: left out {loop.spoilt} demonstrations in which a tool "
            "failed, and so was not cached"
        )
    if was_restored and device_count() == 1:
        # Orbax commits what it reads to a device. A new optimiser's state is not
        # committed, and an update from the mixture would be compiled twice.
        return jax.device_put(jax.device_get(loop.state.params))
    return loop.state.params


class _Imitation(Loop):
    """The warm start's loop. `spoilt` counts demonstrations in which a tool failed."""

    state: LearnerState

    def __init__(
        self,
        experiment: Experiment,
        backbone: Backbone,
        params: Params,
        guard: Guard,
        progress: Progress,
    ):
        super().__init__(guard, progress)
        self._experiment, self._backbone = experiment, backbone
        self._config, self._task = (
            experiment.config.warm_start,
            experiment.task.for_warm_start,
        )
        backend, at_once = experiment.backend, experiment.config.micro_batch_size
        self._learner = backend.learner(self._task, imitation_loss, at_once)
        self._optimizer = Optimizer(self._config.optimizer)
        self._untrained = jax.tree.map(jnp.copy, params) if experiment.weigher else {}
        self._make_batch = backend.jit(self._examples)
        self._learn = backend.jit(self._descend)
        self.spoilt, self._spoilt_in_a_row = 0, 0

    def begin(self, params: Params, store: "_Store") -> None:
        self._store, self.step = store, store.done
        self.state = self._optimizer.init(params)
        if self.step:
            self.state = shapes_of(self.state)
            self.state = store.restore(self.state)
            self.progress.say(
                f"warm start: {self.step} of {self._config.steps} steps found in "
                f"{store}"
            )

    def batch(self, step: int) -> tuple[Batch, Metrics]:
        given = Stream.WARM_START, self._task, step, self._config.batch_size
        demonstrations, counts = self._make_batch(*self._experiment.inputs(*given))
        if failures := describe_failures(counts):
            self.progress.say(f"warm start, step {step}: {failures}")
        return demonstrations, counts

    def steps(self) -> Iterable[int]:
        return self.progress.track("warm start", self.step, self._config.steps)

    def update(self, step: int) -> tuple[LearnerState, Metrics] | None:
        demonstrations, counts = self.batch(step)
        if failed := int(counts["failed"]):
            if not self.spoilt:
                self.guard.save(self.save)
                self._store.stop_sharing()
            self.spoilt += failed
            self._spoilt_in_a_row += failed
            if not counts["kept"]:
                has_learnt_nothing = step == self._config.steps and not self.step
                _check_tools(self._spoilt_in_a_row, has_learnt_nothing)
                return None
        state, metrics = self._learn(self._backbone, self.state, demonstrations)
        return state, jax.device_get(metrics)

    def record(self, metrics: Metrics) -> None:
        self._spoilt_in_a_row = 0
        check_progress(self.state, self.step)  # Here, so that it is not cached.

    def report(self, metrics: Metrics) -> None:
        self.progress.note(f"loss {metrics['loss']:.3f}")

    def measure(self) -> bool:
        config = self._config
        return self.step == config.steps or self.step % config.checkpoint_every == 0

    def save(self) -> None:
        self._store.save(self.step, self.state)

    def save_early(self) -> None:
        self.save()
        if done := self._store.done:
            self.progress.say(f"stopping: the warm start's step {done} is saved")

    def _examples(self, key: jax.Array, problems: jax.Array) -> tuple[Batch, Metrics]:
        task, judge = self._task, self._experiment.judge
        # Unrestricted, like pretraining: the model learns which tokens are legal.
        trajectory = dataclasses.replace(demonstrate(key, task, problems), legal=None)
        failed = _has_failed_call(trajectory)
        acted = trajectory.action_mask & ~failed[..., None, None]
        kept = dataclasses.replace(trajectory, action_mask=acted)
        weights = token_weights(kept, task.spec)
        counts = {"failed": failed.sum(), "kept": acted.any((-2, -1)).sum()}
        if isinstance(weigher := self._experiment.weigher, ImitationWeights):
            policy = Policy(self._backbone.model(self._untrained))
            probes = Probes(policy, task, problems, group_size=1, judge=judge)
            given = jax.random.fold_in(key, 2**31), probes, trajectory
            weights *= trajectory.to_tokens(
                probes._call(weigher.imitation_weights, *given)
            )
            counts |= {f"judge/{name}": x for name, x in probes.judge_counts.items()}
        return Batch.of(trajectory, weights=weights), counts

    def _descend(
        self, backbone: Backbone, state: LearnerState, batch: Batch
    ) -> tuple[LearnerState, Metrics]:
        gradients, metrics, _ = self._learner.gradients(backbone, state.params, batch)
        self.guard.hold()
        return self._optimizer.descend(state, gradients)[0], metrics


class _Store:
    """The cache's checkpoints; or the run's own, once they are not fit to share."""

    done: int  # The latest step that they hold.

    def __init__(self, held: contextlib.ExitStack, shared: Path, private: Path | None):
        self._held, self._private = held, private
        self._open(shared)
        if private and on_first(private.exists):
            self.stop_sharing()

    def __str__(self) -> str:
        return str(self._folder)

    def stop_sharing(self) -> None:
        self._open(self._private)

    def restore(self, like: LearnerState) -> LearnerState:
        assert self._checkpoints is not None
        return self._checkpoints.restore(self.done, like)

    def save(self, step: int, state: LearnerState) -> None:
        if self._checkpoints and step > self.done:
            self._checkpoints.save(step, state)
            self.done = step

    def _open(self, folder: Path | None) -> None:
        self._folder = folder
        self._checkpoints = (
            self._held.enter_context(Checkpoints(folder)) if folder else None
        )
        self.done = (self._checkpoints and on_first(self._checkpoints.latest)) or 0


def _has_failed_call(demonstrations: Trajectory) -> jax.Array:
    """A call that was too long for its turn is malformed."""
    info, played = demonstrations.info, demonstrations.turn_mask
    if "tool_errors" not in info:
        return jnp.zeros(played.shape[:-1], bool)
    return (info["tool_errors"] + info.get("malformed", 0)).any(-1, where=played)


def _check_tools(failures: int, has_learnt_nothing: bool) -> None:
    if failures >= _MAX_FAILURES or has_learnt_nothing:
        raise InputError(
            f"a tool's call failed in each of the last {failures} demonstrations; "
            "check that the tools are up, and that the calls are right and fit "
            "max_action_tokens"
        )


def _cache_key(experiment: Experiment, weights: Params, first_batch: Batch) -> str:
    """The first batch is part of the key, so that editing a task's code renews it."""
    config = experiment.config
    names = ("task", "task_options", "model", "warm_start", "seed")
    ingredients: list[object] = [
        {k: x for k, x in essentials(config).items() if k.partition(".")[0] in names},
        [credax.__version__, jax.__version__, jax.default_backend()],
        [
            experiment.task.fingerprint,
            {name: x for name, x in experiment.code.items() if name != "the method"},
            digest(weights),
            first_batch.episodes.tokens.tolist(),
        ],
    ]
    if device_count() > 1:  # Sums are rounded in another order.
        ingredients.append([mesh_shape(experiment.config.mesh)])
    if experiment.weigher:
        ingredients.append([code_digest(type(experiment.weigher))])
        judge = [config.judge, config.judge_options.get("model")]
        scores = first_batch.per_token["weights"].tolist()
        ingredients.append([repr(experiment.weigher), judge, scores])
    return json_digest(ingredients, sort_keys=True)[:16]
