"""The exact audit, of a task whose episodes can all be listed."""

import concurrent.futures
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from credax._core.checks import InputError, check_range
from credax.audit._methods import fitting
from credax.audit._sampler import Draws, Plain, Sampler
from credax.audit._statistics import Figures, at_equal_tokens, compare
from credax.audit._truth import Truth
from credax.judges import ExactJudge
from credax.methods import Method
from credax.rollout import Enumerated
from credax.training import (
    Config,
    Experiment,
    LossConfig,
    MeshConfig,
    ModelConfig,
    Progress,
    Stream,
    Trainer,
    WarmStartConfig,
    cache_folder,
    warm_start,
)

DEFAULT_CONFIG = Config(
    task_options={
        "num_entities": 4,
        "min_hops": 1,
        "max_hops": 2,
        "max_searches": 3,
        "legal_only": True,
        "terse": True,
        "link_reward": 0.1,
        "haste": 0.6,
        "distraction": 0.5,
    },
    batch_size=2,
    model=ModelConfig(width=32, num_heads=2, num_kv_heads=1, mlp_width=64),
    warm_start=WarmStartConfig(steps=400, batch_size=32),
)

# The parts of a config that the audit uses.
SECTIONS = (
    "task",
    "task_options",
    "model",
    "warm_start",
    "seed",
    "batch_size",
    "group_size",
    "micro_batch_size",
    "temperature",
)
_MAX_UPDATES = 64
_MAX_GRADIENT_ENTRIES = 2**28


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scores:
    """Every method's figures under one policy.

    Attributes:
        expected_return: The policy's, exactly.
        update_tokens: What each update may spend.
        exact_gain: The gain of a step along the true gradient. It is no bound, since
            that is not the best direction for a given KL.
        methods: The figures, by name.
    """

    expected_return: float
    update_tokens: float
    exact_gain: float
    methods: dict[str, Figures]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What `audit` returns.

    Attributes:
        settings: The config, the methods, the tree's size and the audit's options.
        weak: The scores under the warm-started policy.
        stronger: Those under a policy halfway from there to the best return.
    """

    settings: dict[str, Any]
    weak: Scores
    stronger: Scores

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values. The weak policy's scores stand at the top level."""
        plain = dataclasses.asdict(self)
        return {"format_version": 1} | plain.pop("weak") | plain


