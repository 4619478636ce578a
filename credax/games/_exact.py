"""Exact attributions: leave-one-out and the Shapley value."""

import math

import jax
import jax.numpy as jnp

from credax._options import InputError, check_range
from credax.games._game import Attribution, ValueFn, evaluate

MAX_EXACT_PLAYERS = 20


def leave_one_out(
    value_fn: ValueFn, num_players: int, *, chunk_size: int = 1024
) -> Attribution:
    """Measures what the full coalition loses without each player.

    `values[i] = v(all) - v(all but i)`, from `N + 1` evaluations. Two players who can
    stand in for each other both get 0; `shapley` splits their worth instead.

    Args:
        value_fn: Maps one `bool[N]` mask (True = kept) to a scalar. It is vmapped.
        num_players: `N`, at least 1.
        chunk_size: The most masks evaluated in parallel.

    Returns:
        An `Attribution` whose `stderr` is 0.

    Examples:
        >>> leave_one_out(lambda kept: (kept[0] | kept[1]) & kept[2], 3).values
        Array([0., 0., 1.], dtype=float32)
    """
    masks = leave_one_out_masks(num_players)
    values = leave_one_out_values(evaluate(value_fn, masks, chunk_size))
    return Attribution(values, jnp.zeros_like(values))


def shapley(
    value_fn: ValueFn, num_players: int, *, chunk_size: int = 1024
) -> Attribution:
    """Averages each player's marginal contribution over all orders of arrival.

    `values[i] = sum_S |S|! (N - |S| - 1)! / N! * (v(S + i) - v(S))` over the coalitions
    `S` without `i`, from all `2**N` evaluations. The values sum to `v(all) - v(none)`,
    interchangeable players tie, and a player who changes nothing gets exactly 0.

    Args:
        value_fn: Maps one `bool[N]` mask (True = kept) to a scalar. It is vmapped.
        num_players: `N`, from 1 to 20.
        chunk_size: The most masks evaluated in parallel.

    Returns:
        An `Attribution` whose `stderr` is 0.

    Examples:
        >>> shapley(lambda kept: kept[0] | kept[1], 3).values
        Array([0.5, 0.5, 0. ], dtype=float32)

    References:
        Shapley, "A value for n-person games", 1953.
    """
    masks = shapley_masks(num_players)
    values = shapley_values(evaluate(value_fn, masks, chunk_size))
    return Attribution(values, jnp.zeros_like(values))


def leave_one_out_masks(num_players: int) -> jax.Array:
    """`[N + 1, N]`: everyone, then everyone but player 0, 1, ..."""
    check_range("num_players", num_players, 1)
    return ~jnp.eye(num_players + 1, num_players, k=-1, dtype=bool)


def leave_one_out_values(worth: jax.Array) -> jax.Array:
    """`[..., N]` values from the `[..., N + 1]` worths of `leave_one_out_masks`."""
    return worth[..., :1] - worth[..., 1:]


def shapley_masks(num_players: int) -> jax.Array:
    """`[2**N, N]`: row `m` keeps player `i` if bit `i` of `m` is set."""
    check_range("num_players", num_players, 1)
    if num_players > MAX_EXACT_PLAYERS:
        raise InputError(
            f"exact Shapley takes at most {MAX_EXACT_PLAYERS} players, got "
            f"{num_players}; group the players, or use leave_one_out"
        )
    return (jnp.arange(2**num_players)[:, None] >> jnp.arange(num_players)) & 1 == 1


def shapley_values(worth: jax.Array) -> jax.Array:
    """`[..., N]` values from the `[..., 2**N]` worths of `shapley_masks`."""
    *batch, num_coalitions = worth.shape
    n = num_coalitions.bit_length() - 1
    by_size = jnp.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])
    weights = by_size[jax.lax.population_count(jnp.arange(num_coalitions // 2))]

    def value(player: int) -> jax.Array:
        pairs = worth.reshape(*batch, -1, 2, 2**player)
        margins = pairs[..., 1, :] - pairs[..., 0, :]
        return (weights * margins.reshape(*batch, -1)).sum(-1)

    return jnp.stack([value(player) for player in range(n)], axis=-1)
