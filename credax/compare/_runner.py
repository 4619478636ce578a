"""Makes one run of an arm, with the trainer that `train` uses, and measures it."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from credax._core.checks import check_choice
from credax.compare._design import RATE, Arm, Design
from credax.compare._store import Partial, Point, Record, Wanted, mark
from credax.models import Backbone, Params
from credax.rollout import policy_of
from credax.training import (
    Experience,
    Experiment,
    Guard,
    PoolSelection,
    Progress,
    Stream,
    Trainer,
    Updates,
    faults,
    leak_warning,
    make_evaluator,
    means,
    tokens_spent,
    warm_start,
)

_LONGEST = 10  # A run stops at this many times `steps`, though tokens are left.
_STARTS_KEPT = 64  # Of a token task. On text only one fits in memory.


class _Start(NamedTuple):
    backbone: Backbone
    params: Params
    evaluated: dict[str, dict[str, float]]  # By the kind of evaluation.


class _Parts(NamedTuple):
    """What the runs of an arm share, so that it is compiled once."""

    experiment: Experiment
    trainer: Trainer
    shared: Experiment  # With the task of the warm start and the evaluation.
    evaluate: Callable[..., Any]


class Runner:
    def __init__(self, design: Design, cache: Path, progress: Progress, guard: Guard):
        self._design, self._cache = design, cache
        self._progress, self._guard = progress, guard
        self._parts: dict[str, _Parts] = {}
        self._starts: dict[str, _Start] = {}
        self._connect = functools.cache(Experiment.connect)

    def experiment(self, arm: Arm, point: Mapping[str, Any]) -> Experiment:
        return self._parts_of(arm, point).experiment

    @property
    def experiments(self) -> list[Experiment]:
        return [x for parts in self._parts.values() for x in (parts[0], parts.shared)]

    def run(
        self, wanted: Wanted, budget: int | None, tick: Callable[[float], None]
    ) -> Record:
        """The `budget` may be what the run spends. `tick` hears of each update."""
        parts = self._parts_of(wanted.arm, wanted.point)
        self._connect(parts.experiment)
        start = self._start(parts.shared.reseeded(wanted.seed))
        given = self._design, wanted, parts, start, self._guard, self._progress
        run = _Run(*given, tick)
        run.begin(budget)
        run.run()
        return run.kept

    def _parts_of(self, arm: Arm, point: Mapping[str, Any]) -> _Parts:
        design = self._design
        fixed = {name: x for name, x in point.items() if name != RATE}
        if (name := json.dumps([arm.name, fixed])) not in self._parts:
            experiment = design.base.variant(config := design.config_of(arm, fixed))
            experiment.check()
            experiment.settle_dtype()
            options, shared = design.base.config.task_options, experiment
            if config.task_options != options:
                as_given = dataclasses.replace(config, task_options=options)
                shared = design.base.variant(as_given)
            trainer = experiment.trainer(self._guard.hold)
            self._parts[name] = _Parts(
                experiment, trainer, shared, make_evaluator(shared)
            )
        return self._parts[name]

    def _start(self, experiment: Experiment) -> _Start:
        config = experiment.config
        weigher = repr(experiment.weigher)
        name = repr((config.seed, config.model, config.warm_start, weigher))
        if name not in self._starts:
            if not experiment.backend.is_traced or len(self._starts) == _STARTS_KEPT:
                self._starts.clear()
            backbone, params = experiment.load_model()
            if config.warm_start.steps:
                given = self._cache, self._progress, self._guard
                params = warm_start(experiment, backbone, params, *given)
            self._starts[name] = _Start(backbone, params, {})
        return self._starts[name]


class _Run(Updates):
    """One run, which goes on until its record has all the wanted measures."""

    kept: Record

    def __init__(
        self,
        design: Design,
        wanted: Wanted,
        parts: _Parts,
        start: _Start,
        guard: Guard,
        progress: Progress,
        tick: Callable[[float], None],
    ):
        experiment = parts.experiment.reseeded(wanted.seed)
        super().__init__(experiment, parts.trainer, start.backbone, guard, progress)
        self._design, self._wanted, self._parts = design, wanted, parts
        self._start, self._tick = start, tick
        self._has_warned, self._spent = False, 0
        # So that a grid of learning rates compiles once.
        compiled = self.config.optimizer.learning_rate or 1.0
        self.pace = wanted.arm.pace * wanted.point.get(RATE, compiled) / compiled

    def begin(self, budget: int | None) -> None:
        wanted, key = self._wanted, self.experiment.key
        params = jax.tree.map(jnp.copy, self._start.params)  # An update uses them up.
        self.state = self.trainer.init(key(Stream.METHOD), self.backbone, params)
        self.kept = Record(seed=wanted.seed, options=wanted.point, budget=budget)
        self._partial = Partial(wanted.path, f"{wanted.measures} {budget}")
        if resumed := self._partial.restore(self.state):
            self.state, self.kept = resumed
            self.step = self.kept.updates
            self.progress.say(f"resuming a run from update {self.step}")
        else:
            self.state, counts = PoolSelection(self.trainer, self.backbone).apply(
                key(Stream.SELECT), self.state, self.progress
            )
            self.kept.tokens = counts.get("tokens/filter", 0)

    def steps(self) -> Iterator[int]:
        while not self._is_done():
            yield self.step + 1

    def admit(self, step: int, experience: Experience) -> bool:
        self._spent = self.kept.tokens + int(tokens_spent(experience.metrics))
        if self.kept.budget is not None and self._spent > self.kept.budget:
            self._reach("tokens")
        return not self._is_done()

    def record(self, metrics: dict[str, Any]) -> None:
        kept = self.kept
        kept.tokens, kept.updates = self._spent, self.step
        kept.seconds += self.watch.seconds
        for name, value in metrics.items():
            kept.sums[name] = kept.sums.get(name, 0.0) + float(value)

    def report(self, metrics: dict[str, Any]) -> None:
        for fault in faults(metrics, skips=self.kept.sums["train/skipped"] <= 1):
            self.progress.say(
                f"{self._wanted.arm.title}, seed {self.kept.seed}: {fault}"
            )
        self._tick(self.watch.seconds)

    def measure(self) -> bool:
        config, kept = self.config, self.kept
        if kept.seed in self._design.seeds and self.step % config.eval.every == 0:
            self._point()
        if self.step == config.steps:
            if kept.budget is None:
                kept.budget = kept.tokens
                self._reach("tokens")
            self._reach("updates")
        if self.step == _LONGEST * config.steps:
            self._reach("tokens")
        return False

    def save(self) -> None:
        if self.step:
            self._partial.save(self.state, self.kept)

    def _is_done(self) -> bool:
        return all(
            mark(x, self.kept.budget) in self.kept.at for x in self._wanted.measures
        )

    def _reach(self, measure: str) -> None:
        name = mark(measure, self.kept.budget)
        if measure in self._wanted.measures and name not in self.kept.at:
            self.kept.at[name] = self._point()

    def _point(self) -> Point:
        """Returns the curve's point for the present weights, evaluating once."""
        record, design = self.kept, self._design
        if record.curve and record.curve[-1]["updates"] == record.updates:
            return record.curve[-1]
        found = self._evaluate()
        check_choice("metric", design.metric, found)
        figures = {f"eval/{name}": x for name, x in found.items()}
        figures |= {name: x / record.updates for name, x in record.sums.items()}
        point = {name: float(f"{x:.6g}") for name, x in figures.items()}
        point |= {"updates": record.updates, "tokens": record.tokens}
        point |= {"seconds": round(record.seconds, 2)}
        record.curve.append(point)
        return point

    def _evaluate(self) -> dict[str, float]:
        shared, known = self._parts.shared, self._start.evaluated
        kind = repr(shared.evaluating_method)
        if self.kept.updates or kind not in known:
            policy = policy_of(self._start.backbone, self.state.learner.params)
            seeded = shared.reseeded(self.kept.seed)
            found = means(self._parts.evaluate(policy, seeded, self.starts))
            if (warning := leak_warning(found)) and not self._has_warned:
                self._has_warned = True
                self.progress.say(f"{self._wanted.arm.title}: {warning}")
            if self.kept.updates:
                return found
            known[kind] = found
        return known[kind]
