"""The control that wraps any method."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from credax._core.checks import InputError
from credax.methods._method import Credit, Method
from credax.methods._protocols import uses_advantages
from credax.methods._registry import built_in, make_method
from credax.rollout import Probes
from credax.trajectory import Trajectory


def _inners(name: str, default: Any = None) -> Any:
    return property(lambda self: getattr(self._inner, name, default))


@built_in("shuffled")
class Shuffled(Method):
    """The control for any method: its credit, dealt at random among an episode's turns.

    If this does as well as the method, it does not matter which turn gets what. Credit
    that varies within a turn is first averaged over the turn. Loss weights stay put.

    Cost: the other method's.
    Fidelity: a control.

    Attributes:
        method: A name, as in a config; or, from Python, a `Method`.
        options: That method's options, if it is given by name.
    """

    method: str | Method = "lapo"
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not uses_advantages(self._inner):
            raise InputError(
                f"{type(self._inner).__name__} trains on no advantages, so there is "
                "nothing to shuffle"
            )

    @functools.cached_property
    def _inner(self) -> Method:
        if isinstance(self.method, Method):
            return self.method
        return make_method(str(self.method), self.options, "method_options.options.")

    needs = _inners("needs")
    criteria, min_group_size = _inners("criteria"), _inners("min_group_size")
    on_policy, paper_loss = _inners("on_policy"), _inners("paper_loss")
    filters_pool, select = _inners("filters_pool", False), _inners("select")
    check, collect = _inners("check"), _inners("collect")
    init, prepare, update = _inners("init"), _inners("prepare"), _inners("update")

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        credit = self._inner.credit(key, state, probes, trajectory)
        mask = trajectory.turn_mask
        by_turn = trajectory._turn_means(credit.advantages)
        luck = jax.random.uniform(jax.random.fold_in(key, 2**31), mask.shape)
        dealt = jnp.take_along_axis(by_turn, jnp.where(mask, luck, 2).argsort(-1), -1)
        # Extra episodes are dropped, since their credit would still be well placed.
        names = "weights", "evidence", "metrics", "state"
        kept = {name: getattr(credit, name) for name in names}
        return Credit.from_turns(trajectory, dealt, **kept)
