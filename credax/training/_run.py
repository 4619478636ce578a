"""A trained policy, with the task and method that it was trained by."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, check_range
from credax._core.devices import split_weights
from credax._core.environment import cache_root, local_path
from credax._core.processes import local_copy, on_first
from credax.methods import Credit, Method
from credax.models import (
    Backbone,
    Transformer,
    change_kept,
    digest,
    save_pretrained,
    with_frozen,
    with_own_copies,
    word_tokenizer,
)
from credax.rollout import Policy, Probes, policy_of
from credax.tasks import Task, with_tools
from credax.training._compatibility import check_method, check_model
from credax.training._config import Config, MeshConfig, with_values
from credax.training._evaluation import (
    Spent,
    evaluated_problems,
    has_others,
    make_evaluator,
)
from credax.training._experiment import Experiment, Stream
from credax.training._memory import evaluated_together
from credax.training._mesh import on_mesh
from credax.training._progress import Progress
from credax.training._storage._checkpoints import Checkpoints, part_of, shapes_of
from credax.training._storage._metrics import read_metrics
from credax.training._storage._workdir import Workdir
from credax.training._update._optimizer import LearnerState
from credax.training._update._state import TrainState, init_method
from credax.trajectory import Trajectory

_SHARE = "held_out_share"


class Run:
    """What `train`, `load_run` and `untrained_run` return; not constructed by hand.

    Attributes:
        config: The resolved config, with every task and method option.
        workdir: The work folder; None for a model that was not trained.
        step: How many updates the policy has had.
        policy: The trained policy.
        method: The credit method.
        metrics: The rows of `metrics.jsonl` up to `step`.
    """

    def __init__(
        self,
        experiment: Experiment,
        workdir: Workdir | None,
        step: int,
        backbone: Backbone,
        state: TrainState,
        chosen_under: Config | None = None,
    ):
        self._chosen_under = chosen_under
        self._experiment, self._method_state = experiment, state.method
        self._frozen, self._folder = backbone.frozen, workdir
        self.config: Config = experiment.config
        self.workdir = workdir.path if workdir else None
        self.step = step
        self.policy = policy_of(backbone, state.learner.params, self.config.temperature)
        self.method: Method = experiment.method
        self.metrics = read_metrics(workdir.metrics, step) if workdir else []

    @property
    def task(self) -> Task:
        """The training task; `task.held_out` is the one evaluated on."""
        return self._experiment.task

    def evaluate(self) -> dict[str, np.ndarray]:
        """Plays the held-out episodes of `config.eval`, giving each one's metrics.

        The best checkpoint plays others than those that chose it, if there are enough.
        """
        self._check_held_out()
        with on_mesh(self.config.mesh), self._experiment.playing():
            spent = {} if self.is_evaluation_biased else self._spent
            starts = on_first(self._folder.read_starts) if self._folder else set()
            return make_evaluator(self._experiment, spent)(self.policy, starts=starts)

    @functools.cached_property
    def is_evaluation_biased(self) -> bool:
        """Whether `evaluate` has to play problems that chose this checkpoint."""
        return bool(self._spent) and not has_others(self._experiment, self._spent)

    @functools.cached_property
    def _spent(self) -> Spent:
        """The problems that chose this checkpoint. Other files have none of them."""
        if not (self._folder and (stored := self._chosen_under)):
            return {}
        then, now = (
            x.task_options.get("eval_files") or x.task_options.get("train_files")
            for x in (stored, self.config)
        )
        if then != now and self._folder.has_changed("data", self.task.fingerprint):
            return {}
        return evaluated_problems(self._experiment.variant(stored))

    def explain(self, problems: int = 1) -> tuple[Trajectory, Credit]:
        """Plays a group on each of some held-out problems, and assigns its credit."""
        check_range("problems", problems, 1)
        self._check_held_out()
        experiment, task = self._experiment, self.task.held_out
        with experiment.playing():
            check_method(self.method, self.task, experiment.judge)
        if task.jittable:
            experiment.connect()
        backend, together = experiment.backend, evaluated_together(self.config)

        def explain(policy: Policy, state: Any) -> tuple[Trajectory, Credit]:
            collect_key, credit_key = jax.random.split(experiment.key(Stream.EVAL))
            indices = jnp.asarray(experiment.problems(Stream.EVAL, task, 0, problems))
            probes = Probes(
                policy,
                task,
                indices,
                group_size=self.config.group_size,
                judge=experiment.judge,
                generator=backend.generator(
                    task, together, "fork" in self.method.needs
                ),
            )
            trajectory = probes._call(self.method.collect, collect_key, state, probes)
            credit = probes._call(
                self.method.credit, credit_key, state, probes, trajectory
            )
            counts = {f"judge/{name}": x for name, x in probes.judge_counts.items()}
            return trajectory, dataclasses.replace(
                credit, metrics=credit.metrics | counts
            )

        with on_mesh(self.config.mesh), experiment.playing():
            # What `Method.prepare` added belongs to the training task.
            blank = init_method(experiment.key(Stream.METHOD), self.method, self.policy)
            state = with_frozen(part_of(self._method_state, blank), self._frozen)
            # It runs once, so optimising would take longer than it saves.
            quickly = backend.jit(
                explain, compiler_options={"xla_backend_optimization_level": 0}
            )
            return local_copy(quickly(self.policy, state))

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        adapter: bool = False,
        dtype: str | None = None,
    ) -> None:
        """Writes the policy to a new or empty folder, for `transformers` to load.

        A role with its own weights goes into a subfolder, such as `role1`.

        Args:
            folder: Where to write.
            adapter: Whether to write only the LoRA adapters, in PEFT's format.
            dtype: `float32`, `bfloat16` or `float16`; by default one that holds the
                policy exactly. For the last two it prints how much of the change that
                training made is kept.
        """
        with on_mesh(self.config.mesh):
            write = functools.partial(self._export, adapter=adapter, dtype=dtype)
            on_first(write, self.policy, local_path(folder))
            if dtype not in (None, "float32"):
                backbone, params = self._experiment.load_model()
                say = functools.partial(_say_change_kept, dtype, adapter)
                on_first(say, backbone.model(params), self.policy)

    def _check_held_out(self) -> None:
        if not self._folder or self.task._is_split_stable:
            return
        try:
            self._folder.check_fingerprints(data=self.task.fingerprint)
        except InputError as error:
            raise InputError(
                f"{error}, so what it held out is not known; restore the data, or set "
                "task_options.eval_files"
            ) from error

    def _export(
        self, policy: Policy, folder: Path, *, adapter: bool, dtype: str | None
    ) -> None:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; export to a new folder")
        tokenizer = self._experiment.tokenizer
        if not self.config.model.pretrained:
            tokenizer = word_tokenizer(self.task.vocabulary)
        elif {"train_files", "chat_template"} <= self.config.task_options.keys():
            tokenizer = with_tools(tokenizer, self.config.task_options["chat_template"])
        base = self.config.model.pretrained if adapter else None
        save = functools.partial(save_pretrained, dtype=dtype, adapter_of=base)
        save(policy.model, tokenizer, folder)
        for role, model in policy.own.items():
            save(model, tokenizer, folder / f"role{role}")


def _say_change_kept(
    dtype: str, adapter: bool, before: Transformer, policy: Policy
) -> None:
    own = {f" to role {role}": model for role, model in policy.own.items()}
    for whose, model in ({"": policy.model} | own).items():
        share = change_kept(before, model, dtype, as_adapters=adapter)
        Progress(quiet=False).say(
            f"{dtype} keeps {share:.0%} of the change that training made{whose}, any "
            "warm start included; the default dtype keeps all"
        )


def load_run(
    workdir: str | os.PathLike[str],
    *,
    config: Config | None = None,
    checkpoint: int | str = "last",
) -> Run:
    """Opens a checkpoint of a work folder, without changing the folder.

    Args:
        workdir: A folder that `train` wrote.
        config: Replaces the stored config, say to evaluate on other files. It must
            describe the same model. Without it, the policy is on one device.
        checkpoint: `last`, `best` by held-out success, or a step that was kept.
    """
    folder = Workdir(workdir)
    stored = folder.read_config()
    config = config or dataclasses.replace(stored, mesh=MeshConfig())
    kept = folder.kept_defaults(config)
    if _SHARE in stored.task_options and _SHARE not in config.task_options:
        kept[f"task_options.{_SHARE}"] = stored.task_options[_SHARE]
    experiment = Experiment(with_values(config, kept))
    experiment.settle_dtype(stored.model.dtype)
    with (
        on_mesh(experiment.config.mesh),
        folder.opened(cache_root(None)),
        Checkpoints(folder.checkpoints, read_only=True) as checkpoints,
    ):
        step = folder.chosen_step(checkpoint, checkpoints.steps)
        folder.fetch(step)
        backbone, state = _untrained(experiment)
        folder.check_fingerprints(base_model=digest(backbone.frozen))
        state = shapes_of(split_weights(state))
        state = checkpoints.restore(step, state)
        is_chosen = checkpoint != "last" and step == folder.best(checkpoints.steps)
        return Run(
            experiment, folder, step, backbone, state, stored if is_chosen else None
        )


def untrained_run(config: Config) -> Run:
    """The config's model as it is loaded, to be evaluated. Nothing is written."""
    experiment = Experiment(config)
    check_model(config, experiment.task, experiment.architecture)
    experiment.settle_dtype()
    with on_mesh(config.mesh):
        return Run(experiment, None, 0, *_untrained(experiment))


def _untrained(experiment: Experiment) -> tuple[Backbone, TrainState]:
    """A state without the optimiser and the reference policy, which a `Run` lacks."""
    (backbone, params), config = experiment.load_model(), experiment.config
    params = with_own_copies(params, config.roles.apart)
    policy = policy_of(backbone, params, config.temperature)
    method = init_method(experiment.key(Stream.METHOD), experiment.method, policy)
    return backbone, TrainState(LearnerState(params, (), jnp.int32(0)), None, method)
