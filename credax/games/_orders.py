"""The permutation sampler: random orders of arrival, each with its reverse."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from credax.games._plan import Attribution, Plan, random_places


def permutation_design(key: jax.Array, real: jax.Array, budget: int) -> Plan:
    """Nobody, everybody, and then each order's proper prefixes and their complements.

    The complements are the prefixes of the reversed order.
    """
    prefixes = jnp.maximum(real.sum() - 1, 1)
    orders = (budget - 2) // (2 * prefixes)
    # With fewer prefixes than this, the game would be solved exactly.
    most_orders = (budget - 2) // (2 * (budget.bit_length() - 1))
    places = random_places(key, real, most_orders)

    pair, complement = jnp.divmod(jnp.arange(budget - 2), 2)
    order, last = jnp.divmod(pair, prefixes)
    masks = (places[order] <= last[:, None]) ^ (complement[:, None] == 1)
    return Plan(
        real & jnp.vstack([~real, real, masks]),
        jnp.append(jnp.ones(2, bool), order < orders),
        real,
        Partial(_mean_margins, places, prefixes, orders),
    )


def _mean_margins(
    places: jax.Array, prefixes: jax.Array, orders: jax.Array, worth: jax.Array
) -> Attribution:
    order = jnp.arange(len(places))[:, None]

    def margins(reverse: int) -> jax.Array:
        def at(size: jax.Array) -> jax.Array:
            row = 2 * (order * prefixes + size) + reverse
            ends = [size == 0, size > prefixes]
            return worth[jnp.select(ends, [reverse, 1 - reverse], row)]

        return at(places + 1) - at(places)

    samples, drawn = (margins(0) - margins(1)) / 2, order < orders
    variance = samples.var(0, ddof=1, where=drawn)
    return Attribution(samples.mean(0, where=drawn), jnp.sqrt(variance / orders))
