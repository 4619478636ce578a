"""Shapley values from a budget of evaluations, each with a standard error."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from credax._core.arrays import as_key, as_size
from credax._core.checks import InputError, check_choice
from credax.games._exact import shapley_values
from credax.games._groups import among_groups
from credax.games._orders import permutation_design
from credax.games._pairs import kernel_fit, paired_design, stratified_mean
from credax.games._plan import (
    Attribution,
    Plan,
    ValueFn,
    check_plan_size,
    exact,
    make_plan,
    run,
)

_SAMPLERS: dict[str, Callable[..., Plan]] = {
    "kernel": functools.partial(paired_design, estimator=kernel_fit),
    "stratified": functools.partial(paired_design, estimator=stratified_mean),
    "permutation": permutation_design,
}


def sampled_shapley(
    key: jax.Array,
    value_fn: ValueFn,
    num_players: int,
    *,
    budget: int,
    sampler: str = "kernel",
    groups: ArrayLike | None = None,
    player_mask: ArrayLike | None = None,
    args: tuple[Any, ...] = (),
    chunk_size: int = 1024,
) -> Attribution:
    """Estimates Shapley values, with standard errors, from at most `budget` masks.

    `kernel` and `stratified` draw distinct coalitions `S` of every size `s`, each with
    its complement. Let `d = v(all) - v(none)`, `z[i] = [i in S] - s / N` and
    `y = (v(S) - v(not S)) / 2 - d (s / N - 1 / 2)`. Then `values = d / N + b`:

    - `kernel` fits `y = z @ b + c * cubic(s)` by least squares, with the weight
      `1 / (s (N - s))` for each size. It is the most accurate of the three on the games
      that were measured, and exact if players interact only in pairs. It is slightly
      biased.
    - `stratified` takes `b = sum_s N / (s (N - s)) * mean(z y)`. It is unbiased.
    - `permutation` averages marginal contributions along random orders and their
      reverses. It is unbiased, and gives exactly 0 to a player who changes nothing.

    The values always sum to `d`, and are all exactly 0 in a constant game. A game whose
    `n` real players have `2**n <= budget` is solved exactly, with `stderr` 0.

    Args:
        key: One key, which all games of a batch share, or one for each, shape `[...]`.
        value_fn: Maps one `bool[N]` mask (True = kept) to a scalar. It is vmapped.
        num_players: `N`, at least 1.
        budget: The most evaluations of each game; at least `4 N - 2`, or `2**N`.
        sampler: `kernel`, `stratified` or `permutation`.
        groups: Each player's, shape `[..., N]`; see `leave_one_out`.
        player_mask: True for real players, shape `[..., N]`. The others are never kept
            and get exactly 0; the real ones draw what they would without them.
        args: Passed to `value_fn` after the mask; see `leave_one_out`.
        chunk_size: The most masks of a game that are evaluated in parallel.

    Returns:
        An `Attribution` of shape `[..., N]`. `stderr` measures the sampling of
        coalitions. It cannot see an effect that no sampled coalition shows.

    Examples:
        >>> def game(kept):
        ...     return kept[0] | kept[1]
        >>> result = sampled_shapley(jax.random.key(0), game, 30, budget=200)
        >>> print(abs(result.values[:4].round(3)))
        [0.5 0.5 0.  0. ]

    References:
        Lundberg and Lee, "A unified approach to interpreting model predictions",
        arXiv:1705.07874. Covert and Lee, "Improving KernelSHAP", arXiv:2012.01536.
    """
    plan = sampled_shapley_plan(
        key,
        num_players,
        budget=budget,
        sampler=sampler,
        groups=groups,
        player_mask=player_mask,
    )
    return run(plan, value_fn, args, chunk_size, budget)


def sampled_shapley_plan(
    key: jax.Array,
    num_players: int,
    *,
    budget: int,
    sampler: str = "kernel",
    groups: ArrayLike | None = None,
    player_mask: ArrayLike | None = None,
) -> Plan:
    """`sampled_shapley` in two steps, with `min(budget, 2**N)` masks.

    Examples:
        >>> plan = sampled_shapley_plan(jax.random.key(0), 12, budget=64)
        >>> worth = [sum(mask[:2]) for mask in plan.masks.tolist()]
        >>> print(abs(plan.attribute(worth).values[:3].round(3)))
        [1. 1. 0.]
    """
    if groups is not None:
        make = functools.partial(
            sampled_shapley_plan, key, budget=budget, sampler=sampler
        )
        return among_groups(make, num_players, groups, player_mask)
    num_players = as_size("num_players", num_players)
    budget = as_size("budget", budget)
    check_choice("sampler", sampler, _SAMPLERS)
    coalitions = 2 ** min(num_players, 64)
    if budget < (least := min(4 * num_players - 2, coalitions)):
        raise InputError(
            f"{num_players} players need a budget of at least {least}, got {budget}; "
            f"use leave_one_out, which takes {num_players + 1}, or lasso"
        )
    budget = min(budget, coalitions)
    check_plan_size(budget, num_players, "lower the budget")
    design = functools.partial(
        _design,
        budget=budget,
        sampler=sampler,
        padded=player_mask is not None,
    )
    return make_plan(design, num_players, player_mask, key=as_key(key))


@functools.partial(jax.jit, static_argnames=("budget", "sampler", "padded"))
def _design(
    real: jax.Array, key: jax.Array, budget: int, sampler: str, padded: bool
) -> Plan:
    if len(real) <= _most_exact(budget):
        return _enumerate(real, budget)
    sampled = _SAMPLERS[sampler](key, real, budget)
    if not padded:
        return sampled
    few, whole = real.sum() <= _most_exact(budget), _enumerate(real, budget)
    return Plan(
        jnp.where(few, whole.masks, sampled.masks),
        jnp.where(few, whole.needed, sampled.needed),
        real,
        Partial(_either, few, whole._solve, sampled._solve),
    )


def _most_exact(budget: int) -> int:
    return budget.bit_length() - 1


def _enumerate(real: jax.Array, budget: int) -> Plan:
    """Every coalition of the real players, if there are few enough."""
    rows, place = jnp.arange(budget), real.cumsum() - 1
    count = 1 << jnp.minimum(real.sum(), _most_exact(budget))
    masks = real & (((rows[:, None] >> place) & 1) == 1)
    return Plan(masks, rows < count, real, Partial(_solve_exactly, place, count))


def _solve_exactly(place: jax.Array, count: jax.Array, worth: jax.Array) -> Attribution:
    rows = jnp.arange(2 ** _most_exact(len(worth))) % count
    return exact(shapley_values(worth[rows])[place])


def _either(
    first: jax.Array, one: Partial, other: Partial, worth: jax.Array
) -> Attribution:
    return jax.tree.map(functools.partial(jnp.where, first), one(worth), other(worth))
