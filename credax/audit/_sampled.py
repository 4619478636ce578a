"""The sampled audit: any task that forks, within a budget of time or tokens."""

import dataclasses
import math
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax
import numpy as np

import credax
from credax._core.checks import InputError, check_range
from credax._core.code import code_digest, is_built_in, rule_digest
from credax._core.compilation import Stopwatch, keep_compiled_programs
from credax._core.devices import release_memory
from credax._core.hashing import json_digest
from credax.audit._agreement import joined
from credax.audit._bank import Bank, OtherEpisodes, TooCostly, describe
from credax.audit._findings import BASELINE, Findings, findings_of
from credax.audit._methods import fitting, too_large, with_controls
from credax.audit._notes import Notes
from credax.methods import METHODS, Method
from credax.models import digest
from credax.rollout import Policy
from credax.tasks import Task
from credax.training import (
    Config,
    Experiment,
    Guard,
    Progress,
    Run,
    Stream,
    cache_folder,
    essentials,
    first_policy,
    init_method,
    on_mesh,
)

_MINUTES = 5.0
_FITTING = 0.2  # Of the budget: critics learn the policy before they are checked.
_PROBING = 0.5  # Of the budget, shared by the methods that run the model again.
_SAVE_MINUTES = 1.0
_SECTIONS = (
    "task",
    "model",
    "judge",
    "seed",
    "batch_size",
    "group_size",
    "temperature",
)


class Budget(NamedTuple):
    seconds: float
    tokens: float

    def share(self, seconds: float, tokens: float) -> float:
        return max(seconds / self.seconds, tokens / self.tokens)


