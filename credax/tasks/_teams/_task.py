"""What all tasks for a team shape share: the shape, and what each turn reports."""

import abc
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, as_input_error
from credax._core.options import find_class, from_mapping
from credax.tasks._held_out import Split
from credax.tasks._teams._shapes import TEAMS
from credax.tasks._teams._team import Answers, Team, check_team, turns_that, upstream


class Result(NamedTuple):
    """What one action came to; or, with an axis, all of an episode's."""

    output: Any  # What those who hear the turn are shown.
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
    sufficient: Any = False  # Whether all that was found so far holds the answer.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeamTask(Split):
    """A task for any team shape. Only `Team.weigh` draws random numbers after reset.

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

    @property
    def _parts(self) -> tuple[object, ...]:
        return (self.shape,)

    @property
    def _remedies(self) -> dict[str, str]:
        shapes = {name: f"set task_options.team={name}" for name in TEAMS}
        ratings = f"{shapes['thinker_solver']}, and team_options.ratings=true"
        return shapes | {"ratings": ratings}

    def _report(
        self, key: jax.Array, turn: Any, results: Result
    ) -> tuple[jax.Array, dict[str, Any]]:
        """A turn's reward and facts, once its result is among the `results`."""
        team = self.shape
        choice = results.choice[(turns_that(team, "choose") or [0])[-1]]
        answers = Answers(results.spoke, results.answered, results.identity, choice)
        decides = turn == turns_that(team, "answer", "choose")[-1]
        counted = jnp.where(decides, team.weigh(key, answers), 0).astype(jnp.float32)
        reported = ("answered", "abstained", "score", "rating", "malformed", "cut_off")
        info = {name: getattr(results, name)[turn] for name in reported}
        return counted @ results.score, info | {
            "success": counted @ results.right.astype(jnp.float32),
            "sufficient": results.sufficient[turn],
            "refused": results.abstained[turn] & results.sufficient[turn],
            "searched": self._is(turn, "search"),
            "counted": counted,
            "upstream": jnp.asarray(upstream(team))[turn],
        }

    def _is(self, turn: Any, *acts: str) -> jax.Array:
        return jnp.array([each.act in acts for each in self.shape.turns])[turn]

    def _longest_context(self, shown: list[int], written: int) -> int:
        """Bounds a context, given the most that a turn is `shown` or may write."""
        roles = [turn.role for turn in self.shape.turns]
        return int(np.bincount(roles, np.add(shown, written)).max())

    @property
    def _team_defaults(self) -> dict[type[Team], dict[str, Any]]:
        """Options of the built-in shapes that suit this task better than their own."""
        return {}

    @abc.abstractmethod
    def _choice_tokens(self, turn: int) -> list[int]:
        """Returns the first token that names each turn which a `choose` hears."""


def blank_results(output: Any, turns: int) -> Result:
    return jax.tree.map(lambda x: jnp.stack([jnp.asarray(x)] * turns), Result(output))


def with_result(results: Result, turn: Any, result: Result) -> Result:
    return jax.tree.map(
        lambda all_, one: all_.at[turn].set(jnp.astype(one, all_.dtype)),
        results,
        result,
    )
