"""ContextCite: a sparse linear fit to the values of random masks."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from credax._core.arrays import as_key, as_size, as_values, check_number
from credax._core.checks import InputError
from credax.games._plan import (
    Attribution,
    Plan,
    ValueFn,
    check_plan_size,
    make_plan,
    run,
    uniform_by_player,
)

_MIN_BUDGET = 8
_MAX_STEPS = 20_000
_TOLERANCE = 2e-7


def lasso(
    key: jax.Array,
    value_fn: ValueFn,
    num_players: int,
    *,
    budget: int = 64,
    alpha: float = 0.01,
    standardise: bool = True,
    player_mask: ArrayLike | None = None,
    args: tuple[Any, ...] = (),
    chunk_size: int = 1024,
) -> Attribution:
    """Finds the few players that matter, from fewer evaluations than there are players.

    Each of `budget` masks keeps each player with probability 1/2, and `fit_lasso` fits
    their values. The weights estimate shrunken Banzhaf values, so they need not sum to
    `v(all) - v(none)`. ContextCite's worth is the logit of the answer's probability,
    divided by its number of tokens.

    Args:
        key: One key, which all games of a batch share, or one for each, shape `[...]`.
        value_fn: Maps one `bool[N]` mask (True = kept) to a scalar. It is vmapped.
        num_players: `N`, at least 1.
        budget: The evaluations of each game, at least 8.
        alpha: The penalty, in units of the value.
        standardise: Whether masks are scaled to unit variance, as in ContextCite.
        player_mask: True for real players, shape `[..., N]`. The others are never kept
            and get exactly 0; the real ones draw what they would without them.
        args: Passed to `value_fn` after the mask; see `leave_one_out`.
        chunk_size: The most masks of a game that are evaluated in parallel.

    Returns:
        An `Attribution` of shape `[..., N]`; all exactly 0 in a constant game. The
        lasso has no standard error, so a real player's `stderr` is NaN.

    Examples:
        >>> result = lasso(jax.random.key(0), lambda kept: 2.0 * kept[70], 100)
        >>> print(result.values.nonzero()[0], result.values[70].round(2))
        [70] 1.98

    References:
        Cohen-Wang et al., "ContextCite", arXiv:2409.00729.
    """
    plan = lasso_plan(
        key,
        num_players,
        budget=budget,
        alpha=alpha,
        standardise=standardise,
        player_mask=player_mask,
    )
    return run(plan, value_fn, args, chunk_size, budget)


def lasso_plan(
    key: jax.Array,
    num_players: int,
    *,
    budget: int = 64,
    alpha: float = 0.01,
    standardise: bool = True,
    player_mask: ArrayLike | None = None,
) -> Plan:
    """`lasso` in two steps.

    Examples:
        >>> plan = lasso_plan(jax.random.key(0), 5, budget=32)
        >>> plan.attribute(plan.masks[:, 3]).values.nonzero()[0]
        Array([3], dtype=int32)
    """
    num_players = as_size("num_players", num_players)
    budget = as_size("budget", budget)
    check_number("alpha", alpha, 0)
    if budget < _MIN_BUDGET:
        raise InputError(
            f"lasso needs a budget of at least {_MIN_BUDGET}, got {budget}; for a few "
            "players, use leave_one_out"
        )
    check_plan_size(budget, num_players, "lower the budget")

    def design(real: jax.Array, key: jax.Array) -> Plan:
        masks = real & (uniform_by_player(key, real, budget) < 0.5)
        solve = Partial(_solve, masks, alpha, standardise)
        return Plan(masks, jnp.ones(budget, bool), real, solve)

    return make_plan(design, num_players, player_mask, key=as_key(key))


def fit_lasso(
    masks: ArrayLike, worth: ArrayLike, *, alpha: float = 0.01, standardise: bool = True
) -> jax.Array:
    """The `w` that minimises `mean((worth - b - masks @ w)**2) / 2 + alpha * sum|s w|`.

    `b` is a free intercept. `s` is each column's standard deviation, or else 1, which
    is scikit-learn's `Lasso`. The solver is FISTA with restarts, run until float32
    stops improving it, for at most 20,000 steps.

    Args:
        masks: Any coalitions, True = kept, shape `[..., M, N]`.
        worth: Their values, shape `[..., M]`.
        alpha: The penalty, in units of the value.
        standardise: Whether `s` is the standard deviation.

    Returns:
        Float32 weights, shape `[..., N]`; exactly 0 for a column that never varies, and
        if the values tie. Identical columns share their weight equally.

    Examples:
        >>> masks = [[0, 0], [1, 0], [0, 1], [1, 1]]
        >>> print(fit_lasso(masks, [0, 2, 0.02, 2.02], standardise=False).round(3))
        [1.96 0.  ]
    """
    check_number("alpha", alpha, 0)
    masks = as_values("masks", masks, "M, N")
    worth = as_values("worth", worth, masks.shape[:-1])
    fit = functools.partial(_fit, alpha=alpha, standardise=standardise)
    with jax.default_matmul_precision("highest"):
        return jnp.vectorize(fit, signature="(m,n),(m)->(n)")(masks, worth)


def _solve(
    masks: jax.Array, alpha: float, standardise: bool, worth: jax.Array
) -> Attribution:
    values = _fit(masks.astype(jnp.float32), worth, alpha, standardise)
    return Attribution(values, jnp.full_like(values, jnp.nan))


# On a CPU, batched SVDs wait on the thread pool that runs them, and so can deadlock.
@jax.custom_batching.sequential_vmap
def _spectral_norm(x: jax.Array) -> jax.Array:
    return jnp.linalg.norm(x, 2)


class _Iterate(NamedTuple):
    weights: jax.Array
    ahead: jax.Array  # Where momentum leads.
    run_up: jax.Array  # Steps since the last restart.
    steps: jax.Array
    moving: jax.Array


@jax.jit
def _fit(
    masks: jax.Array, worth: jax.Array, alpha: float, standardise: bool
) -> jax.Array:
    varies = jnp.ptp(masks, axis=0) > 0
    scale = jnp.where(varies & standardise, masks.std(0), 1.0)
    x = jnp.where(varies, masks - masks.mean(0), 0.0) / scale
    y = worth - worth[0]  # Ties cancel before a mean can round them.
    y -= y.mean()
    rate = 1 / jnp.maximum(_spectral_norm(x) ** 2, 1e-6)
    threshold = (rate * len(x) * alpha).astype(jnp.float32)

    def step(old: _Iterate) -> _Iterate:
        free = old.ahead - rate * (x @ old.ahead - y) @ x
        weights = free - jnp.clip(free, -threshold, threshold)
        correction, change = weights - old.ahead, weights - old.weights
        run_up = jnp.where(correction @ change < 0, 0, old.run_up + 1)
        moved = jnp.maximum(jnp.abs(correction), jnp.abs(change)).max()
        return _Iterate(
            weights,
            weights + run_up / (run_up + 3) * change,
            run_up,
            old.steps + 1,
            moved > _TOLERANCE * jnp.abs(weights).max(),
        )

    zeros = jnp.zeros(x.shape[1], jnp.float32)
    start = _Iterate(zeros, zeros, jnp.int32(0), jnp.int32(0), jnp.bool(True))
    end = jax.lax.while_loop(
        lambda it: it.moving & (it.steps < _MAX_STEPS), step, start
    )
    return end.weights / scale