def sampled_audit(
    subject: Config | Run,
    methods: Sequence[str] | Mapping[str, Method] | None = None,
    *,
    minutes: float | None = None,
    tokens: int | None = None,
    shuffled: bool = False,
    afresh: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Findings:
    """Compares each method's credit with advantages that forks measure; none trains.

    All methods credit the same episodes. It stops after the batch that uses the budget
    up. The same call carries on where it was stopped, and so does one with more budget.

    Args:
        subject: A config, whose policy is its model after any warm start; or a run.
        methods: Names, or methods by the names to show. By default, all that fit. GRPO
            is the baseline, and is always among them.
        minutes: Of playing and crediting; 5 if there is no budget in `tokens`.
        tokens: That the model may run.
        shuffled: Whether to add each method's shuffled control.
        afresh: Whether to drop what an earlier call measured.
        cache_dir: Where warm starts and the measurements so far are kept.
        quiet: Whether to hide progress.

    Raises:
        ValueError: Before any long work, if an option is wrong or a method that was
            named does not fit.
    """
    minutes = _MINUTES if minutes is None and tokens is None else minutes
    for name, limit in (("minutes", minutes), ("tokens", tokens)):
        check_range(name, 1 if limit is None else limit, 0, strict=True)
    if jax.process_count() > 1:
        raise InputError("an audit runs in one process")
    config = subject.config if isinstance(subject, Run) else subject
    experiment, progress = audited(config), Progress(quiet)
    cache = cache_folder(cache_dir, config.warm_start)
    keep_compiled_programs(cache)
    with on_mesh(config.mesh), experiment.playing():
        chosen = _methods(experiment, config, methods)
        given = experiment.task, config, experiment.judge
        chosen, left_out = fitting(chosen, *given, skip_unfit=methods is None)
        chosen = with_controls(chosen) if shuffled else chosen
        left_out |= too_large(chosen, experiment)
        chosen = {name: x for name, x in chosen.items() if name not in left_out}
        experiment.connect(judge=any(method.criteria for method in chosen.values()))
        if isinstance(subject, Run):
            policy = subject.policy
        else:
            policy = first_policy(experiment, cache, progress)
        folder = cache / "audits" / _identity(experiment, policy, chosen)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if afresh and folder.exists():
                shutil.rmtree(folder)
            budget = Budget(60 * (minutes or math.inf), tokens or math.inf)
            job = Job(experiment, experiment.task, policy, chosen, budget)
            job.run(folder, progress)
    return job.findings(left_out)


def audited(config: Config) -> Experiment:
    """The config's task, model and judge. What only training uses is not checked."""
    check_range("group_size for an audit", config.group_size, 2)
    changes: dict[str, Any] = {"method": BASELINE, "method_options": {}}
    experiment = Experiment(dataclasses.replace(config, **changes))
    experiment.complete()
    experiment.settle_dtype()
    return experiment


class Job:
    """Measures batch after batch. Its notes and its methods' states always agree."""

    def __init__(
        self,
        experiment: Experiment,
        task: Task,
        policy: Policy,
        methods: Mapping[str, Method],
        budget: Budget,
    ):
        self._experiment, self._task, self._budget = experiment, task, budget
        self._methods, self._stopped = (
            dict(methods),
            set[str](),
        )  # Each call tries anew.
        tries = any("lookahead" in method.needs for method in methods.values())
        self._bank, key = Bank(experiment, task, policy, tries), experiment.key
        self._states = {
            name: self._bank.start(x, init_method(key(Stream.METHOD), x, policy))
            for name, x in methods.items()
        }
        self.notes = Notes()

    def run(self, folder: Path, progress: Progress) -> None:
        if resumed := Notes.read(folder, self._states):
            self.notes, self._states = resumed
            progress.say(
                f"carrying on from {len(resumed[0].batches)} batches; see --afresh"
            )

        def save() -> None:
            self.notes.write(folder, self._states)

        with Guard(_SAVE_MINUTES) as guard, guard.saving_at_the_end(save):
            for percent in progress.track(
                "audit", min(int(100 * self._spent), 100), 100
            ):
                while self._spent < percent / 100:
                    self.advance(guard)
                    release_memory()
                    progress.note(f"{len(self.notes.batches):,} batches")
                    if guard.is_due():
                        guard.save(save)
            guard.save(save)

    def advance(self, guard: Guard) -> None:
        """One batch. Whether it is checked, and by whom, follows from earlier ones."""
        notes, began, config = self.notes, time.monotonic(), self._experiment.config
        key, problems = self._experiment.inputs(
            Stream.AUDIT, self._task, len(notes.batches) + 1, config.batch_size
        )
        keys, watch = jax.random.split(key, 3), Stopwatch()
        with watch.running():
            batch = self._bank.play(keys[0], problems)
            spent = int(batch.tokens)
        sums = describe(batch.episodes, self._task.spec.max_action_tokens)
        sums["played"] = np.full(len(problems), spent / len(problems))
        turn_cost = self._budget.share(watch.seconds, spent) / sums["turns"].sum()

        live = [x for x in self._methods if x not in self._stopped]
        learners = [x for x in live if jax.tree.leaves(self._states[x])]
        is_fitting = self._task.can_fork and learners and self._spent < _FITTING
        credits, states, costs = {}, {}, {}
        for name in learners if is_fitting else live:
            used = self._budget.share(*notes.costs.get(name, (0, 0)))
            if (left := self._allowance(name) - used) <= 0:
                continue
            watch = Stopwatch()
            try:
                with watch.running():
                    given = (
                        self._methods[name],
                        self._states[name],
                        left / (turn_cost or 1e-30),
                    )
                    turns, tokens, steps, states[name] = self._bank.credit(
                        keys[1], batch, *given
                    )
                    credits[name] = np.asarray(turns)
            except (OtherEpisodes, TooCostly) as error:
                self._stopped.add(name)
                notes.stopped[name] = str(error)
                continue
            notes.stopped.pop(name, None)
            if not np.isfinite(credits[name]).all():
                raise InputError(
                    f"the credit of {name} is not finite; does it divide by the spread "
                    "of a tied group?"
                )
            is_free = not (tokens or steps > sums["turns"].sum())
            costs[name] = 0 if is_free else watch.seconds, int(tokens)
            sums[f"own/{name}"] = np.square(credits[name], dtype=float).sum((1, 2))
            for unit, amount in (("tokens", tokens), ("steps", steps)):
                sums[f"{unit}/{name}"] = np.full(len(problems), amount / len(problems))
            spent += int(tokens)
        if self._task.can_fork and not is_fitting:
            checks, forked = self._bank.check(keys[2], batch, credits)
            sums, spent = sums | checks, spent + forked

        guard.hold()
        notes.add(sums, time.monotonic() - began, spent, {} if is_fitting else costs)
        self._states |= states
        guard.release()

    def findings(self, left_out: Mapping[str, str]) -> Findings:
        config, notes = dataclasses.asdict(self._experiment.config), self.notes
        settings = {name: config[name] for name in ("task_options", *_SECTIONS)}
        settings |= {"methods": {k: repr(x) for k, x in self._methods.items()}}
        settings |= {"seconds": round(notes.seconds, 1), "tokens": notes.tokens}
        return findings_of(
            joined(notes.batches),
            self._methods,
            left_out=dict(left_out),
            stopped=notes.stopped,
            settings=settings | {"can_fork": self._task.can_fork},
        )

    @property
    def _spent(self) -> float:
        return self._budget.share(self.notes.seconds, self.notes.tokens)

    def _allowance(self, name: str) -> float:
        """The share of the budget that a method may use."""
        costly = [
            other
            for other, method in self._methods.items()
            if other not in self._stopped
            and ("fork" in method.needs or any(self.notes.costs.get(other, ())))
        ]
        return (
            _PROBING / len(costly) if name in costly and name != BASELINE else math.inf
        )


def _methods(
    experiment: Experiment,
    config: Config,
    given: Sequence[str] | Mapping[str, Method] | None,
) -> dict[str, Method]:
    """Builds the methods, baseline first. The config's own gets its options."""

    def built(name: str) -> Method:
        options = config.method_options if name == config.method else {}
        own = dataclasses.replace(config, method=name, method_options=options)
        return experiment.variant(own).method

    if isinstance(given, str):
        raise InputError(f"methods must be a list, such as [{given!r}]")
    if given is None:
        given = [*(x for x in METHODS if x != "shuffled"), config.method]
    named = given if isinstance(given, Mapping) else {x: built(x) for x in given}
    return {BASELINE: built(BASELINE), **named}


def _identity(
    experiment: Experiment, policy: Policy, methods: Mapping[str, Method]
) -> str:
    """Hashes all that decides the measurements, so that none goes stale."""
    options = essentials(experiment.config).items()
    models = policy.model, *policy.own.values()
    code = {
        name: [repr(x), rule_digest(type(x))]
        if is_built_in(type(x))
        else code_digest(x)
        for name, x in methods.items()
    }
    parts = [
        {name: x for name, x in options if name.startswith(_SECTIONS)},
        [
            digest({str(n): x for n, x in enumerate(jax.tree.leaves(model))})
            for model in models
        ],
        [code, experiment.code, experiment.task.fingerprint, credax.__version__],
    ]
    return json_digest(parts, sort_keys=True)[:16]
