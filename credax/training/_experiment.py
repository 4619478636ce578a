"""Turns the names in a config into a task, a method, a judge and a model."""

import contextlib
import copy
import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError
from credax._core.code import code_digest, is_built_in, rule_digest
from credax._core.functions import with_names
from credax._core.options import find_class, from_mapping, option_fields
from credax._core.processes import from_all, is_first
from credax.judges import ExactJudge, Judge
from credax.methods import (
    Evaluation,
    ImitationWeights,
    Method,
    check_fit,
    check_group_size,
    make_method,
)
from credax.models import (
    Backbone,
    Params,
    Tokenizer,
    TransformerConfig,
    load_tokenizer,
)
from credax.tasks import (
    Closes,
    Remote,
    Task,
    TextTask,
    UsesFunctions,
)
from credax.training._compatibility import (
    check_method,
    check_model,
    check_task,
    check_update,
    longest_prompt,
)
from credax.training._config import AUTO, Config
from credax.training._defaults import with_critic_rate, with_rates
from credax.training._memory import (
    Footprint,
    check_memory,
    fitted_mesh,
    footprint,
    is_large,
)
from credax.training._mesh import check_mesh, on_mesh
from credax.training._model import as_run, load_model, new_shape, pretrained_shape
from credax.training._names import JUDGES, TASKS
from credax.training._update._backend import ENGINE, TRACED, Backend
from credax.training._update._trainer import Trainer


class Stream(enum.IntEnum):
    """Independent sources of randomness. Stored runs rely on the numbers."""

    MODEL = 0
    WARM_START = 1
    METHOD = 2
    TRAIN = 3
    EVAL = 4
    SELECT = 5
    AUDIT = 6


