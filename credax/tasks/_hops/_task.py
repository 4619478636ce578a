"""Multi-hop search over facts that are drawn afresh for each episode."""

import copy
import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp

from credax._options import InputError, check_fields, check_range
from credax.tasks._hops._demonstrator import next_action
from credax.tasks._hops._labels import labels
from credax.tasks._hops._moves import legal_tokens, parse, stop_rule
from credax.tasks._hops._questions import draw, prompt
from credax.tasks._hops._search import search
from credax.tasks._hops._state import (
    ANSWER,
    FACT,
    NO_DRAFT,
    NOTHING,
    RIGHT_DRAFT,
    SEARCH,
    WORDS,
    WRONG_DRAFT,
    State,
    hop_token,
    tokens,
)
from credax.tasks._task import Gold, Spec, Step, Task
from credax.trajectory import Tokens, Trajectory, keep_only


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hops(Task):
    """Follow a chain of links from a given entity, and answer at the right one.

    The prompt `ask e4 hop2` asks for the entity two links from `e4`. An action is
    `search <entity>` or `answer <entity>`. A search returns three tokens:

    | Result                    | When                                  | `info`       |
    |---------------------------|---------------------------------------|--------------|
    | `fact hop1 e9`            | the next link                         | `useful`     |
    | `fact hop1 e9`            | a link that was already known         | `redundant`  |
    | `rumour hop1 e2`          | a wrong link, at `rumour_rate`        | `misleading` |
    | `nothing nothing nothing` | at `miss_rate`                        | `useless`    |
    | `fact aside e7`           | the entity is not one reached so far  | `useless`    |

    The right answer pays 1. A malformed action uses up a turn, and an episode that has
    not answered after `max_searches + 1` turns is truncated.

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
        haste: How often the demonstrator answers before it knows.
        distraction: How often it repeats the first search or searches at random.
        gullibility: How often it goes by a rumour rather than the last fact.
        num_answers: Of the last link. A search finds the `k`th with a chance that goes
            with `1 / k`, and a list, `answer e1 e2 nothing`, is paid its F1.
        feedback: Whether, in training only, `check <entity>` has a draft verified.
        draft_rate: How often the demonstrator does that before it answers.
        hint_rate: The share of demonstrations whose prompt gives the chain away.
        pool_size: Trains on so many fixed questions; 0 invents each anew.
        shallow_questions: The first so many of them have `min_hops`, and no flaw.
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

    _phase = "training"  # No option: `held_out` and `for_warm_start` set it on a copy.

    def __post_init__(self) -> None:
        check_fields(
            self, min_hops=1, max_hops=self.min_hops, max_searches=self.max_hops
        )
        check_fields(self, num_answers=1, link_reward=0, pool_size=0)
        check_fields(self, num_entities=self.max_hops + self.num_answers + 1)
        for name in ("rumour_rate", "haste", "distraction", "gullibility"):
            check_range(name, getattr(self, name), 0, 1)
        for name in ("draft_rate", "hint_rate", "shortcut_rate"):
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
    def spec(self) -> Spec:
        action = 1 + self.num_answers
        turn = 3 + (1 if self.terse and not self._takes_drafts else 2)
        hint = (self.max_hops + 2) * self._gives_hints
        return Spec(
            vocab_size=len(self.vocabulary),
            max_turns=self.max_searches + 1,
            max_action_tokens=action,
            max_length=hint + 3 + turn * self.max_searches + action,
            num_problems=self.pool_size * (self._phase == "training") or None,
            stop=stop_rule(self),
        )

    @property
    def held_out(self) -> Self:
        """Fresh questions without flaws, and no feedback."""
        return self._in_phase("held_out")

    @property
    def for_warm_start(self) -> Self:
        """Fresh questions, some of them with hints."""
        return self._in_phase("warm_start")

    @property
    def provides(self) -> frozenset[str]:
        offered = super().provides - (set() if self.hint_rate else {"hint"})
        return offered | ({"feedback"} if self.feedback else set())

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        state, hint = draw(self, key, problem), None
        if self._gives_hints:
            length = state.hinted * (state.hops + 1)
            hint = Tokens(state.chain[: self.max_hops + 1], length)
        return Step(
            state=state, observation=prompt(self, state, hint), legal=legal_tokens(self)
        )

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        move = parse(self, state, action)
        result = search(self, key, state, move)
        info, heard = labels(self, state, move, result), result.ids
        right = move.drafted & self._answer_places(state)[move.place]
        if self._takes_drafts:
            # It names the first link that is not established, and no entity.
            stuck = hop_token(jnp.clip(state.known + 1, 1, jnp.maximum(state.hops, 1)))
            verdict = jnp.where(
                right,
                jnp.array([self._word("right"), NOTHING, NOTHING]),
                jnp.array([self._word("wrong"), stuck, NOTHING]),
            )
            heard = jnp.where(move.drafted, verdict, heard)

        unheard_of = (state.source < 0) & ~state.trusted
        news = result.named & (result.useful | unheard_of)
        lead = jnp.where(result.useful | result.misleading, heard[2], state.lead)
        goes_on = ~move.answered & (state.searches < self.max_searches)
        return Step(
            state=state._replace(
                known=jnp.minimum(state.known + result.useful, state.hops),
                lead=jnp.where(right, move.entity, lead),
                searches=state.searches + 1,
                draft=jnp.select(
                    [right, move.drafted], [RIGHT_DRAFT, WRONG_DRAFT], NO_DRAFT
                ),
                source=jnp.where(news, state.searches, state.source),
                trusted=state.trusted | (result.named & result.useful),
            ),
            observation=Tokens(heard, 3 * goes_on),
            reward=info["success"] + self.link_reward * result.useful,
            done=move.answered,
            info=info,
            legal=legal_tokens(self),
        )

    def gold(self, state: State) -> Gold:
        answers = state.chain[state.hops + jnp.arange(self.num_answers)]
        return Gold(tokens(ANSWER), tokens(*answers), tokens(NOTHING))

    def evidence(self, state: State) -> Tokens:
        """A search for each link, with its true result."""
        named = jnp.arange(1, self.max_hops + self.num_answers)
        hop = jnp.minimum(named, state.hops)
        action = [jnp.full_like(hop, SEARCH), state.chain[hop - 1]]
        result = [jnp.full_like(hop, FACT), hop_token(hop), state.chain[named]]
        turns = jnp.stack(action[self.terse :] + result, -1)
        count = state.hops + self.num_answers - 1
        return Tokens(turns.ravel(), count * turns.shape[-1])

    def hint(self, state: State, guide: Trajectory) -> Tokens:
        """The entities of the guide's useful searches and of its answer."""
        actions = guide.actions(2)[0]
        entities = jnp.max(actions.ids, -1)  # They follow all words in the vocabulary.
        worthwhile = guide.info["useful"] | guide.info["answered"]
        return prompt(self, state, keep_only(entities, worthwhile))

    def demonstrate(self, key: jax.Array, state: State) -> Tokens:
        """Follows the chain, but is at times hasty, distracted or gullible."""
        return next_action(self, key, state)

    @property
    def _remedies(self) -> dict[str, str]:
        return {
            "hint": "set task_options.hint_rate",
            "feedback": "set task_options.feedback, and draft_rate to have it shown",
        }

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

    def _in_phase(self, phase: str) -> Self:
        twin = copy.copy(self)
        vars(twin)["_phase"] = phase
        return twin
