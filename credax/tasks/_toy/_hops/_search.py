"""What a search finds in `hops`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax.tasks._toy._hops._rules import Rules
from credax.tasks._toy._hops._state import (
    ASIDE,
    FACT,
    NOTHING,
    RUMOUR,
    Move,
    State,
    hop_token,
)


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
