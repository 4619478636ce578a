"""What an experiment is made of. All of it is fixed before any arm is run."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from credax.audit import DEFAULT_CONFIG
from credax.methods import Method
from credax.methods._registry import make_method
from credax.rollout import Policy
from credax.tasks import Task
from credax.training import Config
from credax.training._defaults import with_rates

# Arms are compared at equal amounts of each, in the order of a curve's columns.
MEASURES: tuple[str, ...] = ("updates", "tokens")


@dataclasses.dataclass(frozen=True)
class Arm:
    """One method with its options. Tables that share a setting share its runs.

    Attributes:
        name: Names its file of raw numbers.
        label: Names it in tables.
        method: As in a config.
        options: The method's.
        aggregation: Of the loss, where the method's paper prescribes one.
        task_options: Laid over the setting's, for training alone.
        imitation: Weighs the warm start, as `warm_start.weights`; such arms share one.
        cost: Of a run, roughly, as a multiple of the baseline's; for the estimate.
        pace: Multiplies the setting's learning rates.
    """

    name: str
    label: str
    method: str
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    aggregation: str | None = None
    cost: float = 1.0
    task_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    imitation: str = ""
    pace: float = 1.0

    @property
    def is_oracle(self) -> bool:
        return "oracle" in (self.name, self.method)

    def build(self) -> Method:
        return make_method(self.method, self.options)

    def variant(self, name: str, label: str, **options: Any) -> "Arm":
        return dataclasses.replace(
            self,
            name=f"{self.name}_{name}",
            label=f"{self.label}, {label}",
            options={**self.options, **options},
        )

    def shuffled(self) -> "Arm":
        """The control: the same credit, dealt at random among an episode's turns."""
        return dataclasses.replace(
            self,
            name=f"{self.name}_shuffled",
            label=f"{self.label}, shuffled",
            method="shuffled",
            options={"method": self.method, "options": dict(self.options)},
        )

    def with_noisy_judge(self) -> "Arm":
        """For a method that reads labels: a fifth of them are wrong."""
        return self.variant("noisy", "20% wrong", noise=0.2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """The conditions under which arms are compared.

    Attributes:
        name: Names its folder of raw numbers.
        config: The task, the model, the one warm start, the updates and the evaluation.
        token_budget: Where runs are compared at equal model tokens.
        learning_rates: The grid from which each arm's is chosen.
        tuning_seeds: The seeds that choose it.
        seeds: The seeds that are reported.
        run_seconds: Of one compiled run of the baseline, roughly; for the estimate.
        watched: Further metrics to report, with their titles: an `eval/` one at the
            end of a run, or the mean of another over it, for arms that have it.
        also_evaluated: By name, other task options under which each policy is also
            evaluated, as `eval/NAME/...`.
    """

    name: str
    config: Config
    token_budget: int
    learning_rates: tuple[float, ...]
    tuning_seeds: tuple[int, ...]
    seeds: tuple[int, ...]
    run_seconds: float
    watched: Mapping[str, str] = dataclasses.field(default_factory=dict)
    also_evaluated: Mapping[str, dict[str, Any]] = dataclasses.field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        if len(self.seeds) < 5 or set(self.seeds) & set(self.tuning_seeds):
            raise ValueError(
                "a setting needs 5 seeds or more, apart from the tuning seeds"
            )

    def config_of(self, arm: Arm) -> Config:
        """Arms differ in their loss only by `aggregation`, whatever their papers'."""
        config = with_rates(self.config)
        loss, warm_start = config.loss.settled(), config.warm_start
        return dataclasses.replace(
            config,
            task_options=self.config.task_options | dict(arm.task_options),
            warm_start=dataclasses.replace(warm_start, weights=arm.imitation),
            method=arm.method,
            method_options=dict(arm.options),
            loss=dataclasses.replace(
                loss, aggregation=arm.aggregation or loss.aggregation
            ),
        )


class Claim(NamedTuple):
    """That one arm beats another, in success or by a higher `watched` metric.

    A lead under `effect` would not matter. `at_start` compares the warm starts.
    """

    better: Arm
    worse: Arm
    effect: float = 0.02
    metric: str = "success"
    at_start: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Paper:
    """What a paper published, to stand beside our own figures.

    Attributes:
        citation: Its name and identifier.
        measured: The model, the benchmark and the metric of its figures.
        figures: By arm name, as text that says how well each is sourced.
        fidelity: How closely our formulas follow it.
        reconstructed: Whether they are ours, so that findings are about our version
            only.
        claims: What its small-scale check tests.
    """

    citation: str
    measured: str
    figures: Mapping[str, str]
    fidelity: str
    reconstructed: bool = False
    claims: tuple[Claim, ...]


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
    """One experiment. The first arm is the baseline, and one must be the oracle.

    Attributes:
        name: As given on the command line.
        title: Of its page.
        setting: The conditions.
        arms: The rows.
        notes: What a reader must know about the arms; no figures.
        audit: Whose figures stand beside the training results, if any.
        paper: The paper that it replicates, if any.
        check: A further measurement, if any.
    """

    name: str
    title: str
    setting: Setting
    arms: tuple[Arm, ...]
    notes: tuple[str, ...] = ()
    audit: Audit | None = None
    paper: Paper | None = None
    check: Check | None = None

    def __post_init__(self) -> None:
        if not any(arm.is_oracle for arm in self.arms):
            raise ValueError(f"table {self.name} needs the oracle as a reference")

    @property
    def audited_arms(self) -> tuple[Arm, ...]:
        return (self.audit.arms or self.arms) if self.audit else ()