def audit(
    methods: Mapping[str, Method],
    config: Config = DEFAULT_CONFIG,
    *,
    prompts: int = 12,
    batches: int = 512,
    budget: int = 2,
    kl: float = 1e-3,
    aggregation: str = "constant",
    skip_unfit: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Report:
    """Compares each method's gradients with the exact one, under two policies.

    Gradients come from the trainer's own code: on-policy, with the method's state
    frozen and no KL or entropy term. All methods get the same random keys.

    Args:
        methods: The methods, by the names that the report will use.
        config: Gives the task, the model, its warm start, the batch and group sizes,
            the temperature and the seed. Its method, judge, loss and optimiser are not
            used.
        prompts: How many fixed problems are enumerated; see `rollout.Enumerated`.
        batches: The independent batches for each method and policy, at least 48.
        budget: An update may spend as many tokens as playing this many batches.
        kl: The size of the updates whose gain is measured.
        aggregation: Of the loss. The others add a bias of their own to `constant`'s.
        skip_unfit: Whether to leave out methods that the task cannot serve, instead of
            refusing them.
        cache_dir: Where warm starts are shared, as for `train`.
        quiet: Whether to hide progress.

    Raises:
        ValueError: Before any long work, if an option is wrong or the task too large.
    """
    check_range("batches", batches, 48)
    check_range("budget", budget, 1, batches // 3)
    check_range("kl", kl, 1e-5, 0.1)
    loss = LossConfig(aggregation=aggregation, kl_weight=0)
    # A stand-in, for the config's checks; the audited methods have their own.
    changes: dict[str, Any] = {
        "method": "rloo" if config.group_size > 1 else "monte_carlo",
        "method_options": {},
        "loss": loss,
        "mesh": MeshConfig(data=1, fsdp=1),
    }
    experiment = Experiment(dataclasses.replace(config, **changes))
    task = Enumerated(experiment.task, prompts, seed=config.seed)
    progress = Progress(quiet)
    methods, left_out = fitting(methods, task, config, ExactJudge(), skip_unfit)
    for name, reason in left_out.items():
        progress.say(f"leaving out {name}: {reason}")
    experiment.check()
    config, cache = experiment.config, cache_folder(cache_dir, config.warm_start)
    backbone, params = experiment.load_model()
    if (size := sum(x.size for x in params.values())) * batches > _MAX_GRADIENT_ENTRIES:
        raise InputError(
            f"{batches} gradients of {size:,} parameters are past the audit's limit of "
            f"{_MAX_GRADIENT_ENTRIES:,} numbers; use a smaller model or fewer batches"
        )

    progress.say(f"auditing on {len(task.tree.episodes):,} episodes of {config.task}")
    if config.warm_start.steps:
        params = warm_start(experiment, backbone, params, cache, progress)
    truth = Truth(task.tree, backbone, params, config.temperature)
    weak = ravel_pytree(params)[0]
    episodes = budget * config.batch_size * config.group_size
    policies = [_Subject(truth, x, episodes, kl) for x in (weak, truth.stronger(weak))]
    plain = Plain(Trainer(config, task, experiment.method), backbone)
    key = experiment.key(Stream.TRAIN)
    draws = [Draws(plain, key, truth.unravel(p.at), batches) for p in policies]

    def measure(name: str) -> list[Figures]:
        sampler, figures = Sampler(plain, methods[name]), []
        for policy, drawn in zip(policies, draws, strict=True):
            gradients, tokens = sampler.gradients(drawn)
            if broken := (~np.isfinite(gradients).all(-1)).sum():
                raise InputError(
                    f"the gradient of {name} is not finite in {broken} of {batches} "
                    "batches; does it divide by the spread of a tied group?"
                )
            figures.append(policy.figures(gradients, tokens))
        return figures

    # While one method compiles, another runs. Those with the most to compile go first.
    names = sorted(methods, key=lambda name: plain.collects_for(methods[name]))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results, steps = (
            pool.map(measure, names),
            progress.track("methods", 0, len(names)),
        )
        figures = {names[step - 1]: next(results) for step in steps}
    scores = [
        policy.scores({name: figures[name][index] for name in methods})
        for index, policy in enumerate(policies)
    ]
    settings = {name: dataclasses.asdict(config)[name] for name in SECTIONS} | {
        "methods": {name: repr(method) for name, method in methods.items()},
        "prompts": task.spec.num_problems,
        "episodes": len(task.tree.episodes),
        "batches": batches,
        "budget": budget,
        "kl": kl,
        "aggregation": aggregation,
    }
    return Report(settings=settings, weak=scores[0], stronger=scores[1])


class _Subject:
    """One policy under audit."""

    def __init__(self, truth: Truth, at: jax.Array, episodes: int, kl: float):
        self.truth, self.at, self.kl = truth, at, kl
        value, gradient = truth.return_and_gradient(at)
        self.value, self.gradient = float(value), np.asarray(gradient)
        if np.ptp(truth.tree.episodes.returns) == 0 or not self.gradient.any():
            raise InputError("the true gradient is 0: no action changes the return")
        self.budget = episodes * truth.mean_tokens(at)

    def figures(self, gradients: np.ndarray, tokens: np.ndarray) -> Figures:
        updates, share = at_equal_tokens(gradients, tokens, self.budget)
        gains = self.truth.gains(self.at, updates[:_MAX_UPDATES], self.kl)
        gains = share * np.array(gains)
        enough = len(gains) > 1
        return Figures(
            **compare(gradients, self.gradient),
            tokens=float(tokens.mean()),
            gain=float(gains.mean()) if enough else None,
            gain_stderr=float(gains.std(ddof=1) / len(gains) ** 0.5)
            if enough
            else None,
        )

    def scores(self, methods: dict[str, Figures]) -> Scores:
        return Scores(
            expected_return=self.value,
            update_tokens=self.budget,
            exact_gain=self.truth.gains(self.at, [self.gradient], self.kl)[0],
            methods=methods,
        )
