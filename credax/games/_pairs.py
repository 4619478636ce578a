"""Draws distinct coalitions of every size, each paired with its complement.

A *stratum* holds the pairs whose smaller side has one size. The number of real players
may be traced, so sizes and counts are arrays, and only their bounds are static.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from credax.games._plan import Attribution, Plan, random_places, uniform_by_player

# On a CPU, batched inverses wait on the thread pool that runs them, so can deadlock.
_inverse = jax.custom_batching.sequential_vmap(lambda x: jnp.linalg.inv(x))


class Pairs(NamedTuple):
    """`P` sampled pairs, each described by its smaller side."""

    real: jax.Array  # `[N]`
    members: jax.Array  # `[P, N]`
    stratum: jax.Array  # The size, less one.
    weight: jax.Array  # The Shapley kernel's mass that it stands for; 0 if unused.
    siblings: jax.Array  # How many pairs its stratum has in the sample.
    unseen: jax.Array  # The share of its stratum that is not in the sample.


def paired_design(
    key: jax.Array, real: jax.Array, budget: int, estimator: Callable[..., Attribution]
) -> Plan:
    """Nobody, everybody, the pairs' smaller sides, and then their complements."""
    n, num_pairs = real.sum(), budget // 2 - 1
    sizes = jnp.arange(1, len(real) // 2 + 1)
    # Where both sides have the same size, the coalitions make half as many pairs.
    share = jnp.select([2 * sizes < n, 2 * sizes == n], [1.0, 0.5])
    kernel = 1 / jnp.maximum(sizes * (n - sizes), 1)
    available = (share * _binomials(n, len(real))[sizes]).astype(jnp.int32)
    counts = _allocate(num_pairs, n, available, share * jnp.sqrt(kernel))

    rows, ends = jnp.arange(num_pairs), counts.cumsum()
    used = rows < ends[-1]
    stratum = jnp.where(used, jnp.searchsorted(ends, rows, side="right"), 0)
    siblings = counts[stratum]
    order_key, draw_key = jax.random.split(key)
    by_place = _draw(draw_key, real, sizes[stratum], ends[stratum] - siblings, siblings)
    places = random_places(order_key, real, len(sizes))[stratum]
    members = real & used[:, None] & jnp.take_along_axis(by_place, places, -1)

    weight = jnp.where(used, (share * kernel)[stratum] / siblings, 0.0)
    unseen = (available[stratum] - siblings) / available[stratum]
    masks = real & jnp.vstack([~real, real, members, ~members])
    needed = jnp.hstack([True, True, used, used])
    return Plan(
        jnp.pad(masks, [(0, budget % 2), (0, 0)]),
        jnp.pad(needed, (0, budget % 2)),
        real,
        Partial(estimator, Pairs(real, members, stratum, weight, siblings, unseen)),
    )


def _binomials(n: jax.Array, most: int) -> jax.Array:
    """Row `n` of Pascal's triangle, capped where float32 would stop being exact."""

    def next_row(index: jax.Array, row: jax.Array) -> jax.Array:
        grown = jnp.minimum(row.at[1:].add(row[:-1]), 2**24)
        return jnp.where(index < n, grown, row)

    return jax.lax.fori_loop(0, most, next_row, jnp.zeros(most + 1).at[0].set(1))


def _allocate(
    total: int, n: jax.Array, available: jax.Array, priority: jax.Array
) -> jax.Array:
    """Shares `total` pairs among the strata, in proportion to `priority`.

    All `n` lone players are taken, so that a fit is always determined, and two pairs of
    each other size, so that it has a variance.
    """
    least = jnp.where(jnp.arange(len(available)) == 0, n, 2)

    def counts(scale: jax.Array) -> jax.Array:
        wanted = jnp.minimum(scale * priority, total).astype(jnp.int32)
        return jnp.minimum(jnp.maximum(wanted, least), available)

    def bisect(step: jax.Array, scale: jax.Array) -> jax.Array:
        larger = scale + 2.0 ** (26 - step)
        return jnp.where(counts(larger).sum() <= total, larger, scale)

    return counts(jax.lax.fori_loop(0, 32, bisect, jnp.float32(0)))


def _draw(
    key: jax.Array, real: jax.Array, size: jax.Array, first: jax.Array, count: jax.Array
) -> jax.Array:
    """Coalitions `[P, N]` of the first `n` places: all distinct, all equally likely.

    Rows `first ... first + count` agree on the places so far. At the next place they
    split in proportion to the coalitions that have it and that lack it, rounded at
    random. No branch gets more rows than it has coalitions, so none is drawn twice.
    """
    n, rows = real.sum(), jnp.arange(len(size))
    luck = uniform_by_player(key, jnp.ones_like(real), len(size)).T
    halved = 2 * size == n  # One side of each such pair has the first place.

    def split(
        branch: tuple[jax.Array, ...], place: jax.Array
    ) -> tuple[tuple[jax.Array, ...], jax.Array]:
        missing, first, count = branch
        left = jnp.maximum(n - place, 1)
        rounding = jnp.minimum((luck[place, first] * left).astype(jnp.int32), left - 1)
        having = (count * missing + rounding) // left
        having = jnp.where(halved & (place == 0), count, having)
        has = rows < first + having
        first = jnp.where(has, first, first + having)
        return _int32(missing - has, first, jnp.where(has, having, count - having)), has

    start = _int32(size, first, count)
    return jax.lax.scan(split, start, jnp.arange(len(real)))[1].T


def _int32(*arrays: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(array.astype(jnp.int32) for array in arrays)


def kernel_fit(pairs: Pairs, worth: jax.Array) -> Attribution:
    """Weighted least squares, with HC3 errors less the share already seen."""
    even_share, z, y = _terms(pairs, worth)
    # Soaks up what size alone explains, such as saturation. Over all coalitions it is
    # orthogonal to the players' columns, so it changes only the noise.
    side = 1 - 2 * (pairs.stratum + 1) / pairs.real.sum()
    x = jnp.column_stack([z, side * (1 - side**2)])

    # The players' columns sum to zero and the padded ones are zero: pin both down.
    real = jnp.append(pairs.real, False)
    sum_to_zero = jnp.outer(real, real) / real.sum() ** 2
    padded_to_zero = jnp.diag(jnp.append(~pairs.real, False))
    weighted = x.T * pairs.weight
    influence = _inverse(weighted @ x + sum_to_zero + padded_to_zero) @ weighted
    fit = influence @ y

    leverage = (x * influence.T).sum(-1)
    left_out = (y - x @ fit) / jnp.maximum(1 - leverage, 1e-3)
    variance = influence[:-1] ** 2 @ (pairs.unseen * left_out**2)
    return Attribution(even_share + _centre(fit[:-1], pairs.real), jnp.sqrt(variance))


def stratified_mean(pairs: Pairs, worth: jax.Array) -> Attribution:
    """The Horvitz-Thompson estimate, with the variance within each stratum."""
    even_share, z, y = _terms(pairs, worth)
    terms = 2 * pairs.real.sum() * (pairs.weight * y)[:, None] * z
    totals = jax.ops.segment_sum(terms, pairs.stratum, len(pairs.real) // 2)
    deviations = terms - totals[pairs.stratum] / pairs.siblings[:, None]
    bessel = pairs.siblings / jnp.maximum(pairs.siblings - 1, 1)
    variance = (pairs.unseen * bessel) @ deviations**2
    return Attribution(even_share + terms.sum(0), jnp.sqrt(variance))


def _terms(pairs: Pairs, worth: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`d / N`, `z` and `y`, as `sampled_shapley` defines them."""
    n, total, count = pairs.real.sum(), worth[1] - worth[0], len(pairs.members)
    fraction = (pairs.stratum + 1) / n
    smaller, larger = worth[2 : 2 + 2 * count].reshape(2, count)
    y = (smaller - larger) / 2 - total * (fraction - 0.5)
    z = jnp.where(pairs.real, pairs.members - fraction[:, None], 0.0)
    return total / n, z, y


def _centre(values: jax.Array, real: jax.Array) -> jax.Array:
    """Removes what rounding in the solve left of the values' sum."""
    return values - values.mean(where=real)
