"""The options of `hops`, what follows from them alone, and its grammar of actions."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError, check_fields, check_range
from credax.models import STOPPED, StopRule
from credax.tasks._toy._hops._state import ANSWER, NOTHING, SEARCH, WORDS, Move, State
from credax.trajectory import Tokens


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """What the parts of `Hops` know of it.

    Attributes:
        num_entities: How many entities there are.
        min_hops: The shortest chain asked about.
        max_hops: The longest.
        max_searches: The turns before the last, in which only an answer counts.
        rumour_rate: The share of searches on the chain that mislead.
        miss_rate: The share that find nothing.
        legal_only: Whether sampling is limited to well-formed actions.
        terse: Whether a search is the entity alone, so that turns differ in length.
        link_reward: Paid for each useful search.
        outcome_noise: The chance that a coin is paid in place of the success.
        haste: How often the demonstrator answers before it knows.
        distraction: How often it repeats the first search or searches at random.
        gullibility: How often it goes by a rumour rather than the last fact.
        num_answers: Of the last link. A search finds the `k`th with a chance that goes
            with `1 / k`, and a list, `answer e1 e2 nothing`, is paid its F1.
        feedback: Whether, in training only, `check <entity>` has a draft verified.
        draft_rate: How often the demonstrator does that before it answers.
        hint_rate: The share of demonstrations whose prompt gives the chain away.
        pool_size: Trains on this many fixed questions; 0 invents each anew.
        shallow_questions: The first this many of them have `min_hops`, and no flaw.
        shortcut_rate: The share of the others whose answer is in the prompt.
        unanswerable_rate: The share with a link that no search finds.
    """

    num_entities: int = 16
    min_hops: int = 2
    max_hops: int = 3
    max_searches: int = 5
    rumour_rate: float = 0.1
    miss_rate: float = 0.1
    legal_only: bool = False
    terse: bool = False
    link_reward: float = 0.0
    outcome_noise: float = 0.0
    haste: float = 0.35
    distraction: float = 0.2
    gullibility: float = 0.5
    num_answers: int = 1
    feedback: bool = False
    draft_rate: float = 0.0
    hint_rate: float = 0.0
    pool_size: int = 0
    shallow_questions: int = 0
    shortcut_rate: float = 0.0
    unanswerable_rate: float = 0.0

    _phase: str = dataclasses.field(default="training", metadata={"internal": True})

    def __post_init__(self) -> None:
        check_fields(
            self, min_hops=1, max_hops=self.min_hops, max_searches=self.max_hops
        )
        check_fields(self, num_answers=1, link_reward=0, pool_size=0)
        check_fields(self, num_entities=self.max_hops + self.num_answers + 1)
        for name in ("rumour_rate", "haste", "distraction", "gullibility"):
            check_range(name, getattr(self, name), 0, 1)
        for name in ("draft_rate", "hint_rate", "shortcut_rate", "outcome_noise"):
            check_range(name, getattr(self, name), 0, 1)
        rivals = {"miss_rate": "rumour_rate", "unanswerable_rate": "shortcut_rate"}
        for name, other in rivals.items():
            rate = getattr(self, name)
            check_range(name, rate, 0, 1)
            check_range(f"{name} + {other}", rate + getattr(self, other), 0, 1)
        check_range("shallow_questions", self.shallow_questions, 0, self.pool_size)
        if self.num_answers > 1 and (self.shortcut_rate or self.hint_rate):
            raise InputError("shortcut_rate and hint_rate need num_answers=1")

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        words = [*WORDS, *(f"hop{hop + 1}" for hop in range(self.max_hops))]
        words += ["check", "right", "wrong"] * bool(self.feedback or self.draft_rate)
        words += ["hint"] * bool(self.hint_rate) + ["hop0"] * bool(self.shortcut_rate)
        return words + [f"e{entity}" for entity in range(self.num_entities)]

    @property
    def _num_problems(self) -> int | None:
        return self.pool_size * (self._phase == "training") or None

    @property
    def _first_entity(self) -> int:
        return len(self.vocabulary) - self.num_entities

    @property
    def _takes_drafts(self) -> bool:
        if self._phase == "warm_start":
            return self.draft_rate > 0
        return self.feedback and self._phase == "training"

    @property
    def _gives_hints(self) -> bool:
        return self.hint_rate > 0 and self._phase == "warm_start"

    def _word(self, word: str) -> int:
        return self.vocabulary.index(word)

    def _answer_places(self, state: State) -> jax.Array:
        rank = jnp.arange(self.num_entities) - state.hops
        return (rank >= 0) & (rank < self.num_answers)


def parse(task: Rules, state: State, action: Tokens) -> Move:
    verb, entity = action.ids[:2]
    whole = (action.length >= 2) & (entity >= task._first_entity)
    search = whole & (verb == SEARCH)
    if task.terse:
        search = (action.length == 1) & (verb >= task._first_entity)
        entity = jnp.where(search, verb, entity)
    answer = whole & (verb == ANSWER)
    draft = whole & (verb == task._word("check")) if task._takes_drafts else False
    in_time, well_formed = state.searches < task.max_searches, search | answer | draft
    named = (state.chain[:, None] == action.ids).any(-1, where=action.mask)
    return Move(
        well_formed=well_formed,
        searched=search & in_time,
        drafted=draft & in_time,
        answered=answer,
        entity=entity,
        place=jnp.argmax(state.chain == entity),
        named=named & well_formed,
    )


def stop_rule(task: Rules) -> StopRule | None:
    size, first = len(task.vocabulary), task._first_entity
    if task.num_answers == 1:
        return StopRule.at_tokens(range(first, size), size) if task.terse else None
    # After the first token, a list runs while it names entities; all else takes one.
    listing, last = 1, 2
    transitions = np.full((3, size), STOPPED, np.int16)
    transitions[0, : first if task.terse else size] = last
    transitions[0, ANSWER] = transitions[listing, first:] = listing
    return StopRule(transitions)


def legal_tokens(task: Rules) -> jax.Array | None:
    """`[A, V]`. An action that is switched off cannot be sampled."""
    ids = np.arange(len(task.vocabulary))
    check = np.array(task.vocabulary) == "check"
    withheld = check & (not task._takes_drafts)
    if not task.legal_only:
        rows = [~withheld] * (1 + task.num_answers)
        return jnp.array(rows) if withheld.any() else None
    entity = ids >= task._first_entity
    verb = (entity if task.terse else ids == SEARCH) | (ids == ANSWER) | check
    further = [entity | (ids == NOTHING)] * (task.num_answers - 1)
    return jnp.array([verb & ~withheld, entity, *further])
