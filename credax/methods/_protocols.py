"""What a method may do besides giving advantages. It need only have the members."""

from typing import Any, Protocol, runtime_checkable

import jax

from credax.methods._method import Credit, Method
from credax.models import Params
from credax.rollout import Policy, Probes
from credax.trajectory import Trajectory


@runtime_checkable
class Objective(Protocol):
    """A loss of its own, in place of the clipped one, as LCA has."""

    def loss(self, policy: Policy, episodes: Trajectory) -> jax.Array:
        """One for each of `N` episodes. It is always traced, on micro-batches."""


@runtime_checkable
class GradientEstimate(Protocol):
    """A step of plain SGD for which nothing is differentiated, as in CoPES."""

    def estimate_gradient(
        self, state: Any, params: Params, trajectory: Trajectory, credit: Credit
    ) -> Params:
        """An array for each of the trainable `params`, by name."""


@runtime_checkable
class PoolFilter(Protocol):
    """Chooses the problems to train on, once, after the warm start."""

    @property
    def filters_pool(self) -> bool:
        """Whether `select` is to be asked."""

    def select(self, key: jax.Array, probes: Probes) -> jax.Array:
        """Which of `probes.problems` to keep, `[B]`."""


@runtime_checkable
class ImitationWeights(Protocol):
    """Weighs the warm start's demonstrations, if `warm_start.weights` names it."""

    def imitation_weights(
        self, key: jax.Array, probes: Probes, demonstrations: Trajectory
    ) -> jax.Array:
        """A factor for each turn's loss, `[B, 1, T]`."""


@runtime_checkable
class Evaluation(Protocol):
    """Held-out metrics of its own, for a method that trains no policy."""

    def evaluate(self, key: jax.Array, probes: Probes) -> dict[str, jax.Array] | None:
        """Metrics `[B, 1]`, with `success` among them; None has the policy play."""


@runtime_checkable
class Population(Protocol):
    """Limits on the group's size other than `min_group_size`."""

    def check_population(self, size: int) -> None:
        """Raises `ValueError` if a group cannot have that size."""


def filters_pool(method: Method) -> bool:
    return isinstance(method, PoolFilter) and method.filters_pool


def uses_advantages(method: Method) -> bool:
    return not isinstance(method, Objective | GradientEstimate)
