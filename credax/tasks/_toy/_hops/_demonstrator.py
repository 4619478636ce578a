"""The imperfect script that the warm start on `hops` imitates."""

import jax
import jax.numpy as jnp

from credax.tasks._toy._hops._rules import Rules
from credax.tasks._toy._hops._state import (
    ANSWER,
    NO_DRAFT,
    NOTHING,
    RIGHT_DRAFT,
    SEARCH,
    State,
)
from credax.trajectory import Tokens


def next_action(task: Rules, key: jax.Array, state: State) -> Tokens:
    hasty, distracted, gullible, repeats, anywhere = jax.random.uniform(key, (5,))
    careless = ~state.hinted & (state.draft == NO_DRAFT)
    confirmed, in_time = state.draft == RIGHT_DRAFT, state.searches < task.max_searches
    believes = confirmed | (careless & (gullible < task.gullibility))
    lead = jnp.where(believes, state.lead, state.chain[state.known])

    is_answer = task._answer_places(state)
    finished = (state.trusted | ~is_answer).all() | confirmed | ~in_time
    answers = finished | (careless & (hasty < task.haste) & (state.searches > 0))
    guess = jnp.where(state.hinted, state.chain[state.hops], lead)
    answer = _answer(task, state, guess, is_answer & state.trusted)

    at_random = task._first_entity + (anywhere * task.num_entities).astype(int)
    detour = jnp.where(repeats < 0.5, state.chain[0], at_random)
    # Further answers hang on the last link.
    query = jnp.where(state.known == state.hops, state.chain[state.hops - 1], lead)
    query = jnp.where(careless & (distracted < task.distraction), detour, query)
    other = _padded(task, query) if task.terse else _padded(task, SEARCH, query)
    if task._takes_drafts:
        asks = jax.random.bernoulli(jax.random.fold_in(key, 1), task.draft_rate)
        asks &= answers & careless & in_time
        other = _either(asks, _padded(task, task._word("check"), guess), other)
        answers &= ~asks
    return _either(answers, answer, other)


def _answer(task: Rules, state: State, guess: jax.Array, found: jax.Array) -> Tokens:
    """Lists the answers in the order in which they were found, or else the guess."""
    if task.num_answers == 1:
        return _padded(task, ANSWER, guess)
    order = jnp.where(found, state.source, task.max_searches).argsort()
    listed = jnp.where(found, state.chain, NOTHING)[order[: task.num_answers]]
    listed = listed.at[0].set(jnp.where(found.any(), listed[0], guess))
    return Tokens(
        jnp.append(ANSWER, listed), jnp.clip(found.sum() + 2, 3, 1 + task.num_answers)
    )


def _padded(task: Rules, *ids: int | jax.Array) -> Tokens:
    padding = (0,) * (1 + task.num_answers - len(ids))
    return Tokens(jnp.array(ids + padding), jnp.int32(len(ids)))


def _either(condition: jax.Array, first: Tokens, second: Tokens) -> Tokens:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
