"""The grammar of actions in `hops`."""

import jax
import jax.numpy as jnp
import numpy as np

from credax.models import STOPPED, StopRule
from credax.tasks._toy._hops._rules import Rules
from credax.tasks._toy._hops._state import ANSWER, NOTHING, SEARCH, Move, State
from credax.trajectory import Tokens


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
