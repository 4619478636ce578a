"""CoPES: each rollout of a group is played by other weights, with no backward pass."""

import functools
from typing import Any

import jax

from credax._core.checks import InputError, check_fields, check_range
from credax.credit import copes_advantages, copes_gradient, copes_noise
from credax.methods._method import Credit, Method
from credax.methods._registry import built_in
from credax.models import Params, split_model
from credax.rollout import Policy, Probes
from credax.trajectory import Trajectory


@built_in("copes")
class CoPES(Method):
    """Evolution strategies over random parts of the trainable weights.

    The population is `group_size`, and all members play the same problems with the same
    random numbers. The state is the key of this step's noise; see
    `credax.copes_gradient`. The step is plain SGD's, with no KL term; the paper's
    learning rate is half of `sigma`. The paper shuffles all entries into parts. Here
    each run of `K` neighbours is split from a random start, which needs no sort.

    Cost: none, and no backward pass.
    Fidelity: follows the paper (Wang, Liu et al., arXiv:2608.02391).

    Attributes:
        num_parts: `K`, which must divide `group_size`; 1 is plain evolution strategies.
        sigma: The root mean square of a member's change, over all trainable entries.
        per_part: Whether rewards are standardised within each part.
        greedy: Whether members take their likeliest tokens, or sample.
        at_once: The members that are vmapped together on a token task. Each holds a
            copy of the trainable weights. On text they play one by one.
    """

    needs = frozenset({"task_reward"})

    num_parts: int = 4
    sigma: float = 1e-3
    per_part: bool = False
    greedy: bool = True
    at_once: int = 8

    def __post_init__(self) -> None:
        check_fields(self, num_parts=1, at_once=1)
        check_range("sigma", self.sigma, 0, strict=True)

    def check_population(self, size: int) -> None:
        if size % self.num_parts:
            raise InputError(
                f"group_size ({size}) is the population of copes, and must be a "
                f"multiple of num_parts ({self.num_parts})"
            )
        if self.per_part and size == self.num_parts:
            raise InputError(
                f"per_part compares the members of a part, so group_size ({size}) "
                f"must be at least twice num_parts ({self.num_parts})"
            )

    def init(self, key: jax.Array, policy: Policy) -> jax.Array:
        return key

    def collect(self, key: jax.Array, state: jax.Array, probes: Probes) -> Trajectory:
        backbone, params = split_model(probes.policy.model)
        temperature = 0.0 if self.greedy else probes.policy.temperature

        def member(number: jax.Array) -> Policy:
            moved = {
                name: self._moved(array, array_key, number)
                for name, array, array_key in _keyed(state, params)
            }
            return Policy(backbone.model(moved), temperature)

        return probes.play_each(key, member, at_once=self.at_once)

    def credit(
        self, key: jax.Array, state: Any, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        scores = self._scores(trajectory)
        return Credit.from_turns(trajectory, scores[None, :, None])

    def estimate_gradient(
        self, state: jax.Array, params: Params, trajectory: Trajectory, credit: Credit
    ) -> Params:
        scores = self._scores(trajectory)
        return {
            name: self._gradient(array, array_key, scores)
            for name, array, array_key in _keyed(state, params)
        }

    def update(
        self, key: jax.Array, state: Any, trajectory: Trajectory, credit: Credit
    ) -> jax.Array:
        return key

    def _scores(self, trajectory: Trajectory) -> jax.Array:
        return copes_advantages(
            trajectory.returns.mean(0), num_parts=self.num_parts, per_part=self.per_part
        )

    # Array by array, so that a deep model compiles each shape once.
    @functools.partial(jax.jit, static_argnums=0)
    def _moved(self, array: jax.Array, key: jax.Array, member: jax.Array) -> Any:
        noise = copes_noise(key, array, member, num_parts=self.num_parts)
        return array + self.sigma * self.num_parts**0.5 * noise

    @functools.partial(jax.jit, static_argnums=0)
    def _gradient(self, array: jax.Array, key: jax.Array, scores: jax.Array) -> Any:
        return copes_gradient(key, array, scores, num_parts=self.num_parts)


def _keyed(key: jax.Array, params: Params) -> list[tuple[str, jax.Array, jax.Array]]:
    keys = jax.random.split(key, len(params))
    return [(name, params[name], keys[i]) for i, name in enumerate(sorted(params))]