class Experiment:
    """What a config describes, built on first use: an export needs no data files."""

    def __init__(self, config: Config):
        config = dataclasses.replace(
            config, task_options=with_names(config.task_options)
        )
        # The round trip checks the types in a config that was built in Python.
        self.config = with_rates(from_mapping(Config, dataclasses.asdict(config)))
        self._given = self.config  # Before it is completed.

    @functools.cached_property
    def method(self) -> Method:
        name, given = self.config.method, self.config.method_options
        options = with_critic_rate(name, given, self.config.model)
        return make_method(name, options, "method_options.")

    @functools.cached_property
    def weigher(self) -> Method | None:
        """The method that weighs the warm start's demonstrations, if any does."""
        name = self.config.warm_start.weights
        if not name:
            return None
        method = self.method if name == self.config.method else make_method(name, {})
        if not isinstance(method, ImitationWeights):
            raise InputError(
                f"warm_start.weights is {name}, which has no imitation_weights; "
                "abseeker and searchart do"
            )
        return method

    @property
    def evaluating_method(self) -> Evaluation | None:
        return self.method if isinstance(self.method, Evaluation) else None

    @functools.cached_property
    def judge(self) -> Judge:
        cls = find_class("judge", self.config.judge, JUDGES, Judge)
        if cls is ExactJudge and self.config.judge_options:
            raise InputError("judge_options need a judge; set judge to local or openai")
        return from_mapping(cls, self.config.judge_options, "judge_options.")

    @functools.cached_property
    def task(self) -> Task:
        return self._task({})

    @functools.cached_property
    def held_out_sets(self) -> dict[str, Task]:
        """Returns the held-out tasks by name, which is "" without `eval.sets`."""
        sets = {k: self._task(x).held_out for k, x in self.config.eval.sets.items()}
        return sets or {"": self.task.held_out}

    def _task(self, changes: Mapping[str, Any]) -> Task:
        cls = find_class("task", self.config.task, TASKS, Task)
        options = {**self.config.task_options, **changes}
        if issubclass(cls, TextTask):
            if self.tokenizer is None:
                raise InputError(
                    f"task {self.config.task} needs a model.pretrained with a tokenizer"
                )
            options = options | {"tokenizer": self.tokenizer}
        return from_mapping(cls, options, "task_options.")

    @functools.cached_property
    def tokenizer(self) -> Tokenizer | None:
        pretrained = self.config.model.pretrained
        return load_tokenizer(pretrained) if pretrained else None

    @property
    def architecture(self) -> TransformerConfig:
        return as_run(self._shape, self.config.model)

    def settle_dtype(self, stored: str = AUTO) -> None:
        """Names the config's dtype: as given, else as stored, else the device's."""
        model = self.config.model
        if model.dtype == AUTO:
            dtype = self.architecture.dtype if stored == AUTO else stored
            model = dataclasses.replace(model, dtype=dtype)
        self.config = dataclasses.replace(self.config, model=model)

    @property
    def backend(self) -> Backend:
        task = self.task
        is_small = task.jittable and not is_large(
            self.config, self.architecture, task.spec
        )
        return TRACED if is_small else ENGINE

    def footprint(
        self, config: Config | None = None, method: Method | None = None
    ) -> Footprint:
        """Estimates the memory, optionally with another mesh or method."""
        given = config or self.config, self.architecture, self.task.spec
        return footprint(*given, method=method or self.method, backend=self.backend)

    @functools.cached_property
    def _shape(self) -> TransformerConfig:
        options = self.config.model
        if options.pretrained:
            return pretrained_shape(options)
        return new_shape(options, self.task.spec)

    def check(self) -> None:
        """Completes the config, chooses the mesh, and checks that the run fits."""
        self.complete()
        mesh = fitted_mesh(self.config, self.footprint)
        self.config = dataclasses.replace(self.config, mesh=mesh)
        check_mesh(self.config)
        try:
            check_memory(self.footprint())
        except InputError as error:
            raise InputError(f"{error}{longest_prompt(self.task)}") from error

    def complete(self) -> None:
        """Checks that the parts can train together, and completes the config."""
        config, method, judge, task = self.config, self.method, self.judge, self.task
        check_group_size(method, config.group_size, config.method)
        check_update(config, method)
        with self.playing():  # A check may step the task.
            check_method(method, task, judge)
            if self.weigher:
                check_fit(self.weigher, task, judge)
        check_task(config, method, task)
        check_model(config, task, self._shape)
        self.config = dataclasses.replace(
            config,
            loss=config.loss.settled(method.paper_loss),
            task_options=_options(task),
            method_options=_options(method),
            judge_options=_options(judge),
        )

    @functools.cached_property
    def code(self) -> dict[str, str]:
        """A digest of each function and class that the user brings."""
        method = self.method._inner
        parts = {"the method": method, "the task": self.task, "the judge": self.judge}
        functions = (
            self.task.user_functions if isinstance(self.task, UsesFunctions) else {}
        )
        own = {k: type(x) for k, x in parts.items() if not is_built_in(type(x))}
        return {k: code_digest(x) for k, x in (own | functions).items()}

    @property
    def rules(self) -> list[str]:
        """A digest of credax's own code for each method that the run uses."""
        inner = self.method._inner
        methods = self.method, None if inner is self.method else inner, self.weigher
        return [rule_digest(type(method)) for method in methods if method]

    @property
    def asks_judge(self) -> bool:
        return bool(self.method.criteria or (self.weigher and self.weigher.criteria))

    def connect(self, *, judge: bool = False) -> None:
        """Tries any server, and loads any further model, where it will be used.

        That includes the `judge`'s, even if the config's method does not ask it.
        """

        def connect() -> None:
            sets = self.held_out_sets.values() if self.config.eval.sets else ()
            judges = [self.judge] * ((judge or self.asks_judge) and is_first())
            for part in [self.task, *sets, *judges]:
                if isinstance(part, Remote):
                    part.check_connection()

        # A token task's judge is compiled into the update of every process.
        with jax.set_mesh(None) if self.task.jittable else on_mesh(self.config.mesh):
            from_all(connect)

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Closes the tasks at the end."""
        sets = self.held_out_sets.values() if self.config.eval.sets else ()
        with contextlib.ExitStack() as closing:
            for task in (self.task, *sets):
                if isinstance(task, Closes):
                    closing.callback(task.close_environments)
            yield

    def with_default_options(self) -> Config:
        return dataclasses.replace(
            self.config,
            task_options=_defaults(self.task),
            method_options=_defaults(self.method),
            judge_options=_defaults(self.judge),
        )

    def reseeded(self, seed: int) -> Self:
        """The same task and method, with other keys and problems."""
        twin = copy.copy(self)
        twin.config = dataclasses.replace(self.config, seed=seed)
        return twin

    def variant(self, config: Config) -> "Experiment":
        """Returns another config's experiment, which reuses what both share."""
        other = Experiment(config)
        built = {
            "tokenizer": ("model",),
            "task": ("model", "task", "task_options"),
            "judge": ("judge", "judge_options"),
        }
        for part, sections in built.items():
            if all(
                getattr(other.config, x) == getattr(self._given, x) for x in sections
            ):
                setattr(other, part, getattr(self, part))
        return other

    def trainer(self, before_change: Callable[[], None] = lambda: None) -> Trainer:
        parts = self.config, self.task, self.method, self.judge
        return Trainer(*parts, backend=self.backend, before_change=before_change)

    def key(self, stream: Stream) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.config.seed), int(stream))

    def problems(
        self, stream: Stream, task: Task, start: int, count: int
    ) -> np.ndarray:
        """Items `start ...` of an endless series of shuffles of the task's pool."""
        places, size = np.arange(start, start + count), task.spec.num_problems
        if size is None:
            return places
        epochs = range(places[0] // size, places[-1] // size + 1)
        seeds = ([self.config.seed, int(stream), epoch] for epoch in epochs)
        order = np.concatenate(
            [np.random.default_rng(s).permutation(size) for s in seeds]
        )
        return order[places - epochs[0] * size]

    def inputs(
        self, stream: Stream, task: Task, step: int, size: int
    ) -> tuple[jax.Array, jax.Array]:
        """The key and the `size` problems of a stream's step."""
        done = step if stream is Stream.EVAL else step - 1  # Training counts from 1.
        problems = self.problems(stream, task, done * size, size)
        return jax.random.fold_in(self.key(stream), step), jnp.asarray(problems)

    def load_model(self) -> tuple[Backbone, Params]:
        """The model as it is before any training."""
        return load_model(self.key(Stream.MODEL), self.config.model, self.architecture)


def _options(instance: Any) -> dict[str, Any]:
    """All options, defaults included, so that a stored config is complete."""
    names = option_fields(instance)
    return {name: getattr(instance, name) for name in names if name != "tokenizer"}


def _defaults(instance: Any) -> dict[str, Any]:
    fields = option_fields(instance).values()
    made = {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
    return made | {
        f.name: f.default for f in fields if f.default is not dataclasses.MISSING
    }
