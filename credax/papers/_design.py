"""What a recipe is made of. All of it is fixed before any arm is run."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from credax import compare
from credax._core.checks import check_choice
from credax.audit import DEFAULT_CONFIG
from credax.data import named_in
from credax.methods import Method, make_method
from credax.rollout import Policy
from credax.tasks import Task
from credax.training import Config, changed

SLOWED_NOTE = (
    "The row at the baseline's rate was added in hindsight. The grid gave that method "
    "twice as much."
)


class Arm(compare.Arm):
    """Tables that share a setting share the runs of their arms."""

    @property
    def is_oracle(self) -> bool:
        return "oracle" in (self.name, self.method)

    def build(self) -> Method:
        return make_method(self.method, self.options or {})

    def variant(self, name: str, label: str, **options: Any) -> "Arm":
        return dataclasses.replace(
            self,
            name=f"{self.name}_{name}",
            label=f"{self.label}, {label}",
            options={**(self.options or {}), **options},
        )

    def on_task(self, **options: Any) -> "Arm":
        """Returns the arm with other task options, for the updates alone."""
        changes = {f"task_options.{name}": x for name, x in options.items()}
        return dataclasses.replace(self, changes={**self.changes, **changes})

    def at_rate(self, rate: float) -> "Arm":
        """Returns the arm at a fixed learning rate, with no grid."""
        changes = {**self.changes, "optimizer.learning_rate": rate}
        return dataclasses.replace(self, changes=changes)

    def slowed(self, rate: float) -> "Arm":
        """A second row, at the rate that the grid chose for the baseline."""
        return self.variant("slowed", "at the baseline's rate").at_rate(rate)

    def shuffled(self) -> "Arm":
        """The control: the same credit, dealt at random among an episode's turns."""
        return dataclasses.replace(
            self,
            name=f"{self.name}_shuffled",
            label=f"{self.label}, shuffled",
            method="shuffled",
            options={"method": self.method, "options": dict(self.options or {})},
        )

    def with_noisy_judge(self) -> "Arm":
        """Returns the arm with a fifth of its judge's labels wrong."""
        return self.variant("noisy", "20% wrong", noise=0.2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """The conditions under which arms are compared.

    Attributes:
        name: Names its folder of runs.
        config: The task, the model, the warm start, the updates and the evaluation.
        token_budget: Where runs are compared at equal model tokens.
        seeds: The seeds that are reported.
        learning_rates: The grid from which each arm's is chosen, or else the config's.
        tuning_seeds: The seeds that choose it.
        watched: Further metrics to report, with their titles: an `eval/` one at the
            end of a run, or the mean of another over it, for arms that have it.
        metric: What is compared.
        timed: Whether runs have a core to themselves, so that their times compare.
        make_files: Writes the task's files, and returns the options that name them.
    """

    name: str
    config: Config
    token_budget: int
    seeds: tuple[int, ...]
    learning_rates: tuple[float, ...] = ()
    tuning_seeds: tuple[int, ...] = (100,)
    watched: Mapping[str, str] = dataclasses.field(default_factory=dict)
    metric: str = "success"
    timed: bool = False
    make_files: Callable[[], dict[str, list[str]]] = dict

    @property
    def is_on_text(self) -> bool:
        return bool(self.config.model.pretrained)

    def with_files(self) -> Config:
        options = self.config.task_options | self.make_files()
        return dataclasses.replace(self.config, task_options=options)

    @property
    def shared(self) -> Config:
        """Arms differ in their loss only by their `changes`, whatever their papers'."""
        return dataclasses.replace(self.with_files(), loss=self.config.loss.settled())

    def run(
        self, arms: tuple[Arm, ...], folder: Path, **options: Any
    ) -> compare.Comparison:
        rates = self.learning_rates
        return compare.compare(
            arms,
            self.shared,
            folder / self.name,
            seeds=self.seeds,
            grid={"optimizer.learning_rate": rates} if rates else None,
            tuning_seeds=self.tuning_seeds,
            token_budget=self.token_budget,
            metric=self.metric,
            watched=list(self.watched),
            **options,
        )


class Claim(NamedTuple):
    """A claim that one arm beats another, in success or in a `watched` metric.

    A lead under `effect` would not matter. `at_start` compares the warm starts.
    """

    better: Arm
    worse: Arm
    effect: float = 0.02
    metric: str = "value"
    at_start: bool = False


class Check(NamedTuple):
    """A measurement of the warm-started policy: by name, one value for each sample."""

    title: str
    measure: Callable[[Policy, Task], Mapping[str, Any]]


class Audit(NamedTuple):
    """A task small enough to enumerate, and the arms for it; by default the table's."""

    config: Config = DEFAULT_CONFIG
    arms: tuple[Arm, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """One experiment. The first arm is the baseline, and on tokens one is the oracle.

    Attributes:
        name: As given on the command line.
        title: Of its page.
        setting: The conditions.
        arms: The rows.
        notes: What a reader must know about the arms; no figures.
        audit: Whose figures stand beside the training results, if any.
        claims: A paper's, that it tests.
        check: A further measurement, if any.
    """

    name: str
    title: str
    setting: Setting
    arms: tuple[Arm, ...]
    notes: tuple[str, ...] = ()
    audit: Audit | None = None
    claims: tuple[Claim, ...] = ()
    check: Check | None = None

    @property
    def audited_arms(self) -> tuple[Arm, ...]:
        return (self.audit.arms or self.arms) if self.audit else ()


class Published(NamedTuple):
    """A paper's figure as it is printed there, and where it was read."""

    figure: str
    source: str


class StandIn(NamedTuple):
    """What differs from the paper. It touches the named arms and columns, or all."""

    text: str
    arms: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    def touches(self, arm: str, column: str) -> bool:
        return arm in (self.arms or [arm]) and column in (self.columns or [column])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    """One of a paper's own tables. The first arm is the baseline.

    Attributes:
        name: Tells it from the paper's others.
        title: Says what is measured, and in which unit.
        config: At the paper's size. It names its data as `data:NAME`.
        small: The changes, by dotted name, with which it runs on a CPU.
        arms: The rows.
        columns: By title, the held-out metric without `eval/`; the last is the main
            one.
        unit: What a metric is multiplied by to match the paper: 100 for percent.
        published: By an arm's name, and then by a column's title.
        stand_ins: What could not be had. The cells that they touch are not comparable.
        steps: What a user must do first, such as installing an extra.
        servers: What must be running, at the paper's scale.
        episode: About how large one is, for the plan.
    """

    name: str
    title: str
    config: Config
    small: Mapping[str, Any]
    arms: tuple[Arm, ...] = ()
    columns: Mapping[str, str]
    unit: float = 100.0
    published: Mapping[str, Mapping[str, Published]] = dataclasses.field(
        default_factory=dict
    )
    stand_ins: tuple[StandIn, ...] = ()
    steps: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    episode: "EpisodeSize"

    def __post_init__(self) -> None:
        names = [arm.name for arm in self.arms]
        for arm, figures in self.published.items():
            check_choice("arm", arm, names)
            for column in figures:
                check_choice("column", column, self.columns)

    @property
    def data_sets(self) -> list[str]:
        options = [self.config.task_options, self.config.eval.sets]
        return list(
            dict.fromkeys(named_in([*options, *(x.changes for x in self.arms)]))
        )

    def config_of(self, arm: str) -> Config:
        """Returns the config that trains one arm alone."""
        check_choice("arm", arm, arms := {x.name: x for x in self.arms})
        own = arms[arm]
        method = {"method": own.method, "method_options": dict(own.options or {})}
        return changed(self.config, method | dict(own.changes))


class EpisodeSize(NamedTuple):
    """An episode's size in tokens. The first two fields are near the maximum."""

    context: int
    contexts: int
    typical: int  # Of all its contexts together; a guess.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """A paper's experiments.

    Attributes:
        name: As given on the command line.
        citation: The paper's name and identifier.
        fidelity: How closely our formulas follow it.
        reconstructed: Whether they are ours, so that findings are about our version.
        toys: Tables on token tasks, which try its claims.
        benchmarks: Its own tables.
        lacking: Why one of those two is empty, or what else cannot be run.
    """

    name: str
    citation: str
    fidelity: str
    reconstructed: bool = False
    toys: tuple[Table, ...] = ()
    benchmarks: tuple[Benchmark, ...] = ()
    lacking: str = ""

    @property
    def scales(self) -> list[str]:
        return ["toy"] * bool(self.toys) + ["small", "paper"] * bool(self.benchmarks)
