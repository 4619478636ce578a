"""What a comparison is made of. All of it is checked before any run."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from credax._core.checks import InputError, check_range
from credax._core.functions import with_names
from credax._core.options import find_class, option_fields
from credax.methods import METHODS, Method
from credax.training import Config, Experiment, changed, possible_meshes

# Of which the arms get equal amounts.
MEASURES: tuple[str, ...] = ("updates", "tokens")
RATE = "optimizer.learning_rate"
_OWN = ("method", "seed", "steps", "eval")  # What no arm or grid may change.


@dataclasses.dataclass(frozen=True)
class Arm:
    """A method with its options: one row of a comparison.

    Attributes:
        name: Tells it from the other arms.
        label: For tables; by default the name.
        method: As in a config; by default the name.
        options: The method's; by default the config's, if that names the same method.
        changes: To the config, by dotted name. Those to `task_options` hold for the
            updates alone, so that all arms share the warm start and the evaluation.
        pace: Multiplies the learning rate.
    """

    name: str
    label: str = ""
    method: str = ""
    options: Mapping[str, Any] | None = None
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pace: float = 1.0

    @property
    def title(self) -> str:
        return self.label or self.name


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """`compare` describes the fields, but for `cautious`.

    That is False for a comparison that was begun when a grid chose by the mean alone.
    It keeps its choices, and the columns of its tables.
    """

    config: Config
    arms: tuple[Arm, ...]
    seeds: tuple[int, ...]
    tuning_seeds: tuple[int, ...]
    grid: Mapping[str, Sequence[Any]]
    metric: str
    watched: tuple[str, ...]
    cautious: bool

    def __post_init__(self) -> None:
        names = [arm.name for arm in self.arms]
        if not names or len(set(names)) < len(names):
            raise InputError(f"name one method or more, and each once; got {names}")
        check_range("the number of seeds", len(self.seeds), 1)
        check_range("the number of tuning_seeds", len(self.tuning_seeds), 1)
        check_range("steps", self.config.steps, 1)
        everyone = [*self.seeds, *self.tuning_seeds]
        if len(set(everyone)) < len(everyone):
            raise InputError("the seeds and the tuning seeds must all differ")
        for name in [*self.grid, *(x for arm in self.arms for x in arm.changes)]:
            if name.partition(".")[0] in _OWN:
                raise InputError(f"{name} cannot differ within a comparison")
        for name, values in self.grid.items():
            if not isinstance(values, list | tuple) or not values:
                raise InputError(f"the grid needs a list for {name}, got {values!r}")
            if not any(name in self.grid_of(arm) for arm in self.arms):
                raise InputError(f"the grid names {name}, which no method has")

    @functools.cached_property
    def base(self) -> Experiment:
        """Whose task is shared by all runs that do not change it."""
        return Experiment(self.config_of(dataclasses.replace(self.arms[0], changes={})))

    def on_one_mesh(self) -> "Design":
        """Returns the design with the mesh that its most demanding arm needs."""
        if len(possible_meshes(self.config)) == 1:
            mesh = possible_meshes(self.config)[0]
        else:
            experiments = [self.base.variant(self.config_of(arm)) for arm in self.arms]
            for experiment in experiments:
                experiment.check()
            mesh = max((x.config.mesh for x in experiments), key=lambda x: x.fsdp)
        return dataclasses.replace(
            self, config=dataclasses.replace(self.config, mesh=mesh)
        )

    def grid_of(self, arm: Arm) -> dict[str, list[Any]]:
        """Returns the grid without options that the arm lacks or sets itself."""
        cls = find_class("method", arm.method or arm.name, METHODS, Method)
        own = set(option_fields(cls)) - set(arm.options or ())
        return {
            name: list(values)
            for name, values in self.grid.items()
            if name not in arm.changes
            and (not name.startswith("method_options.") or name.split(".")[1] in own)
        }

    def config_of(self, arm: Arm, point: Mapping[str, Any] | None = None) -> Config:
        config, method = self.config, arm.method or arm.name
        options = config.method_options if method == config.method else {}
        config = dataclasses.replace(
            config,
            task_options=with_names(config.task_options),
            method=method,
            method_options=dict(options if arm.options is None else arm.options),
        )
        return changed(config, {**arm.changes, **(point or {})})
