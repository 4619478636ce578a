"""A token task: a sequence of chores that share a hidden rule, and notes between."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax._core.checks import check_range
from credax.models import StopRule
from credax.tasks._task import Spec, Step, Task
from credax.trajectory import Tokens

_NOTES, _UNKNOWN, _WRONG, _RIGHT, _REWRITE, _FIRST_TOOL = range(6)
_FEEDBACK = 3


class State(NamedTuple):
    rule: jax.Array  # The tool that works, for each kind of chore.
    kinds: jax.Array  # Of each chore.
    notes: jax.Array  # A tool for each kind, or -1.
    turn: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Skills(Task):
    """Each kind of chore yields to one tool, by a rule that is new in every episode.

    The agent picks a tool, is told which one works, and rewrites its skill document,
    which has a token for each kind. It starts the next chore in a fresh context, with
    only the document. One that cannot be parsed leaves the old one in place. A solved
    chore pays 1, and success is the share that were solved. Unlike in SkillRise's
    paper, the chores are not ordered from easy to hard.

    Attributes:
        length: The chores in a sequence.
        num_kinds: Of chores.
        num_tools: To choose from.
        document: False passes no document on: the control.
        sloppiness: The chance that the demonstrator uses or notes any tool at all.
        laziness: The chance that it leaves the document as it was.
    """

    length: int = 3
    num_kinds: int = 2
    num_tools: int = 4
    document: bool = True
    sloppiness: float = 0.3
    laziness: float = 0.5

    def __post_init__(self) -> None:
        check_range("length", self.length, 1, 16)
        check_range("num_kinds", self.num_kinds, 1, 16)
        check_range("num_tools", self.num_tools, 2, 16)
        check_range("sloppiness", self.sloppiness, 0, 1)
        check_range("laziness", self.laziness, 0, 1)

    @functools.cached_property
    def spec(self) -> Spec:
        size = len(self.vocabulary)
        return Spec(
            vocab_size=size,
            max_turns=2 * self.length - 1,
            max_action_tokens=self.num_kinds,
            max_length=3 * self.num_kinds + 2 + _FEEDBACK,
            roles=(0,) * self.length,
            stop=StopRule.at_tokens(range(_FIRST_TOOL, self._first_hint), size),
        )

    @property
    def vocabulary(self) -> list[str]:
        kinds, tools = range(self.num_kinds), range(self.num_tools)
        return [
            *("notes", "unknown", "wrong", "right", "rewrite"),
            *(f"tool{tool}" for tool in tools),
            *(f"works{tool}" for tool in tools),
            *(f"kind{kind}" for kind in kinds),
            *(f"kind{kind}:tool{tool}" for kind in kinds for tool in tools),
        ]

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        rule_key, kinds_key = jax.random.split(key)
        state = State(
            rule=jax.random.randint(rule_key, (self.num_kinds,), 0, self.num_tools),
            kinds=jax.random.randint(kinds_key, (self.length,), 0, self.num_kinds),
            notes=jnp.full(self.num_kinds, -1),
            turn=jnp.int32(0),
        )
        prompt = self._prompt(state)
        return Step(state=state, observation=self._tell(0, prompt, len(prompt)))

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        position, rewrites = state.turn // 2, state.turn % 2 == 1
        ids, works = jnp.where(action.mask, action.ids, -1), self._works(state)
        solved = ~rewrites & (ids[0] == _FIRST_TOOL + works)
        tools = ids - self._first_notes
        noted = (tools >= 0) & (tools < self.num_tools)
        uses_tool = (ids[0] >= _FIRST_TOOL) & (ids[0] < self._first_hint)
        parsed = jnp.where(rewrites, (noted | (ids == _UNKNOWN)).all(), uses_tool)
        notes = jnp.where(rewrites & parsed, jnp.where(noted, tools, -1), state.notes)
        faithful = parsed & (notes == self._updated(state, works)).all()

        state = state._replace(
            notes=notes if self.document else state.notes, turn=state.turn + 1
        )
        done, prompt = state.turn == self.spec.max_turns, self._prompt(state)
        feedback = jnp.array([_WRONG + solved, self._first_hint + works, _REWRITE])
        told = jnp.where(rewrites, prompt, prompt.at[:_FEEDBACK].set(feedback))
        length = jnp.where(rewrites, len(prompt), _FEEDBACK * ~done)
        by_position = {
            f"solved_{k + 1}": solved & (position == k) for k in range(self.length)
        }
        return Step(
            state=state,
            observation=self._tell(state.turn // 2, told, length),
            context=state.turn // 2,
            reward=solved,
            done=done,
            info={
                "success": solved / self.length,
                "rewrites": rewrites,
                "malformed": ~parsed,
                "useful": jnp.where(rewrites, faithful, solved),
            }
            | by_position,
        )

    def demonstrate(self, key: jax.Array, state: State) -> Tokens:
        luck_key, tool_key = jax.random.split(key)
        chances = jnp.array([self.sloppiness, self.laziness], float)
        sloppy, lazy = jax.random.bernoulli(luck_key, chances)
        any_tool = jax.random.randint(tool_key, (), 0, self.num_tools)
        known = state.notes[state.kinds[state.turn // 2]]
        tool = jnp.where(sloppy | (known < 0), any_tool, known)
        updated = self._updated(state, jnp.where(sloppy, any_tool, self._works(state)))
        document = self._spell(jnp.where(lazy, state.notes, updated))
        rewrites = state.turn % 2 == 1
        return Tokens(
            jnp.where(rewrites, document, _FIRST_TOOL + tool),
            jnp.where(rewrites, self.num_kinds, 1),
        )

    def _works(self, state: State) -> jax.Array:
        return state.rule[state.kinds[state.turn // 2]]

    def _updated(self, state: State, tool: jax.Array) -> jax.Array:
        return state.notes.at[state.kinds[state.turn // 2]].set(tool)

    def _prompt(self, state: State) -> jax.Array:
        kind = self._first_kind + state.kinds[state.turn // 2]
        return jnp.hstack([_NOTES, self._spell(state.notes), kind])

    def _spell(self, notes: jax.Array) -> jax.Array:
        return jnp.where(notes < 0, _UNKNOWN, self._first_notes + notes)

    def _tell(
        self, context: jax.Array | int, ids: jax.Array, length: jax.Array | int
    ) -> Tokens:
        hears = jnp.arange(self.length) == context
        return Tokens(jnp.tile(ids, (self.length, 1)), length * hears)

    @property
    def _first_hint(self) -> int:
        return _FIRST_TOOL + self.num_tools

    @property
    def _first_kind(self) -> int:
        return self._first_hint + self.num_tools

    @property
    def _first_notes(self) -> jax.Array:
        """Returns the first note for each kind of chore."""
        first = self._first_kind + self.num_kinds
        return first + self.num_tools * jnp.arange(self.num_kinds)
