"""Owen values, for players who come in groups.

Only coalitions that split at most one group matter. With `m` groups, a plan's first
`2**m` rows are the unions of whole groups, in binary order. Then come, for each group,
its proper parts beside each union of the other groups.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from credax._core.arrays import as_labels, as_size
from credax.games._exact import shapley_weight
from credax.games._plan import (
    MAX_MASK_ENTRIES,
    Attribution,
    Plan,
    ValueFn,
    as_player_mask,
    check_plan_size,
    exact,
    make_plan,
    per_player,
    run,
)

_SIZES = range(MAX_MASK_ENTRIES.bit_length())
_WEIGHTS = np.array([[shapley_weight(n, size) for size in _SIZES] for n in _SIZES])


def owen(
    value_fn: ValueFn,
    num_players: int,
    *,
    groups: ArrayLike,
    player_mask: ArrayLike | None = None,
    args: tuple[Any, ...] = (),
    chunk_size: int = 1024,
) -> Attribution:
    """Shares a game among groups, such as agents, and then among each one's players.

    `values[i]` is the mean of `v(S + i) - v(S)` over the orders of arrival in which
    every group arrives together. A group's values sum to its Shapley value in the game
    between whole groups, so an agent gains nothing by taking more turns. With one
    group, or one player in each, these are the Shapley values.

    `m` groups of sizes `b` take `2**m + 2**(m - 1) * sum(2**b - 2)` evaluations: 12,272
    for three agents of ten turns. Where `groups` or `player_mask` is traced, the sizes
    are unknown, so there are `2**N` masks and at most 20 players.

    Args:
        value_fn: Maps one `bool[N]` mask (True = kept) to a scalar. It is vmapped.
        num_players: `N`, at least 1.
        groups: An integer or a string naming each player's group, shape `[..., N]`.
        player_mask: True for real players, shape `[..., N]`; see `leave_one_out`.
        args: Passed to `value_fn` after the mask; see `leave_one_out`.
        chunk_size: The most masks of a game that are evaluated in parallel.

    Returns:
        An `Attribution` of shape `[..., N]`, whose `stderr` is 0. A player who changes
        nothing gets exactly 0.

    Examples:
        >>> owen(jnp.all, 3, groups=[7, 7, 2]).values
        Array([0.25, 0.25, 0.5 ], dtype=float32)

    References:
        Owen, "Values of games with a priori unions", 1977.
    """
    plan = owen_plan(num_players, groups=groups, player_mask=player_mask)
    return run(plan, value_fn, args, chunk_size)


def owen_plan(
    num_players: int, *, groups: ArrayLike, player_mask: ArrayLike | None = None
) -> Plan:
    """`owen` in two steps.

    Examples:
        >>> plan = owen_plan(4, groups=[0, 0, 1, 1])
        >>> plan.masks.shape
        (12, 4)
        >>> plan.attribute(plan.masks[:, :3].all(-1)).values
        Array([0.25, 0.25, 0.5 , 0.  ], dtype=float32)
    """
    num_players = as_size("num_players", num_players)
    with jax.ensure_compile_time_eval():  # Constants stay readable inside `jit`.
        ids = per_player("groups", as_labels("groups", groups, "N"), num_players)
        real = as_player_mask(player_mask, num_players)
    if isinstance(ids, jax.core.Tracer) or isinstance(real, jax.core.Tracer):
        num_masks, advice = 2**num_players, "make the plan outside jit and vmap"
    else:
        num_masks, advice = _most_masks(ids, real), "use sampled_shapley"
    check_plan_size(num_masks, num_players, advice)
    design = functools.partial(_design, num_masks=num_masks)
    return make_plan(design, num_players, real, groups=ids)


def _most_masks(groups: jax.Array, real: jax.Array) -> int:
    def count(groups: np.ndarray, real: np.ndarray) -> int:
        sizes = np.unique(groups[real], return_counts=True)[1].tolist()
        return 2 ** len(sizes) * (2 + sum(2**size - 2 for size in sizes)) // 2

    batches = (x.reshape(-1, x.shape[-1]) for x in np.broadcast_arrays(groups, real))
    return max(map(count, *batches), default=1)


class _Groups(NamedTuple):
    """The groups, numbered from 0 in order of appearance; all `[N]` but the first."""

    number: jax.Array
    group: jax.Array  # By player.
    place: jax.Array  # By player, within its group.
    size: jax.Array  # By group.
    parts: jax.Array  # By group: its subsets, other than none and all.
    start: jax.Array  # By group: its first row.
    end: jax.Array

    @classmethod
    def of(cls, ids: jax.Array, real: jax.Array) -> "_Groups":
        together = (ids[:, None] == ids) & real[:, None] & real
        place = jnp.tril(together, -1).sum(-1)
        leads = real & (place == 0)
        group = jnp.where(real, leads.cumsum()[together.argmax(-1)] - 1, 0)
        size = jnp.zeros_like(group).at[group].add(real)
        parts, unions = jnp.maximum((1 << size) - 2, 0), 1 << leads.sum()
        rows = parts * (unions // 2)
        end = unions + rows.cumsum()
        return cls(leads.sum(), group, place, size, parts, end - rows, end)

    def read(self, row: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """A row's whole groups as bits, its split group or -1, and that one's bits."""
        split = jnp.searchsorted(self.end, row, side="right")
        others, part = jnp.divmod(
            row - self.start[split], jnp.maximum(self.parts[split], 1)
        )
        is_union = row < self.start[0]
        return (
            jnp.where(is_union, row, _insert_bit(others, split)),
            jnp.where(is_union, -1, split),
            jnp.where(is_union, 0, part + 1),
        )

    def find(self, whole: jax.Array, group: jax.Array, part: jax.Array) -> jax.Array:
        """The row with some `part` of `group` beside the `whole` others."""
        others = _remove_bit(whole, group)
        row = self.start[group] + others * self.parts[group] + part - 1
        return jnp.where(part > self.parts[group], whole | (1 << group), row)


def _insert_bit(bits: jax.Array, place: jax.Array) -> jax.Array:
    """Makes room for a 0 at `place`."""
    return bits + ((bits >> place) << place)


def _remove_bit(bits: jax.Array, place: jax.Array) -> jax.Array:
    """Closes up the 0 at `place`."""
    return bits - ((bits >> (place + 1)) << place)


@functools.partial(jax.jit, static_argnames="num_masks")
def _design(real: jax.Array, groups: jax.Array, num_masks: int) -> Plan:
    layout, rows = _Groups.of(groups, real), jnp.arange(num_masks)
    whole, split, part = layout.read(rows[:, None])
    bits = jnp.where(split == layout.group, part >> layout.place, whole >> layout.group)
    masks = real & ((bits & 1) == 1)
    return Plan(masks, rows < layout.end[-1], real, Partial(_solve, layout))


def _solve(layout: _Groups, worth: jax.Array) -> Attribution:
    rows = jnp.arange(len(worth))
    whole, split, part = layout.read(rows)
    weights, members = jnp.asarray(_WEIGHTS, jnp.float32), jax.lax.population_count

    def value(player: jax.Array) -> jax.Array:
        group, bit = layout.group[player], 1 << layout.place[player]
        absent = ((whole & (1 << group)) == 0) & ((part & bit) == 0)
        can_join = (rows < layout.end[-1]) & absent & ((split < 0) | (split == group))
        chance = weights[layout.number, members(whole)]
        chance *= weights[layout.size[group], members(part)]
        margins = worth[layout.find(whole, group, part | bit)] - worth
        return jnp.where(can_join, chance * margins, 0.0).sum()

    return exact(jax.lax.map(value, jnp.arange(len(layout.group))))
