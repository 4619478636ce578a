"""A token task: keep what matters in a small memory, for a reader to answer from."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax._core.checks import InputError, check_range
from credax.models import StopRule
from credax.tasks._task import Spec, Step, Task
from credax.trajectory import Tokens

_SESSION, _MEMORY, _FIRST_VALUE = range(3)
_KINDS_OF_CHATTER = 16
_WRITER, _READER = range(2)


class State(NamedTuple):
    shown: jax.Array  # `[sessions, facts + distractors]`
    key: jax.Array  # The one that is asked for.
    value: jax.Array
    memory: jax.Array  # `[sessions, slots]`; -1 where nothing is written.
    turn: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Memory(Task):
    """A writer sees facts among chatter, and after each session adds to a memory.

    A reader then sees only the memory, and is asked for one fact's value. The writer
    never sees the question. The demonstrator copies facts and chatter alike.

    Attributes:
        sessions: The writer's turns.
        facts: In each session. A fact is one token, for a key and its value.
        distractors: Tokens of chatter in each session.
        slots: The tokens that may be written after each session.
        num_values: That a key can have.
    """

    sessions: int = 2
    facts: int = 2
    distractors: int = 4
    slots: int = 2
    num_values: int = 4

    def __post_init__(self) -> None:
        for name in ("sessions", "facts", "slots"):
            check_range(name, getattr(self, name), 1, 16)
        check_range("distractors", self.distractors, 0, _KINDS_OF_CHATTER)
        check_range("num_values", self.num_values, 2, 16)
        if self.slots > self.facts + self.distractors:
            raise InputError("slots must be at most facts + distractors")

    @functools.cached_property
    def spec(self) -> Spec:
        size = len(self.vocabulary)
        return Spec(
            vocab_size=size,
            max_turns=self.sessions + 1,
            max_action_tokens=self.slots,
            max_length=self.sessions * (self._shown + self.slots) + self.slots,
            roles=(_WRITER, _READER),
            stop=StopRule.at_tokens(range(_FIRST_VALUE, self._first_question), size),
        )

    @property
    def vocabulary(self) -> list[str]:
        keys, values = range(self._num_keys), range(self.num_values)
        return [
            "session",
            "memory",
            *(f"v{value}" for value in values),
            *(f"k{key}?" for key in keys),
            *(f"k{key}=v{value}" for key in keys for value in values),
            *(f"chat{kind}" for kind in range(_KINDS_OF_CHATTER)),
        ]

    @property
    def role_names(self) -> list[str]:
        return ["writer", "reader"]

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        keys, count = jax.random.split(key, 5), self._num_keys
        values = jax.random.randint(keys[0], (count,), 0, self.num_values)
        facts = jax.random.permutation(keys[1], self._fact(jnp.arange(count), values))
        chatter = self._fact(count, 0) + jax.random.randint(
            keys[2], (self.sessions, self.distractors), 0, _KINDS_OF_CHATTER
        )
        shown = jnp.hstack([facts.reshape(self.sessions, -1), chatter])
        shown = jax.random.permutation(keys[3], shown, axis=1, independent=True)
        asked = jax.random.randint(keys[4], (), 0, count)
        empty = jnp.full((self.sessions, self.slots), -1)
        ids = jnp.stack([jnp.append(_SESSION, shown[0]), self._row(_MEMORY)])
        return Step(
            state=State(shown, asked, values[asked], empty, jnp.int32(0)),
            observation=Tokens(ids, jnp.array([self._shown, 1])),
        )

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        turn, wanted = state.turn, self._fact(state.key, state.value)
        writes, last = turn < self.sessions, turn == self.sessions - 1
        written = jnp.where(action.mask, action.ids, -1)
        places = 1 + (state.memory >= 0).sum() + jnp.arange(self.slots)
        to_writer = jnp.append(_SESSION, state.shown[turn + 1])
        to_reader = self._row(self._first_question + state.key, action)
        lengths = writes * jnp.array([self._shown * ~last, action.length + last])
        right = ~writes & (written[0] == _FIRST_VALUE + state.value)
        return Step(
            state=state._replace(
                memory=state.memory.at[turn].set(written, mode="drop"), turn=turn + 1
            ),
            observation=Tokens(jnp.stack([to_writer, to_reader]), lengths),
            context=jnp.where(writes & ~last, _WRITER, _READER),
            reward=right,
            done=~writes,
            info={
                "success": right,
                "answered": ~writes,
                "eligible": writes,
                "useful": writes & (written == wanted).any(),
                "stored_at": jnp.where(writes & action.mask, places, -1),
            },
        )

    def demonstrate(self, key: jax.Array, state: State) -> Tokens:
        copied = jax.random.permutation(key, state.shown[state.turn])[: self.slots]
        remembered = (state.memory == self._fact(state.key, state.value)).any()
        guess = jax.random.randint(key, (), 0, self.num_values)
        answer = _FIRST_VALUE + jnp.where(remembered, state.value, guess)
        writes = state.turn < self.sessions
        return Tokens(
            jnp.where(writes, copied, answer), jnp.where(writes, self.slots, 1)
        )

    def _row(self, token: jax.Array | int, after: Tokens | None = None) -> jax.Array:
        row = jnp.full(self._shown, token)
        if after is None:
            return row
        return row.at[: self.slots].set(jnp.where(after.mask, after.ids, token))

    def _fact(self, key: jax.Array | int, value: jax.Array | int) -> jax.Array:
        first = self._first_question + self._num_keys
        return jnp.asarray(first + key * self.num_values + value)

    @property
    def _first_question(self) -> int:
        return _FIRST_VALUE + self.num_values

    @property
    def _num_keys(self) -> int:
        return self.sessions * self.facts

    @property
    def _shown(self) -> int:
        return 1 + self.facts + self.distractors
