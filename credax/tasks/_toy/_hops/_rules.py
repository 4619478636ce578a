"""The options of `hops`, and what follows from them alone."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from credax._core.checks import InputError, check_fields, check_range
from credax.tasks._toy._hops._state import WORDS, State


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
