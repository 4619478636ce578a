"""Exact attributions: leave-one-out, the Shapley value and pairwise interactions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from credax._core.arrays import as_size
from credax._core.checks import InputError
from credax.games._groups import among_groups
from credax.games._plan import (
    Attribution,
    Plan,
    ValueFn,
    exact,
    make_plan,
    run,
)

MAX_EXACT_PLAYERS = 20


def leave_one_out(
    value_fn: ValueFn,
    num_players: int,
    *,
    groups: ArrayLike | None = None,
    player_mask: ArrayLike | None = None,
    args: tuple[Any, ...] = (),
    chunk_size: int = 1024,
) -> Attribution:
    """Measures what the full coalition loses without each player.

    `values[i] = v(all) - v(all but i)`, from `N + 1` evaluations. Two players who can
    stand in for each other both get 0; `shapley` splits their value instead.

    Args:
        value_fn: Maps one `bool[N]` mask (True = kept) to a scalar. It is vmapped.
        num_players: `N`, at least 1.
        groups: An integer or a string naming each player's group, such as a turn's
            agent, shape `[..., N]`. Whole groups then play, and there is a value for
            each, in the sorted order of their names; see `spread_credit`.
        player_mask: True for real players, shape `[..., N]`. The others are never kept
            and get exactly 0. Leading axes make a batch of games.
        args: Passed to `value_fn` after the mask. In a batch, each array starts with
            the batch's axes, and each game gets its own slice.
        chunk_size: The most masks of a game that are evaluated in parallel.

    Returns:
        An `Attribution` of shape `[..., N]`, whose `stderr` is 0.

    Examples:
        >>> leave_one_out(lambda kept: (kept[0] | kept[1]) & kept[2], 3).values
        Array([0., 0., 1.], dtype=float32)
    """
    plan = leave_one_out_plan(num_players, groups=groups, player_mask=player_mask)
    return run(plan, value_fn, args, chunk_size)


def leave_one_out_plan(
    num_players: int,
    *,
    groups: ArrayLike | None = None,
    player_mask: ArrayLike | None = None,
) -> Plan:
    """`leave_one_out` in two steps: everyone, then everyone but player 0, 1, ...

    Examples:
        >>> plan = leave_one_out_plan(3, player_mask=[True, False, True])
        >>> plan.needed.tolist()
        [True, True, False, True]
        >>> plan.attribute([5.0, 3.0, float("nan"), 4.0]).values
        Array([2., 0., 1.], dtype=float32)
    """
    if groups is not None:
        return among_groups(leave_one_out_plan, num_players, groups, player_mask)
    num_players = as_size("num_players", num_players)
    return make_plan(_all_but_one, num_players, player_mask)


def shapley(
    value_fn: ValueFn,
    num_players: int,
    *,
    groups: ArrayLike | None = None,
    player_mask: ArrayLike | None = None,
    args: tuple[Any, ...] = (),
    chunk_size: int = 1024,
) -> Attribution:
    """Averages each player's marginal contribution over all orders of arrival.

    `values[i] = sum_S |S|! (N - |S| - 1)! / N! * (v(S + i) - v(S))` over the coalitions
    `S` without `i`, from all `2**N` evaluations. The values sum to `v(all) - v(none)`,
    interchangeable players tie, and a player who changes nothing gets exactly 0.

    Args:
        value_fn: Maps one `bool[N]` mask (True = kept) to a scalar. It is vmapped.
        num_players: `N`, from 1 to 20; or any number, in at most 20 `groups`.
        groups: Each player's, shape `[..., N]`; see `leave_one_out`.
        player_mask: True for real players, shape `[..., N]`; see `leave_one_out`.
        args: Passed to `value_fn` after the mask; see `leave_one_out`.
        chunk_size: The most masks of a game that are evaluated in parallel.

    Returns:
        An `Attribution` of shape `[..., N]`, whose `stderr` is 0.

    Examples:
        >>> shapley(lambda kept: kept[0] | kept[1], 3).values
        Array([0.5, 0.5, 0. ], dtype=float32)

    References:
        Shapley, "A value for n-person games", 1953.
    """
    plan = shapley_plan(num_players, groups=groups, player_mask=player_mask)
    return run(plan, value_fn, args, chunk_size)


def shapley_plan(
    num_players: int,
    *,
    groups: ArrayLike | None = None,
    player_mask: ArrayLike | None = None,
) -> Plan:
    """`shapley` in two steps. Mask `m` of `2**N` keeps the players whose bit is set.

    Examples:
        >>> shapley_plan(2).attribute([0.0, 1.0, 0.0, 3.0]).values
        Array([2., 1.], dtype=float32)
    """
    if groups is not None:
        return among_groups(shapley_plan, num_players, groups, player_mask)
    num_players = _few(num_players, "Shapley", "use sampled_shapley or leave_one_out")
    design = functools.partial(_every_coalition, solve=_shapley)
    return make_plan(design, num_players, player_mask)


def pairwise_interactions(
    value_fn: ValueFn,
    num_players: int,
    *,
    player_mask: ArrayLike | None = None,
    args: tuple[Any, ...] = (),
    chunk_size: int = 1024,
) -> Attribution:
    """The Shapley interaction index: negative if redundant, positive if complementary.

    `values[i, j] = sum_S |S|! (N - |S| - 2)! / (N - 1)! * (v(S + i + j) - v(S + i) -
    v(S + j) + v(S))` over the coalitions `S` with neither. The masks are those of
    `shapley_plan`, so one set of evaluations serves both.

    Args:
        value_fn: Maps one `bool[N]` mask (True = kept) to a scalar. It is vmapped.
        num_players: `N`, from 1 to 20.
        player_mask: True for real players, shape `[..., N]`; see `leave_one_out`.
        args: Passed to `value_fn` after the mask; see `leave_one_out`.
        chunk_size: The most masks of a game that are evaluated in parallel.

    Returns:
        An `Attribution` of shape `[..., N, N]`, symmetric. It is exactly 0 on the
        diagonal, and for a player who is padded or changes nothing.

    Examples:
        >>> print(pairwise_interactions(lambda k: (k[0] | k[1]) & k[2], 3).values)
        [[ 0.  -0.5  0.5]
         [-0.5  0.   0.5]
         [ 0.5  0.5  0. ]]

    References:
        Grabisch and Roubens, "An axiomatic approach to the concept of interaction
        among players in cooperative games", 1999.
    """
    plan = pairwise_interactions_plan(num_players, player_mask=player_mask)
    return run(plan, value_fn, args, chunk_size)


def pairwise_interactions_plan(
    num_players: int, *, player_mask: ArrayLike | None = None
) -> Plan:
    """`pairwise_interactions` in two steps, on the masks of `shapley_plan`.

    Examples:
        >>> pairwise_interactions_plan(2).attribute([0, 1, 1, 1]).values.tolist()
        [[0.0, -1.0], [-1.0, 0.0]]
    """
    num_players = _few(num_players, "interaction", "merge players, or pick a subset")
    design = functools.partial(_every_coalition, solve=_interactions)
    return make_plan(design, num_players, player_mask)


def shapley_values(worth: jax.Array) -> jax.Array:
    """`[N]` values from the values of all `2**N` coalitions, in binary order."""
    n = len(worth).bit_length() - 1
    by_size = jnp.array([shapley_weight(n, size) for size in range(n)])
    weights = by_size[jax.lax.population_count(jnp.arange(len(worth) // 2))]

    def value(player: int) -> jax.Array:
        pairs = worth.reshape(-1, 2, 2**player)
        return (weights * (pairs[:, 1] - pairs[:, 0]).ravel()).sum()

    return jnp.stack([value(player) for player in range(n)])


def shapley_weight(players: int, size: int) -> float:
    """The chance that one given set of `size` others arrives just before a player."""
    return 1 / (players * math.comb(players - 1, size)) if size < players else 0.0


def _few(num_players: int, method: str, advice: str) -> int:
    num_players = as_size("num_players", num_players)
    if num_players > MAX_EXACT_PLAYERS:
        raise InputError(
            f"exact {method} takes at most {MAX_EXACT_PLAYERS} players, got "
            f"{num_players}; {advice}"
        )
    return num_players


@jax.jit
def _all_but_one(real: jax.Array) -> Plan:
    masks = real & ~jnp.eye(len(real) + 1, len(real), k=-1, dtype=bool)
    return Plan(masks, jnp.insert(real, 0, True), real, Partial(_losses))


def _losses(worth: jax.Array) -> Attribution:
    return exact(worth[0] - worth[1:])


@functools.partial(jax.jit, static_argnames="solve")
def _every_coalition(real: jax.Array, solve: Callable[..., Attribution]) -> Plan:
    rows = jnp.arange(2 ** len(real))
    masks = real & (((rows[:, None] >> jnp.arange(len(real))) & 1) == 1)
    return Plan(masks, _without_padded(real) == rows, real, Partial(solve, real))


def _without_padded(real: jax.Array) -> jax.Array:
    """Maps each coalition to the row of its real members, without padding."""
    return jnp.arange(2 ** len(real)) & (real << jnp.arange(len(real))).sum()


def _shapley(real: jax.Array, worth: jax.Array) -> Attribution:
    return exact(shapley_values(worth[_without_padded(real)]))


def _interactions(real: jax.Array, worth: jax.Array) -> Attribution:
    worth, rows = worth[_without_padded(real)], jnp.arange(len(worth))

    # A row of the index is the Shapley value of one player's marginal contribution.
    def row(bit: jax.Array) -> jax.Array:
        return shapley_values(worth[rows | bit] - worth[rows & ~bit])

    index = jax.lax.map(row, 1 << jnp.arange(len(real)))
    return exact(jnp.where(real[:, None], (index + index.T) / 2, 0.0))
