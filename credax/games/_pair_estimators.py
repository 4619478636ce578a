"""Two ways from the worths of sampled pairs to Shapley values and their errors."""

import jax
import jax.numpy as jnp

from credax.games._pairs import Pairs
from credax.games._plan import Attribution

# On a CPU, batched inverses wait on the thread pool that runs them, so can deadlock.
_inverse = jax.custom_batching.sequential_vmap(lambda x: jnp.linalg.inv(x))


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
