"""A token task for any team: piece a secret code together from scattered clues."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import check_choice, check_range
from credax.models import StopRule
from credax.tasks._held_out import shared
from credax.tasks._task import Spec, Step
from credax.tasks._teams._cast import (
    COMPETE,
    IDLE,
    PASS,
    PLANTS,
    SHARES,
    WRONG,
    Cast,
    Words,
    cast,
    informants_needed,
)
from credax.tasks._teams._habits import Habits, View
from credax.tasks._teams._shapes import Planner
from credax.tasks._teams._task import Result, TeamTask, blank_results, with_result
from credax.tasks._teams._team import ACTS, Team, hearing, remembering, turns_that
from credax.trajectory import Tokens, keep_only


class World(NamedTuple):
    secret: jax.Array  # A digit for each slot.
    decoy: jax.Array  # A false one.
    clues: jax.Array  # The tokens that each role starts with, `[roles, 2 * slots]`.
    order: jax.Array  # Shuffles what a skim finds.
    cooperates: jax.Array


class State(NamedTuple):
    world: World
    turn: Any
    results: Result
    success: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Crew(TeamTask):
    """The code has a digit in each slot. A clue is a true fact beside a false rumour.

    The slots' clues are dealt among the agents that only send messages. A message or an
    answer has a token for each slot: a claim, or `pass`. A search either asks for a
    slot's fact, or skims two rumours, of which one is true.

    Attributes:
        num_slots: The length of the code.
        num_digits: The values that a slot can take.
        reward: `exact`, or `graded` for the share of right slots.
        glimpse: The chance that an agent who answers or chooses sees each clue itself;
            by default 0 if others inform or search for it, and else 0.8.
        planted: Any of `redundant`, a pair with the same clue; `necessary`, a pair
            with one each; `free_rider`, who has none; and `saboteur`, who speaks last,
            and half the time holds a forged fact.
        sloppiness: The chance that the demonstrator repeats a rumour, or skims.
        laziness: The chance that it keeps a fact to itself, or does not search.
    """

    num_slots: int = 3
    num_digits: int = 4
    reward: str = "exact"
    glimpse: float | None = None
    planted: tuple[str, ...] = ()
    sloppiness: float = 0.2
    laziness: float = 0.2

    def __post_init__(self) -> None:
        check_range("num_slots", self.num_slots, 1, 8)
        check_range("num_digits", self.num_digits, 2, 10)
        check_choice("reward", self.reward, ("exact", "graded"))
        check_range("glimpse", self.glimpse or 0, 0, 1)
        check_range("sloppiness", self.sloppiness, 0, 1)
        check_range("laziness", self.laziness, 0, 1)
        check_range("sloppiness + laziness", self.sloppiness + self.laziness, 0, 1)
        for plant in self.planted:
            check_choice("plant", plant, PLANTS)
        _ = self._cast

    @functools.cached_property
    def spec(self) -> Spec:
        words, size = self._words, len(self._words.names)
        return Spec(
            vocab_size=size,
            max_turns=len(self.shape.turns),
            max_action_tokens=self.num_slots,
            max_length=self._longest_context(self._most_shown, self.num_slots),
            roles=tuple(range(len(self.shape.roles))),
            stop=StopRule.at_tokens([IDLE, *range(words.ask, size)], size),
        )

    @property
    def vocabulary(self) -> list[str]:
        return self._words.names

    @property
    def provides(self) -> frozenset[str]:
        return super().provides | self.shape.provides

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        results = blank_results(
            Tokens.of([], self._output_width), len(self.shape.turns)
        )
        world = self._begin(key, problem)
        return self._next(State(world, jnp.int32(0), results, jnp.float32(0)))

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        result, facts = self._act(state, action)
        result = result._replace(spoke=action.length > 0)
        results = with_result(state.results, state.turn, result)
        reward, info = self._report(key, state.turn, results)
        success = state.success + info["success"]
        following = self._next(State(state.world, state.turn + 1, results, success))
        return dataclasses.replace(following, reward=reward, info=info | facts)

    def demonstrate(self, key: jax.Array, state: State) -> Tokens:
        """Acts on what its role has seen, and errs as often as the options say."""
        turn, world, outputs = state.turn, state.world, state.results.output.ids
        known = jnp.asarray(remembering(self.shape) @ hearing(self.shape))[turn]
        told = self._words.last_said(self._words.claim, outputs[0])
        view = View(
            clues=world.clues[self._of_turn("role", turn)],
            heard=jnp.where(known[:, None], outputs, PASS),
            speakers=self._speakers,
            may_abstain=self._of_turn("may_abstain", turn),
            cooperates=world.cooperates,
            # It rates the first turn: credit if that told the truth, blame if not.
            deserved=(state.success > 0.5) == (told == world.secret).all(),
        )
        habits = Habits(self._words, self.sloppiness, self.laziness)
        acts = list(dict.fromkeys(each.act for each in self.shape.turns))
        actions = [getattr(habits, act)(key, view) for act in acts]
        act = jnp.array([acts.index(each.act) for each in self.shape.turns])[turn]
        return jax.tree.map(lambda *each: jnp.stack(each)[act], *actions)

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

    def _begin(self, key: jax.Array, problem: jax.Array) -> World:
        keys, (dealt, decides, saboteur) = jax.random.split(key, 6), self._cast
        slots, digits, words = self.num_slots, self.num_digits, self._words
        secret = jax.random.randint(keys[0], (slots,), 0, digits)
        shifts = jax.random.randint(keys[1], (1 + len(dealt), slots), 1, digits)
        decoy, rumours = (secret + shifts[0]) % digits, (secret + shifts[1:]) % digits
        glimpsed = jax.random.bernoulli(keys[2], self._glimpse, dealt.shape)
        sees = dealt | (decides[:, None] & glimpsed)
        forged = jnp.arange(slots) == jax.random.randint(keys[3], (), -slots, slots)
        facts = jnp.where(
            saboteur[:, None] & forged, decoy, jnp.where(sees, secret, -1)
        )
        pairs = (
            words.spell(words.fact, facts),
            words.spell(words.rumour, jnp.where(sees, rumours, -1)),
        )
        return World(
            secret,
            decoy,
            clues=jnp.stack(pairs, -1).reshape(len(dealt), -1),
            order=jax.random.bernoulli(keys[4], shape=(slots,)),
            cooperates=self.shape.cooperates(1 - sees.mean()),
        )

    def _observe(self, state: State) -> Tokens:
        world, turn, results, _ = state
        words, role = self._words, self._of_turn("role", turn)
        acts = jnp.array([ACTS.index(each.act) for each in self.shape.turns])
        first = jnp.asarray(remembering(self.shape).sum(-1) == 1)[turn]
        heard = jnp.asarray(hearing(self.shape))[turn] & (results.output.length > 0)
        most = max(each.distractors for each in self.shape.turns)
        noise = jnp.resize(words.spell(words.rumour, world.decoy), (most,))
        noisy = jnp.arange(most) < self._of_turn("distractors", turn)
        parts = [
            (first, jnp.append(words.role + role, world.clues[role])),
            (self._of_turn("shows_mode", turn), COMPETE + world.cooperates),
            (heard[:, None], jnp.c_[self._speakers, results.output.ids]),
            (noisy & (heard & results.sufficient).any(), noise),
            (self._is(turn, "rate"), WRONG - (state.success > 0.5)),
            (True, words.cue + acts[turn]),
        ]
        ids = jnp.concatenate([jnp.where(*part, PASS).ravel() for part in parts])
        ids, length = keep_only(ids, ids != PASS)
        return Tokens(ids[: max(self._most_shown)], length)

    def _act(self, state: State, action: Tokens) -> tuple[Result, dict[str, Any]]:
        turn, world, words = state.turn, state.world, self._words
        ids = jnp.where(action.mask, action.ids, PASS)
        answers, searches = self._is(turn, "answer"), self._is(turn, "search")
        claims = words.last_said(words.claim, ids)
        claims = jnp.where(self._is(turn, "message", "answer"), claims, -1)
        output = jnp.where(
            searches,
            self._found(world, ids[0]),
            jnp.zeros(self._output_width, int)
            .at[: self.num_slots]
            .set(words.spell(words.claim, claims)),
        )
        answered = answers & (claims >= 0).all()
        right = answered & (claims == world.secret).all()
        graded = answered * (claims == world.secret).mean()
        evidence = jnp.append(state.results.output.ids, output)
        found = words.said(words.fact, evidence) | words.said(words.rumour, evidence)
        named = jnp.asarray(hearing(self.shape))[turn] & (self._speakers == ids[0])
        share = ids[0] - words.share
        result = Result(
            keep_only(output, output != PASS),
            answered=answered,
            abstained=answers & ~answered,
            identity=claims @ self.num_digits ** jnp.arange(self.num_slots),
            score=graded if self.reward == "graded" else right,
            right=right,
            choice=jnp.where(named.any(), named.argmax(), -1),
            rating=self._is(turn, "rate")
            * jnp.where((share >= 0) & (share < SHARES), (share + 1) / 10, 0.5),
            malformed=searches & (output == PASS).all(),
            sufficient=found.any(0)[jnp.arange(self.num_slots), world.secret].all(),
        )
        return result, self._labels(state, result, claims)

    def _found(self, world: World, query: jax.Array) -> jax.Array:
        words, slots = self._words, jnp.arange(self.num_slots)
        asked, skimmed = query == words.ask + slots, query == words.skim + slots
        rumours = jnp.stack([world.secret, world.decoy])
        rumours = jnp.where(world.order, rumours, rumours[::-1])
        found = words.spell(words.rumour, jnp.where(skimmed, rumours, -1)).max(-1)
        fact = words.spell(words.fact, jnp.where(asked, world.secret, -1)).max()
        return jnp.zeros(self._output_width, int).at[:2].set(found).at[0].add(fact)

    def _labels(
        self, state: State, result: Result, claims: jax.Array
    ) -> dict[str, Any]:
        """The truth about a turn, for the exact judge."""
        turn, secret, words = state.turn, state.world.secret, self._words
        earlier = state.results.output.ids.ravel()
        said = words.said(words.claim, earlier).any(0)  # [slots, digits]
        true = jnp.arange(self.num_digits) == secret[:, None]
        false_before, true_before = (said & ~true).any(-1), (said & true).any(-1)
        tells, lies = claims == secret, (claims >= 0) & (claims != secret)
        message, output = self._is(turn, "message"), result.output.ids
        known = words.said(words.fact, earlier).any(0)
        learns = words.said(words.fact, output).any(0) & ~known
        picks = (result.choice >= 0) & state.results.right[result.choice]
        useful = (
            (message & tells.any() & ~lies.any()) | learns.any() | result.right | picks
        )
        harmful, idle = lies.any(), result.output.length == 0
        stale = message & ~(tells & ~true_before).any()

        # The shares are of the turns that prepare the answer, if there are any.
        rated = turns_that(self.shape, "message", "search")
        rated = rated or turns_that(self.shape, "answer")
        weight = jnp.isin(turn, jnp.array(rated)) / len(rated)
        return {
            "useful": useful,
            "effect": jnp.where(harmful, 0, 1 + (useful & ~stale)),
            "off_track": harmful | false_before.any(),
            "repair": message & (tells & false_before).any(),
            "harmful_share": weight * harmful,
            "idle_share": weight * idle,
        }

    def _legal(self, turn: Any) -> jax.Array:
        words, slots = self._words, self.num_slots
        legal = np.zeros((len(self.shape.turns), slots, len(words.names)), bool)
        for index, (table, each) in enumerate(
            zip(legal, self.shape.turns, strict=True)
        ):
            if each.act in ("message", "answer"):
                claims = np.arange(words.claim, words.fact).reshape(slots, -1)
                np.put_along_axis(table, claims, True, -1)
                table[:, PASS] = each.act == "message" or each.may_abstain
            else:
                options = {
                    "search": [IDLE, *range(words.ask, words.share)],
                    "choose": self._choice_tokens(index),
                    "rate": list(range(words.share, words.role)),
                }
                table[:, options[each.act]] = True
        return jnp.asarray(legal)[turn]

    def _choice_tokens(self, turn: int) -> list[int]:
        turns = self.shape.turns
        return [self._words.role + turns[heard].role for heard in turns[turn].hears]

    @property
    def _speakers(self) -> jax.Array:
        return jnp.array([self._words.role + turn.role for turn in self.shape.turns])

    @property
    def _output_width(self) -> int:
        return max(self.num_slots, 2)

    @property
    def _most_shown(self) -> list[int]:
        dealt, decides, saboteur = self._cast
        clues = (
            2 * (dealt | (decides[:, None] & (self._glimpse > 0))).sum(-1) + saboteur
        )
        first = remembering(self.shape).sum(-1) == 1
        return [
            int(first[index] * (1 + clues[turn.role]))
            + len(turn.hears) * (1 + self._output_width)
            + turn.shows_mode
            + turn.distractors
            + (turn.act == "rate")
            + 1
            for index, turn in enumerate(self.shape.turns)
        ]

    @property
    def _glimpse(self) -> float:
        helped = self._cast.dealt.any() or turns_that(self.shape, "search")
        return (0.0 if helped else 0.8) if self.glimpse is None else self.glimpse

    @property
    def _team_defaults(self) -> dict[type[Team], dict[str, Any]]:
        if not self.planted:
            return {}
        return {Planner: {"workers": informants_needed(self.planted, self.num_slots)}}

    @shared
    def _cast(self) -> Cast:
        return cast(self.shape, self.num_slots, self.planted)

    @shared
    def _words(self) -> Words:
        return Words(self.num_slots, self.num_digits, self.shape.roles)
