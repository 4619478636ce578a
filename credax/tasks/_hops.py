"""Multi-hop search over facts that are drawn afresh for each episode."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax._options import check_fields, check_range
from credax.models import StopRule
from credax.tasks._task import Gold, Spec, Step, Task
from credax.trajectory import Tokens

_WORDS = ("ask", "search", "answer", "fact", "rumour", "nothing", "aside")
ASK, SEARCH, ANSWER, FACT, RUMOUR, NOTHING, ASIDE = range(len(_WORDS))


class State(NamedTuple):
    chain: jax.Array  # All entities, shuffled; the question follows the first few.
    hops: jax.Array  # The answer is `chain[hops]`.
    known: jax.Array  # How many links the searches have established.
    lead: jax.Array  # The entity named by the latest result on the chain, true or not.
    searches: jax.Array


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

    def __post_init__(self) -> None:
        check_fields(
            self, min_hops=1, max_hops=self.min_hops, max_searches=self.max_hops
        )
        check_fields(self, num_entities=self.max_hops + 2, link_reward=0)
        for name in ("rumour_rate", "haste", "distraction", "gullibility"):
            check_range(name, getattr(self, name), 0, 1)
        check_range("miss_rate", self.miss_rate, 0, 1 - self.rumour_rate)

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        hops = [f"hop{hop + 1}" for hop in range(self.max_hops)]
        return [*_WORDS, *hops, *(f"e{entity}" for entity in range(self.num_entities))]

    @property
    def spec(self) -> Spec:
        size = len(self.vocabulary)
        entities = range(self._first_entity, size)
        return Spec(
            vocab_size=size,
            max_turns=self.max_searches + 1,
            max_action_tokens=2,
            max_length=3 + (5 - self.terse) * self.max_searches + 2,
            stop=StopRule.at_tokens(entities, size) if self.terse else None,
        )

    def reset(self, key: jax.Array, problem: jax.Array) -> Step:
        chain_key, hops_key = jax.random.split(key)
        chain = self._first_entity + jax.random.permutation(
            chain_key, self.num_entities
        )
        hops = jax.random.randint(hops_key, (), self.min_hops, self.max_hops + 1)
        return Step(
            state=State(chain, hops, jnp.int32(0), chain[0], jnp.int32(0)),
            observation=_tokens(ASK, chain[0], _hop_token(hops)),
            legal=self._legal,
        )

    def step(self, key: jax.Array, state: State, action: Tokens) -> Step:
        verb, entity = action.ids
        well_formed = (action.length == 2) & (entity >= self._first_entity)
        if self.terse:
            bare = (action.length == 1) & (verb >= self._first_entity)
            verb, entity = jnp.where(bare, jnp.array([SEARCH, verb]), action.ids)
            well_formed = bare | (well_formed & (verb == ANSWER))
        answered = well_formed & (verb == ANSWER)
        goes_on = ~answered & (state.searches < self.max_searches)
        searched = well_formed & (verb == SEARCH) & goes_on

        luck_key, rumour_key = jax.random.split(key)
        luck = jax.random.uniform(luck_key)
        place = jnp.argmax(state.chain == entity)
        on_chain = searched & (place <= state.known) & (place < state.hops)
        misleading = on_chain & (luck < self.rumour_rate)
        found = on_chain & (luck >= self.rumour_rate + self.miss_rate)
        useful = found & (place == state.known)

        shift = jax.random.randint(rumour_key, (), 1, self.num_entities) * misleading
        named = state.chain[(place + 1 + shift) % self.num_entities]
        # An aside names an entity past the chain's end, so it gives nothing away.
        spare = self.num_entities - state.hops - 1
        aside = state.chain[state.hops + 1 + entity % spare]
        hop = _hop_token(place + 1)
        result = jnp.select(
            [found, misleading, searched & ~on_chain],
            [
                jnp.array([FACT, hop, named]),
                jnp.array([RUMOUR, hop, named]),
                jnp.array([FACT, ASIDE, aside]),
            ],
            NOTHING,
        )
        success = answered & (entity == state.chain[state.hops])
        return Step(
            state=state._replace(
                known=state.known + useful,
                lead=jnp.where(useful | misleading, named, state.lead),
                searches=state.searches + 1,
            ),
            observation=Tokens(result, 3 * goes_on),
            reward=success + self.link_reward * useful,
            done=answered,
            info={
                "success": success,
                "answered": answered,
                "eligible": searched,
                "useful": useful,
                "redundant": found & ~useful,
                "misleading": misleading,
                "useless": searched & ~found & ~misleading,
            },
            legal=self._legal,
        )

    def gold(self, state: State) -> Gold:
        return Gold(_tokens(ANSWER), _tokens(state.chain[state.hops]), _tokens(NOTHING))

    def demonstrate(self, key: jax.Array, state: State) -> Tokens:
        """Follows the chain, but is at times hasty, distracted or gullible."""
        hasty, distracted, gullible, repeats, anywhere = jax.random.uniform(key, (5,))
        lead = jnp.where(
            gullible < self.gullibility, state.lead, state.chain[state.known]
        )
        at_random = self._first_entity + (anywhere * self.num_entities).astype(int)
        detour = jnp.where(repeats < 0.5, state.chain[0], at_random)
        finished = (state.known == state.hops) | (state.searches == self.max_searches)
        answers = finished | ((hasty < self.haste) & (state.searches > 0))
        query = jnp.where(distracted < self.distraction, detour, lead)
        search = jnp.array([query, 0] if self.terse else [SEARCH, query])
        ids = jnp.where(answers, jnp.array([ANSWER, lead]), search)
        return Tokens(ids, jnp.where(answers, 2, 2 - self.terse))

    @property
    def _first_entity(self) -> int:
        return len(_WORDS) + self.max_hops

    @property
    def _legal(self) -> jax.Array | None:
        if not self.legal_only:
            return None
        ids = jnp.arange(len(self.vocabulary))
        entity = ids >= self._first_entity
        search = entity if self.terse else ids == SEARCH
        return jnp.stack([search | (ids == ANSWER), entity])


def _hop_token(hop: jax.Array) -> jax.Array:
    return len(_WORDS) + hop - 1


def _tokens(*ids: int | jax.Array) -> Tokens:
    return Tokens(jnp.array(ids), jnp.int32(len(ids)))
