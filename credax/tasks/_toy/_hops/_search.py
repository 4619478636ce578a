"""The questions of `hops`, and what a search finds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax.tasks._toy._hops._rules import Rules
from credax.tasks._toy._hops._state import (
    ASIDE,
    ASK,
    FACT,
    NO_DRAFT,
    NOTHING,
    RUMOUR,
    Move,
    State,
    hop_token,
    tokens,
)
from credax.trajectory import Tokens, join


class Result(NamedTuple):
    ids: jax.Array  # `[3]`
    found: jax.Array  # A true link,
    useful: jax.Array  # and one that is new.
    misleading: jax.Array
    named: jax.Array  # For each place of the chain, whether the result names it.


def search(task: Rules, key: jax.Array, state: State, move: Move) -> Result:
    luck_key, rumour_key = jax.random.split(key)
    luck, place = jax.random.uniform(luck_key), move.place
    on_chain = move.searched & (place <= state.known) & (place < state.hops)
    linked = on_chain & (place != state.gap)
    misleading = linked & (luck < task.rumour_rate)
    found = linked & (luck >= task.rumour_rate + task.miss_rate)
    stray = move.searched & ~on_chain

    zipf = -jnp.log(1.0 + jnp.arange(task.num_answers))
    rank = jax.random.categorical(jax.random.fold_in(key, 2), zipf)
    true = place + 1 + rank * (place + 1 == state.hops)
    shift = jax.random.randint(rumour_key, (), task.num_answers, task.num_entities)
    # An aside names an entity past the answers, so it gives nothing away.
    end = state.hops + task.num_answers
    aside = end + move.entity % (task.num_entities - end)
    named = jnp.select(
        [found, misleading, stray],
        [true, (place + 1 + shift) % task.num_entities, aside],
        -1,
    )
    kind = jnp.where(misleading, RUMOUR, FACT)
    link = jnp.where(stray, ASIDE, hop_token(place + 1))
    return Result(
        ids=jnp.where(named < 0, NOTHING, jnp.array([kind, link, state.chain[named]])),
        found=found,
        useful=found & ~state.trusted[named],
        misleading=misleading,
        named=jnp.arange(task.num_entities) == named,
    )


def draw(task: Rules, key: jax.Array, problem: jax.Array) -> State:
    shallow = jnp.bool(False)
    if task._num_problems:
        key = jax.random.fold_in(jax.random.key(0), problem)
        shallow = problem < task.shallow_questions
    chain_key, hops_key = jax.random.split(key)
    chain = task._first_entity + jax.random.permutation(chain_key, task.num_entities)
    hops = jax.random.randint(hops_key, (), task.min_hops, task.max_hops + 1)
    hops = jnp.where(shallow, task.min_hops, hops)

    flaw, gap, hint = jax.random.uniform(jax.random.fold_in(key, 2), (3,))
    may_be_flawed = ~shallow & (task._phase != "held_out")
    shortcut = may_be_flawed & (flaw < task.shortcut_rate)
    broken = may_be_flawed & (1 - flaw <= task.unanswerable_rate)
    return State(
        chain=chain,
        hops=jnp.where(shortcut, 0, hops),
        gap=jnp.where(broken, (gap * hops).astype(jnp.int32), -1),
        hinted=(hint < task.hint_rate) & (task._phase == "warm_start"),
        known=jnp.int32(0),
        lead=chain[0],
        searches=jnp.int32(0),
        draft=jnp.int32(NO_DRAFT),
        source=jnp.full(task.num_entities, -1, jnp.int32),
        trusted=jnp.arange(task.num_entities) == 0,
    )


def prompt(task: Rules, state: State, hint: Tokens | None = None) -> Tokens:
    """The question, after the entities of a hint if there are any."""
    depth = hop_token(state.hops)
    if task.shortcut_rate:
        depth = jnp.where(state.hops == 0, task._word("hop0"), depth)
    question = tokens(ASK, state.chain[0], depth)
    if hint is None:
        return question
    marker = Tokens(jnp.array([task._word("hint")]), jnp.minimum(hint.length, 1))
    return join(marker, hint, question)
