"""The words of `hops`, and what it remembers of an episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax.trajectory import Tokens

WORDS = ("ask", "search", "answer", "fact", "rumour", "nothing", "aside")
ASK, SEARCH, ANSWER, FACT, RUMOUR, NOTHING, ASIDE = range(len(WORDS))
NO_DRAFT, RIGHT_DRAFT, WRONG_DRAFT = range(3)


class State(NamedTuple):
    chain: jax.Array  # All entities, shuffled; the question follows the first few.
    hops: jax.Array  # The answers start at `chain[hops]`.
    gap: jax.Array  # The place whose link no search finds, or -1.
    hinted: jax.Array  # Whether the prompt gave the chain away.
    known: jax.Array  # How many links the searches have established.
    lead: jax.Array  # The entity named by the latest result on the chain, true or not.
    searches: jax.Array
    draft: jax.Array  # What the last turn learnt of a draft.
    source: jax.Array  # For each place, the turn that named its entity, or -1.
    trusted: jax.Array  # For each place, whether the prompt or a true link named it.


class Move(NamedTuple):
    """An action, as the task understands it."""

    well_formed: jax.Array
    searched: jax.Array
    drafted: jax.Array
    answered: jax.Array
    entity: jax.Array  # The first that it names,
    place: jax.Array  # and that one's place in the chain.
    named: jax.Array  # For each place, whether it names that entity.


def hop_token(hop: jax.Array | int) -> jax.Array:
    return jnp.asarray(len(WORDS) + hop - 1)


def tokens(*ids: int | jax.Array) -> Tokens:
    return Tokens(jnp.array(ids), jnp.int32(len(ids)))
