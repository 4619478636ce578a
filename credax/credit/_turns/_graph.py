"""Values on the graph that a group's episodes form where they meet in a state."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_labels, as_mask, as_values, check_number, from_torch
from credax._core.checks import InputError, check_choice
from credax._core.shapes import names_wrong_shape
from credax.credit._masked import last, pooled, standardise
from credax.credit._turns._gigpo import _among_peers

# Each paper's discount, and the weight of its turn term.
GRAPH_RULES = {"bellman": (0.98, 5.0), "graft": (0.99, 1.0), "graphgpo": (0.1, 1.0)}
_NEGLIGIBLE = 1e-12  # A discount below which further sweeps add nothing.
# The values, whether the last sweep changed any, and the discount so far.
_Sweep = tuple[jax.Array, jax.Array, jax.Array]


class GraphValues(NamedTuple):
    """What `graph_values` returns.

    Attributes:
        v: The value of each edge's source, shape `[..., E]`.
        q: The value of taking the edge, shape `[..., E]`.
    """

    v: jax.Array
    q: jax.Array


@names_wrong_shape
def graph_advantages(
    turn_rewards: ArrayLike,
    state_ids: ArrayLike,
    next_state_ids: ArrayLike,
    action_ids: ArrayLike,
    turn_mask: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    *,
    rule: str = "bellman",
    gamma: float | None = None,
    weight: float | None = None,
    floor: float = 0.01,
) -> jax.Array:
    """Merges a group's episodes by state, and scores each turn by where it led.

    A turn from `s` to `s'` is worth `q = gamma * (r + V(s'))`. Its reward is discounted
    with the state that it reaches, so a win that pays 1 is the papers' absorbing state
    of value 1. Nothing follows the last turn of a finished episode.

    A truncated episode goes on from its last next state. If no turn of the group left
    that state, it takes the value that the state before it has without such turns.

    Below, `A_ep` is GRPO's advantage of the summed rewards, and `z` standardises among
    the turns that began in `s`, with Bessel's std + 1e-6.

    - `bellman`: `V(s)` is the mean of `q` over the visits to `s`, and `Q(s, a)` over
      those that took `a`. `A = A_ep + weight * (Q - V) / max(sigma, floor)`, where
      `sigma` is the std of `Q` over the visits.
    - `graft`: `V(s)` weighs each distinct action alike. `A = weight * z(q)`.
    - `graphgpo`: `V(s)` is the best `q`. `A = A_ep + weight * z(10 * q / gamma)`. If
      only a win pays, that is `z(10 * gamma^d)`, for `d` turns from `s'` to a win.

    Args:
        turn_rewards: What each turn earned, the outcome included, shape `[..., G, T]`.
        state_ids: Integers or strings, equal where turns began in the same state, shape
            `[..., G, T]`.
        next_state_ids: Likewise, the state after each turn.
        action_ids: Likewise, equal where turns took the same action.
        turn_mask: True for real turns, shape `[..., G, T]`.
        truncated: True for episodes that were cut off, shape `[..., G]`; by default
            none was.
        rule: `bellman`, `graft` or `graphgpo`.
        gamma: The discount per turn, above 0 and below 1; by default the rule's own
            0.98, 0.99 or 0.1.
        weight: Of the turn term; by default 5 for `bellman`, and otherwise 1.
        floor: The least `sigma`. The default is ours, and suits rewards of about 1.

    Returns:
        Float32 advantages without gradient, shape `[..., G, T]`; exactly 0 for padding.
        The turn term is exactly 0 where a state's turns tie or are alone, and under
        `bellman` where they all took one action. A group whose returns tie still has a
        turn term if some of its paths are shorter.

    Examples:
        The second episode fails, but its first turn was as good as the winner's.

        >>> states, following = [[0, 1], [0, 1]], [[1, 2], [1, 3]]
        >>> actions = [["open", "take"], ["open", "drop"]]
        >>> found = graph_advantages([[0, 1], [0, 0]], states, following, actions)
        >>> print(found.round(2))
        [[ 0.71  5.71]
         [-0.71 -5.71]]

    References:
        CRBC, arXiv:2609.35082. GRAFT, arXiv:2609.28963. GraphGPO, arXiv:2605.26684.
    """
    check_choice("rule", rule, GRAPH_RULES)
    gamma = GRAPH_RULES[rule][0] if gamma is None else gamma
    weight = GRAPH_RULES[rule][1] if weight is None else weight
    check_discount(gamma)
    check_number("weight", weight, 0)
    check_number("floor", floor, 0, strict=True)
    turn_rewards = jax.lax.stop_gradient(
        as_values("turn_rewards", turn_rewards, "G, T")
    )
    shape = turn_rewards.shape
    states = _as_states(shape, state_ids=state_ids, next_state_ids=next_state_ids)
    actions = as_labels("action_ids", action_ids, shape)
    mask = as_mask("turn_mask", turn_mask, shape)
    cut = jnp.zeros(shape[:-1], bool) if truncated is None else truncated
    cut = as_mask("truncated", cut, shape[:-1])
    if not turn_rewards.size:
        return turn_rewards
    return _advantages(
        turn_rewards, states, actions, mask, cut, gamma, weight, floor, rule
    )


@names_wrong_shape
def graph_values(
    sources: ArrayLike,
    targets: ArrayLike,
    terminal: ArrayLike,
    weights: ArrayLike,
    rewards: ArrayLike,
    *,
    gamma: float = 0.98,
) -> GraphValues:
    """Solves for the values of a graph that is given as weighted edges.

    `q = gamma * (reward + V(target))`, and `V(s)` is the weighted mean of `q` over the
    edges from `s`. A state that no edge leaves is worth 0. Each sweep over the edges
    takes linear time and memory. Sweeps stop when no value changes, or after
    `28 / (1 - gamma)` at most.

    Args:
        sources: The state that each edge leaves, as integers or strings, `[..., E]`.
        targets: The state that it reaches, `[..., E]`.
        terminal: True where nothing follows, so the target is ignored, `[..., E]`.
        weights: Such as counts or probabilities; they are normalised for each source.
            0 marks padding, whose reward is ignored. Shape `[..., E]`.
        rewards: What each edge pays, `[..., E]`.
        gamma: The discount per edge, above 0 and below 1.

    Returns:
        Float32 values without gradient.

    Examples:
        State 7 wins or stays where it is, with equal chances.

        >>> v, q = graph_values([7, 7], [0, 7], [1, 0], [1, 1], [3, 0], gamma=0.5)
        >>> print(v.round(1), q.round(1))
        [1. 1.] [1.5 0.5]
    """
    check_discount(gamma)
    rewards = as_values("rewards", rewards, "E")
    shape = rewards.shape
    edges = (
        *_as_states(shape, sources=sources, targets=targets),
        as_mask("terminal", terminal, shape),
        as_values("weights", weights, shape),
        rewards,
    )
    if not rewards.size:
        return GraphValues(rewards, rewards)
    solve = jnp.vectorize(
        _solve, excluded={5}, signature="(e),(e),(e),(e),(e)->(e),(e)"
    )
    return GraphValues(*solve(*jax.lax.stop_gradient(edges), jnp.float32(gamma)))


def check_discount(gamma: float) -> None:
    """Refuses a discount of 1, under which a cycle that pays has no finite value."""
    if not isinstance(gamma, jax.core.Tracer) and not 0 < gamma < 1:
        raise InputError(f"gamma must be above 0 and below 1, got {gamma}")


def _as_states(shape: tuple[int, ...], **given: ArrayLike) -> jax.Array:
    """Numbers the arrays together, so that a state has the same id in all of them."""
    for name, ids in given.items():
        as_labels(name, ids, shape)
    together = [from_torch(ids) for ids in given.values()]
    return as_labels(" and ".join(given), together, (len(given), *shape))


@jax.jit(static_argnames="rule")
def _advantages(
    rewards: jax.Array,
    states: jax.Array,
    actions: jax.Array,
    mask: jax.Array,
    cut: jax.Array,
    gamma: float,
    weight: float,
    floor: float,
    rule: str,
) -> jax.Array:
    group = functools.partial(_of_group, gamma=gamma, floor=floor, rule=rule)
    turns = map(pooled, (*states, actions, last(mask) & ~cut[..., None], mask, rewards))
    terms = jnp.vectorize(group, signature="(n),(n),(n),(n),(n),(n)->(n)")(*turns)
    total = weight * terms.reshape(mask.shape)
    if rule != "graft":
        total += standardise(rewards.sum(-1, where=mask), mask.any(-1), 1)[..., None]
    return jnp.where(mask, total, 0.0).astype(jnp.float32)


def _of_group(
    states: jax.Array,
    following: jax.Array,
    actions: jax.Array,
    ends: jax.Array,
    mask: jax.Array,
    rewards: jax.Array,
    gamma: float,
    floor: float,
    rule: str,
) -> jax.Array:
    def total(values: jax.Array, slots: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(jnp.where(mask, values, 0.0), slots, len(mask))

    def mean(values: jax.Array, slots: jax.Array) -> jax.Array:
        return (total(values, slots) / jnp.maximum(total(mask, slots), 1))[slots]

    state, target = _slots(states, following)
    move = _pair_slots(states, actions)
    weights = mask / (jnp.maximum(total(mask, move), 1)[move] if rule == "graft" else 1)
    solve = functools.partial(_solve, gamma=jnp.float32(gamma), best=rule == "graphgpo")

    # A turn into the unknown is no failure. Its state's other turns stand in for what
    # would have followed; a loop back to that state would pay its reward many times.
    unknown = ~ends & (_at(total(mask, state), target) == 0)
    guess = solve(states, following, ends, jnp.where(unknown, 0.0, weights), rewards)[0]
    rewards += jnp.where(unknown, guess, 0.0)
    q = solve(states, following, ends, weights, rewards)[1]

    if rule != "bellman":
        scale = 10 / gamma if rule == "graphgpo" else 1
        return _among_peers(scale * q, states, mask, divide_by_std=True)
    gain = _among_peers(mean(q, move), states, mask, divide_by_std=False)
    return gain / jnp.maximum(jnp.sqrt(mean(gain**2, state)), floor)


@functools.partial(jax.jit, static_argnames="best")
def _solve(
    sources: jax.Array,
    targets: jax.Array,
    terminal: jax.Array,
    weights: jax.Array,
    rewards: jax.Array,
    gamma: jax.Array,
    best: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """Value iteration on one graph. With `best`, a state is worth its best edge."""
    size, real = len(sources), weights > 0
    source, target = _slots(sources, targets)
    target = jnp.where(terminal, size, target)
    weights, rewards = jnp.where(real, weights, 0.0), jnp.where(real, rewards, 0.0)
    totals = jax.ops.segment_sum(weights, source, size)
    shares = jnp.where(real, weights / totals[source], 0.0)

    def sweep(carry: _Sweep) -> _Sweep:
        values, _, discount = carry
        ahead = rewards + _at(values, target)
        new = jax.ops.segment_max(jnp.where(real, ahead, -jnp.inf), source, size)
        if not best:  # Measuring from the best lets ties give exactly their value.
            gaps = jnp.where(real, shares * (ahead - new[source]), 0.0)
            new += jax.ops.segment_sum(gaps, source, size)
        new = jnp.where(totals > 0, gamma * new, 0.0)
        return new, (new != values).any(), gamma * discount

    start = jnp.zeros(size, jnp.float32), jnp.bool_(True), jnp.float32(1)
    values = jax.lax.while_loop(lambda x: x[1] & (x[2] > _NEGLIGIBLE), sweep, start)[0]
    return values[source], gamma * (rewards + _at(values, target))


def _slots(sources: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Numbers the states from 0. A target that is no source lies past the end."""
    known = jnp.sort(sources)
    source, target = jnp.searchsorted(known, jnp.stack([sources, targets]))
    return source, jnp.where(known[target] == targets, target, len(known))


def _pair_slots(states: jax.Array, actions: jax.Array) -> jax.Array:
    order = jnp.lexsort((actions, states))
    pairs = jnp.stack([states, actions])[:, order]
    is_new = (pairs != jnp.roll(pairs, 1, -1)).any(0).at[0].set(False)
    return jnp.zeros_like(order).at[order].set(is_new.cumsum())


def _at(values: jax.Array, slots: jax.Array) -> jax.Array:
    return values.at[slots].get(mode="fill", fill_value=0)
