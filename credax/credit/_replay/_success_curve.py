"""The chance of success along one run, from replays; and where to replay next."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr, gammaln, logsumexp, xlogy
from jax.typing import ArrayLike

from credax._core.arrays import as_key, as_mask, as_size, as_values, check_number
from credax._core.checks import InputError
from credax._core.shapes import names_wrong_shape

_LEVELS = np.array([0, 0.02, *np.linspace(0.05, 0.95, 19), 1], np.float32)
# Kinds of run: their prior weight, and the jumps and levels of decline they expect.
_KINDS = np.array(
    [[0.7, 1, 0], [0.2, 3, 0], [0.04, 0.3, 8], [0.06, 0.3, 18]], np.float32
)
_STEPS = np.arange(4)  # Levels that a decline may lose in one turn.
_RISE = 0.15  # How likely a jump up is, beside one down.


class SuccessCurve(NamedTuple):
    """What replays say of a run with `T` turns. Intervals are 90%.

    Attributes:
        chance: Of success, if the first `t` turns are kept, `[..., T + 1]`.
        low: The lower end of its interval.
        high: The upper end.
        credit: The change that each turn made, `[..., T]`.
        stderr: That change's standard deviation.
        blame: The probability that a turn made the largest fall, `[..., T]`.
        no_single_step: The probability that no fall reached `least_fall`, `[...]`.
        next_turns: Where the next replays would tell most, `[..., K]`.
    """

    chance: jax.Array
    low: jax.Array
    high: jax.Array
    credit: jax.Array
    stderr: jax.Array
    blame: jax.Array
    no_single_step: jax.Array
    next_turns: jax.Array


@names_wrong_shape
def success_curve(
    key: jax.Array,
    successes: ArrayLike,
    replays: ArrayLike,
    outcome: ArrayLike = 0.0,
    turn_mask: ArrayLike | None = None,
    *,
    least_fall: float = 0.2,
    next_replays: int = 1,
    samples: int = 1024,
) -> SuccessCurve:
    """Infers the chance of success before each turn, and the turn at which it fell.

    The prior is a Markov chain over 22 chances. It mixes runs with about one jump, with
    about three, and with a steady decline; the last turn settles the outcome. Curves
    are drawn from the exact posterior. The next replays are chosen one by one, each for
    its expected information about which turn is to blame.

    Args:
        key: For the draws.
        successes: Of the replays that kept the first `t` turns, `[..., T]`. A partial
            reward may count as a fraction.
        replays: How many there were, `[..., T]`. With none, the prior is returned.
        outcome: The run's own success, from 0 to 1, `[...]`.
        turn_mask: True for real turns, which come first, `[..., T]`.
        least_fall: A smaller fall takes no blame.
        next_replays: `K`, at most 6.
        samples: The number of curves drawn.

    Returns:
        Float32 figures. Padding has credit and blame of exactly 0.

    Examples:
        >>> curve = success_curve(jax.random.key(0), [7, 8, 0, 0], [10, 10, 10, 10])
        >>> int(curve.blame.argmax()), bool(curve.blame.max() > 0.95)
        (1, True)
    """
    successes = as_values("successes", successes, "T")
    replays = as_values("replays", replays, successes.shape)
    mask = as_mask("turn_mask", turn_mask, successes.shape)
    check_number("least_fall", least_fall, 0, 1, strict=True)
    check_number("next_replays", as_size("next_replays", next_replays), 1, 6)
    if not mask.shape[-1]:
        raise InputError("successes must have at least one turn")
    sizes = next_replays, as_size("samples", samples)
    one = functools.partial(_curve, as_key(key), least_fall, *sizes)
    signature = "(t),(t),(),(t)->(u),(u),(u),(t),(t),(t),(),(k)"
    counts = (jnp.where(mask, x, 0) for x in (successes, replays))
    given = *counts, jnp.asarray(outcome, jnp.float32), mask
    return SuccessCurve(*jnp.vectorize(one, signature=signature)(*given))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _curve(
    key: jax.Array,
    least_fall: float,
    count: int,
    samples: int,
    successes: jax.Array,
    replays: jax.Array,
    outcome: jax.Array,
    mask: jax.Array,
) -> tuple[jax.Array, ...]:
    before = _draw(key, samples, successes, replays, outcome, mask)
    curves = jnp.where(mask, before, outcome)
    curves = jnp.concatenate([curves, jnp.full((samples, 1), outcome)], -1)
    changes, turns = jnp.diff(curves), len(mask)
    # The levels are evenly spaced, so rounding must not decide a tie or the threshold.
    falls = jnp.round(-1e4 * changes)
    blamed = jnp.where(
        falls.max(-1) >= jnp.round(1e4 * least_fall), falls.argmax(-1), turns
    )
    blame = jnp.bincount(blamed, length=turns + 1) / samples
    # Counting the few levels is far quicker than sorting the draws.
    values = jnp.sort(jnp.append(_LEVELS, outcome))
    below = (curves[..., None] <= values).mean(0)
    return (
        curves.mean(0),
        *(values[(below < share).sum(-1)] for share in (0.05, 0.95)),
        changes.mean(0),
        changes.std(0),
        blame[:-1],
        blame[-1],
        _most_telling(before, blamed, mask, count),
    )


def _draw(
    key: jax.Array,
    samples: int,
    successes: jax.Array,
    replays: jax.Array,
    outcome: jax.Array,
    mask: jax.Array,
) -> jax.Array:
    """The chance before each turn, `[samples, T]`: filters backward, draws forward."""
    turns, size = mask.sum(), len(_LEVELS)
    is_last = jnp.arange(len(mask)) == turns - 1
    won, lost = (
        successes + is_last * outcome,
        replays + is_last - successes - is_last * outcome,
    )
    fit = xlogy(won[:, None], _LEVELS) + xlogy(lost[:, None], 1 - _LEVELS)
    moves = _transitions(turns)

    def earlier(later: jax.Array, fit: jax.Array) -> tuple[jax.Array, jax.Array]:
        here = fit + logsumexp(moves + later[:, None], -1)
        return here, here

    # For each turn, kind and level: the log-likelihood of all from that turn on.
    onward = jax.lax.scan(earlier, jnp.zeros((len(_KINDS), size)), fit, reverse=True)[1]
    first = jax.nn.softmax((jnp.log(_KINDS[:, :1]) + onward[0]).ravel())
    luck = jax.random.uniform(key, (len(mask), samples))
    kind, level = jnp.divmod(_pick(first, luck[0]), size)

    def following(
        level: jax.Array, x: tuple[jax.Array, ...]
    ) -> tuple[jax.Array, jax.Array]:
        chances = jax.nn.softmax(moves + x[0][:, None])
        level = _pick(chances[kind, level], x[1])
        return level, level

    rest = jax.lax.scan(following, level, (onward[1:], luck[1:]))[1]
    return jnp.asarray(_LEVELS)[jnp.concatenate([level[None], rest]).T]


def _transitions(turns: jax.Array) -> jax.Array:
    """Returns each kind's log-probability of going from one level to another."""
    size = len(_LEVELS)
    # A step that breaks a run usually leaves little hope.
    jumps = np.where(np.tri(size, k=-1), 1 + 4 * (_LEVELS < 0.15), _RISE) * (
        1 - np.eye(size)
    )
    jumps /= np.maximum(jumps.sum(-1, keepdims=True), 0.5 * jumps.sum(-1).max())
    jump = (_KINDS[:, 1] / (turns + 2 * _KINDS[:, 1]))[:, None, None]
    lengths = jax.nn.softmax(
        xlogy(1.0 * _STEPS, _KINDS[:, 2:] / turns) - gammaln(_STEPS + 1.0)
    )
    steps = np.stack([np.eye(size)[np.maximum(np.arange(size) - n, 0)] for n in _STEPS])
    stays = 1 - jump * jumps.sum(-1, keepdims=True)
    return jnp.log(jump * jumps + stays * jnp.tensordot(lengths, steps, 1))


def _pick(chances: jax.Array, luck: jax.Array) -> jax.Array:
    sums = chances.cumsum(-1)
    return (sums <= luck[:, None] * sums[..., -1:]).sum(-1)


def _most_telling(
    chances: jax.Array, blamed: jax.Array, mask: jax.Array, count: int
) -> jax.Array:
    """Picks the next replays, averaging over what the earlier picks may show."""
    weights, chosen = jnp.ones((1, len(chances))) / len(chances), []
    for _ in range(count):
        # The joint probability of the earlier results, the blame, and the next result.
        won = jnp.zeros((len(mask) + 1, len(weights), len(mask)))
        won = won.at[blamed].add(weights.T[..., None] * chances[:, None]).swapaxes(0, 1)
        either = jnp.zeros(won.shape[:2]).at[:, blamed].add(weights)
        lost = jnp.maximum(either[..., None] - won, 0)
        doubt = sum(entr(x).sum((0, 1)) - entr(x.sum(1)).sum(0) for x in (won, lost))
        chosen.append(turn := jnp.where(mask, doubt, jnp.inf).argmin())
        weights = jnp.concatenate(
            [weights * chances[:, turn], weights * (1 - chances[:, turn])]
        )
    return jnp.stack(chosen)
