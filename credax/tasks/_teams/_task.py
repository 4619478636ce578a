"""Plays a team's schedule. Subclasses supply the problems and the words."""

import abc
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, as_input_error
from credax._core.options import find_class, from_mapping
from credax.tasks._split import Split
from credax.tasks._task import Step
from credax.tasks._teams._shapes import TEAMS
from credax.tasks._teams._team import Answers, Team, check_team, turns_that, upstream
from credax.trajectory import Tokens


class Result(NamedTuple):
    """What one action came to. The state holds one for each turn."""

    output: Tokens  # What those who hear the turn are shown.
    spoke: Any = False
    answered: Any = False
    abstained: Any = False
    identity: Any = 0
    score: Any = 0.0
    right: Any = False
    choice: Any = -1
    rating: Any = 0.0
    malformed: Any = False
    cut_off: Any = False
    closed: Any = False  # Whether the action ended the role's chat message.
    sufficient: Any = False  # Whether all that was found so far holds the answer.


class State(NamedTuple):
    world: Any
    turn: Any
    results: Result
    success: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeamTask(Split):
    """A task for any team shape. Its luck is drawn at the start, but for `Team.weigh`.

    Attributes:
        team: A built-in shape or `module:Class`; or, from Python, a `Team`.
        team_options: That shape's options, if it is given by name.
    """

    team: str | Team = "planner"
    team_options: dict[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def shape(self) -> Team:
        """The team that plays."""
        if self._training:
            return self._training.shape.held_out
        team = self.team
        if isinstance(team, dict):  # What a config makes of an object.
            raise InputError("a config takes a team by name, or as module:Class")
        if not isinstance(team, Team):
            cls = find_class("team", str(team), TEAMS, Team)
            options = self._team_defaults.get(cls, {}) | self.team_options
            team = from_mapping(cls, options, "task_options.team_options.")
        elif self.team_options:
            raise InputError("team_options are for a team given by name, not an object")
        with as_input_error():
            check_team(team)
        return team

    @property
    def role_names(self) -> tuple[str, ...]:
        return tuple(self.shape.roles)

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        turns = len(self.shape.turns)
        blank = Result(Tokens.of([], self._output_width))
        results = jax.tree.map(lambda x: jnp.stack([jnp.asarray(x)] * turns), blank)
        world = self._begin(key, problem)
        return self._next(State(world, jnp.int32(0), results, jnp.float32(0)))

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        team, turn = self.shape, state.turn
        result, facts = self._act(state, action)
        result = result._replace(spoke=action.length > 0)
        results = jax.tree.map(
            lambda all_, one: (
                jnp.asarray(all_).at[turn].set(jnp.astype(one, all_.dtype))
            ),
            state.results,
            result,
        )
        choice = results.choice[(turns_that(team, "choose") or [0])[-1]]
        answers = Answers(results.spoke, results.answered, results.identity, choice)
        decides = turn == turns_that(team, "answer", "choose")[-1]
        counted = jnp.where(decides, team.weigh(key, answers), 0).astype(jnp.float32)
        success = counted @ results.right.astype(jnp.float32)

        reported = ("answered", "abstained", "score", "rating", "malformed", "cut_off")
        info = {name: getattr(results, name)[turn] for name in reported} | facts
        info |= {
            "success": success,
            "sufficient": results.sufficient[turn],
            "refused": results.abstained[turn] & results.sufficient[turn],
            "searched": self._is(turn, "search"),
            "counted": counted,
            "upstream": jnp.asarray(upstream(team))[turn],
        }
        following = State(state.world, turn + 1, results, state.success + success)
        return dataclasses.replace(
            self._next(following), reward=counted @ results.score, info=info
        )

    def _next(self, state: State) -> Step:
        """Shows the role that acts next what it is to hear."""
        done = state.turn == len(self.shape.turns)
        state = state._replace(turn=state.turn - done)
        ids, length = self._observe(state)
        role, roles = self._of_turn("role", state.turn), len(self.shape.roles)
        lengths = jnp.where((jnp.arange(roles) == role) & ~done, length, 0)
        return Step(
            state=state,
            observation=Tokens(jnp.broadcast_to(ids, (roles, len(ids))), lengths),
            context=role,
            done=done,
            legal=self._legal(state.turn),
        )

    def _of_turn(self, field: str, turn: Any) -> jax.Array:
        return jnp.array([getattr(each, field) for each in self.shape.turns])[turn]

    def _is(self, turn: Any, *acts: str) -> jax.Array:
        return jnp.array([each.act in acts for each in self.shape.turns])[turn]

    def _longest_context(self, shown: list[int], written: int) -> int:
        """Given the most that each turn is `shown`, and that any may write."""
        roles = [turn.role for turn in self.shape.turns]
        return int(np.bincount(roles, np.add(shown, written)).max())

    @property
    def _team_defaults(self) -> dict[type[Team], dict[str, Any]]:
        """Options of the built-in shapes that suit this task better than their own."""
        return {}

    def _legal(self, turn: Any) -> jax.Array | None:
        return None

    @property
    @abc.abstractmethod
    def _output_width(self) -> int: ...

    @abc.abstractmethod
    def _choice_tokens(self, turn: int) -> list[int]:
        """For each turn that a `choose` hears, the first token that names it."""

    @abc.abstractmethod
    def _begin(self, key: jax.Array, problem: jax.Array) -> Any:
        """The problem, which does not change afterwards."""

    @abc.abstractmethod
    def _observe(self, state: State) -> Tokens:
        """What is shown before `state.turn`, at one width for all turns."""

    @abc.abstractmethod
    def _act(self, state: State, action: Tokens) -> tuple[Result, dict[str, Any]]:
        """With any further facts for `info`."""
