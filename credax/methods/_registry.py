"""Methods by name, and the control that wraps any of them."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from credax._options import InputError, as_input_error, find_class, from_mapping
from credax.judges import Criterion, Judge
from credax.methods._answer_gain import IGPO, LAPO, ShapleyTurns
from credax.methods._beyond_turns._attrimem import AttriMem
from credax.methods._beyond_turns._copes import CoPES
from credax.methods._beyond_turns._lca import LCA
from credax.methods._beyond_turns._skillrise import SkillRise
from credax.methods._difference import DifferenceRewards
from credax.methods._group import GRPO, RLOO, DrGRPO
from credax.methods._method import Credit, Method
from credax.methods._monte_carlo import MonteCarlo
from credax.methods._oracle import Oracle
from credax.methods._papers._abseeker import ABSeeker
from credax.methods._papers._capf import CAPF
from credax.methods._papers._counterfactual_shapley import CounterfactualShapley
from credax.methods._papers._iapo import IAPO
from credax.methods._papers._pool_filters import S3R1, SearchArt
from credax.methods._papers._prover import ProVer
from credax.methods._papers._scribe import SCRIBE
from credax.methods._papers._spader import SPADER
from credax.methods._papers._taspo import TASPO
from credax.methods._ppo import PPO
from credax.methods._teams._blame import RewardAndBlame
from credax.methods._teams._c3 import C3
from credax.methods._teams._ccpo import CCPO, SEPO, CCPOVoting
from credax.methods._teams._dac import DAC
from credax.methods._teams._ilr import ILR
from credax.methods._teams._marginal import MarginalPG, MaskedCritic
from credax.methods._teams._shapley import AgentShapley
from credax.methods._teams._sharp import SHARP
from credax.methods._turns import MTGRPO, GiGPO, TurnRLOO
from credax.rollout import Policy, Probes
from credax.tasks import Task
from credax.trajectory import Trajectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shuffled(Method):
    """The control for any method: its credit, dealt at random among an episode's turns.

    If this does as well as the method, it does not matter which turn gets what. Credit
    that varies within a turn is first averaged over the turn. Loss weights stay put.

    Attributes:
        method: A name, as in a config; or, from Python, a `Method`.
        options: That method's options, if it is given by name.
    """

    method: str | Method = "lapo"
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("needs", "min_group_size", "paper_loss", "_takes_kl_reward"):
            object.__setattr__(self, name, getattr(self._inner, name))
        if not self._inner._uses_advantages:
            raise InputError(
                f"{type(self._inner).__name__} trains on no advantages, so there is "
                "nothing to shuffle"
            )

    @functools.cached_property
    def _inner(self) -> Method:
        if isinstance(self.method, Method):
            return self.method
        return make_method(str(self.method), self.options, "method_options.options.")

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return self._inner.criteria

    @property
    def filters_pool(self) -> bool:
        return self._inner.filters_pool

    @property
    def needs_reference(self) -> bool:
        return self._inner.needs_reference

    @property
    def on_policy(self) -> bool:
        return self._inner.on_policy

    def check(self, task: Task) -> None:
        self._inner.check(task)

    def init(self, key: jax.Array, policy: Policy) -> Any:
        return self._inner.init(key, policy)

    def prepare(self, state: Any, probes: Probes) -> Any:
        return self._inner.prepare(state, probes)

    def select(self, key: jax.Array, probes: Probes) -> jax.Array:
        return self._inner.select(key, probes)

    def collect(self, key: jax.Array, state: Any, probes: Probes) -> Trajectory:
        return self._inner.collect(key, state, probes)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        credit = self._inner.credit(key, state, probes, trajectory)
        mask = trajectory.turn_mask
        by_turn = trajectory._turn_means(credit.advantages)
        luck = jax.random.uniform(jax.random.fold_in(key, 2**31), mask.shape)
        dealt = jnp.take_along_axis(by_turn, jnp.where(mask, luck, 2).argsort(-1), -1)
        # Extra episodes are dropped, since their credit would still be well placed.
        kept = {n: getattr(credit, n) for n in ("weights", "evidence", "metrics")}
        return Credit.from_turns(trajectory, dealt, **kept)

    def update(
        self, key: jax.Array, state: Any, trajectory: Trajectory, credit: Credit
    ) -> Any:
        return self._inner.update(key, state, trajectory, credit)


METHODS: dict[str, type[Method]] = {
    "grpo": GRPO,
    "rloo": RLOO,
    "lapo": LAPO,
    "shapley": ShapleyTurns,
    "dr_grpo": DrGRPO,
    "turn_rloo": TurnRLOO,
    "ppo": PPO,
    "gigpo": GiGPO,
    "igpo": IGPO,
    "mt_grpo": MTGRPO,
    "monte_carlo": MonteCarlo,
    "difference": DifferenceRewards,
    "iapo": IAPO,
    "taspo": TASPO,
    "prover": ProVer,
    "capf": CAPF,
    "spader": SPADER,
    "abseeker": ABSeeker,
    "scribe": SCRIBE,
    "s3_r1": S3R1,
    "searchart": SearchArt,
    "counterfactual_shapley": CounterfactualShapley,
    "agent_shapley": AgentShapley,
    "sharp": SHARP,
    "ccpo": CCPO,
    "ccpo_voting": CCPOVoting,
    "sepo": SEPO,
    "reward_and_blame": RewardAndBlame,
    "marginal_pg": MarginalPG,
    "masked_critic": MaskedCritic,
    "dac": DAC,
    "ilr": ILR,
    "c3": C3,
    "attrimem": AttriMem,
    "skillrise": SkillRise,
    "lca": LCA,
    "copes": CoPES,
    "oracle": Oracle,
    "shuffled": Shuffled,
}


def make_method(name: str, options: Mapping[str, Any], prefix: str = "") -> Method:
    """Builds a built-in method, or `module:Class`. Errors put `prefix` on options."""
    return from_mapping(find_class("method", name, METHODS, Method), options, prefix)


def check_fit(method: Method, task: Task, judge: Judge) -> None:
    if not (task._playable or method._has_loss):
        raise InputError(f"{task._name} holds recorded episodes, and cannot be played")
    with as_input_error():
        method.check(task)
        for criterion in method.criteria:
            judge.check(task, criterion)


def methods_that_fit(task: Task, judge: Judge) -> list[str]:
    """The built-in methods that can train on a task, with their default options."""
    names = []
    for name, cls in METHODS.items():
        with contextlib.suppress(InputError):
            check_fit(cls(), task, judge)
            names.append(name)
    return names
