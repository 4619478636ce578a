"""A token task: a chain of sums, whose demonstrations have a planted first error."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax._core.checks import check_range
from credax.tasks._task import Spec, Step, Task
from credax.trajectory import Tokens


class State(NamedTuple):
    terms: jax.Array  # The number to start from, and then those to add.
    steps: jax.Array
    written: jax.Array  # The last step's result, right or not.
    off_track: jax.Array
    turn: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Chains(Task):
    """Each turn adds a number to the last result, modulo `modulus`.

    Only the final result is paid. The demonstrator errs at most once, and then carries
    on correctly from its wrong result.

    Attributes:
        modulus: How many numbers there are.
        min_steps: Of a chain.
        max_steps: Of a chain.
        slip_rate: The chance of that error, at each step before it.
    """

    modulus: int = 5
    min_steps: int = 3
    max_steps: int = 6
    slip_rate: float = 0.15

    def __post_init__(self) -> None:
        check_range("modulus", self.modulus, 2, 100)
        check_range("min_steps", self.min_steps, 1)
        check_range("max_steps", self.max_steps, self.min_steps, 64)
        check_range("slip_rate", self.slip_rate, 0, 1)

    @functools.cached_property
    def spec(self) -> Spec:
        return Spec(
            vocab_size=2 * self.modulus,
            max_turns=self.max_steps,
            max_action_tokens=1,
            max_length=1 + 2 * self.max_steps,
        )

    @property
    def vocabulary(self) -> list[str]:
        return [f"{sign}{n}" for sign in ("=", "+") for n in range(self.modulus)]

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        terms_key, steps_key = jax.random.split(key)
        terms = jax.random.randint(terms_key, (1 + self.max_steps,), 0, self.modulus)
        steps = jax.random.randint(steps_key, (), self.min_steps, self.max_steps + 1)
        return Step(
            state=State(terms, steps, terms[0], jnp.bool(False), jnp.int32(0)),
            observation=Tokens(terms[:2].at[1].add(self.modulus), 2),
        )

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        written, turn = jnp.where(action.length > 0, action.ids[0], -1), state.turn + 1
        off_track = state.off_track | (written != self._due(state))
        done = turn == state.steps
        total = state.terms.cumsum()[state.steps] % self.modulus
        right = done & (written == total)
        return Step(
            state=state._replace(written=written, off_track=off_track, turn=turn),
            observation=Tokens(self.modulus + state.terms[turn + 1, None], ~done),
            reward=right,
            done=done,
            info={"success": right, "off_track": off_track, "useful": ~off_track},
        )

    def demonstrate(self, key: jax.Array, state: State) -> Tokens:
        slip_key, size_key = jax.random.split(key)
        slips = jax.random.bernoulli(slip_key, self.slip_rate) & ~state.off_track
        error = slips * jax.random.randint(size_key, (1,), 1, self.modulus)
        return Tokens((self._due(state) + error) % self.modulus, 1)

    def _due(self, state: State) -> jax.Array:
        return (state.written + state.terms[state.turn + 1]) % self.modulus
