"""Multi-hop search over facts that are drawn afresh for each episode."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from credax.tasks._protocols import Gold
from credax.tasks._task import Spec, Step, Task
from credax.tasks._toy._hops._demonstrator import next_action
from credax.tasks._toy._hops._labels import labels
from credax.tasks._toy._hops._rules import Rules, legal_tokens, parse, stop_rule
from credax.tasks._toy._hops._search import draw, prompt, search
from credax.tasks._toy._hops._state import (
    ANSWER,
    FACT,
    NO_DRAFT,
    NOTHING,
    RIGHT_DRAFT,
    SEARCH,
    WRONG_DRAFT,
    State,
    hop_token,
    tokens,
)
from credax.trajectory import Tokens, Trajectory, keep_only


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hops(Rules, Task):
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
    """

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
            num_problems=self._num_problems,
            stop=stop_rule(self),
        )

    @property
    def held_out(self) -> Self:
        """Fresh questions without flaws, and no feedback."""
        return dataclasses.replace(self, _phase="held_out")

    @property
    def for_warm_start(self) -> Self:
        """Fresh questions, some of them with hints."""
        return dataclasses.replace(self, _phase="warm_start")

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
        paid = info["success"]
        if self.outcome_noise:
            noisy, coin = jax.random.uniform(jax.random.fold_in(key, 3), (2,))
            paid = jnp.where(~goes_on & (noisy < self.outcome_noise), coin < 0.5, paid)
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
            reward=paid + self.link_reward * result.useful,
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
