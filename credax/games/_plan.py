"""What every attribution method shares: masks to evaluate, then shares from values."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from credax._core.arrays import as_array, as_size, as_values, from_torch
from credax._core.checks import InputError
from credax._core.display import colour, of_arrays

MAX_MASK_ENTRIES = 2**25

ValueFn = Callable[..., Any]


class Attribution(NamedTuple):
    """Each player's share of a game.

    Attributes:
        values: Float32, shape `[..., N]`.
        stderr: The standard error of each value, of the same shape; 0 where exact.
    """

    values: jax.Array
    stderr: jax.Array

    def plot(self, labels: Sequence[str] | None = None, ax: Any = None) -> Any:
        """Draws one game's values as bars with 95% intervals, on Matplotlib's axes."""
        import matplotlib.pyplot as plt  # The functions work without it.

        values, errors = jax.device_get(self)
        labels = (
            [f"player {n}" for n in range(values.shape[-1])]
            if labels is None
            else labels
        )
        if values.shape != (len(labels),):
            raise InputError(
                "plot takes one game, with a label for each value; got values of "
                f"shape {values.shape} and {len(labels)} labels"
            )
        ax = ax or plt.figure(figsize=(6, 0.8 + 0.35 * len(values))).add_subplot()
        colours, places = [colour(bool(x > 0)) for x in values], range(len(values))
        ax.barh(
            places, values, xerr=1.96 * errors if errors.any() else None, color=colours
        )
        ax.set_yticks(places, list(map(str, labels)), parse_math=False)
        ax.yaxis.set_inverted(True)
        ax.axvline(0, color="grey", linewidth=0.8)
        ax.spines[["top", "right"]].set_visible(False)
        return ax

    def _repr_html_(self) -> str:
        return of_arrays({"value": self.values}, "player", errors=self.stderr)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """An attribution method in two steps, for a game that JAX cannot call.

    Evaluate `masks` in any way, then pass the results to `attribute`. The `*_plan`
    functions make plans. A plan is a pytree, so it passes through `jit` and `vmap`.

    Attributes:
        masks: The coalitions, True = kept, shape `[..., M, N]`. A padded player is
            never kept.
        needed: False for the rows that only fill the shape, `[..., M]`. They need no
            evaluation, and whatever is given as their value is ignored.
        player_mask: True for real players, shape `[..., N]`; or for real groups.

    Examples:
        >>> from credax import shapley_plan
        >>> plan = shapley_plan(2)
        >>> plan.masks.tolist()
        [[False, False], [True, False], [False, True], [True, True]]
        >>> plan.attribute([0, 1, 1, 1]).values
        Array([0.5, 0.5], dtype=float32)
    """

    masks: jax.Array
    needed: jax.Array
    player_mask: jax.Array
    _solve: Partial = dataclasses.field(repr=False)

    def attribute(self, worth: ArrayLike | Sequence[Any]) -> Attribution:
        """Turns the value of each mask, `[..., M]`, into the players' shares.

        `worth` may have more leading axes than the plan, for several games that were
        played on the same masks.
        """
        worth, shape = as_values("worth", worth, "M"), self.needed.shape
        if worth.shape[-len(shape) :] != shape:
            raise InputError(
                f"worth must have a number for each mask, shape {shape}, after any "
                f"further leading axes; got {worth.shape}"
            )
        return _attribute(self, worth)


@jax.jit
def _attribute(plan: Plan, worth: jax.Array) -> Attribution:
    def one_game(plan: Plan, worth: jax.Array) -> Attribution:
        with jax.default_matmul_precision("highest"):
            result = plan._solve(jnp.where(plan.needed, worth, 0.0))
        result = jax.tree.map(lambda x: x.astype(jnp.float32), result)
        return Attribution(*(jnp.where(plan.player_mask, x, 0.0) for x in result))

    solve = _vmap(one_game, plan.needed.ndim - 1)
    return _vmap(lambda w: solve(plan, w), worth.ndim - plan.needed.ndim)(worth)


def make_plan(
    design: Callable[..., Plan],
    num_players: int,
    player_mask: ArrayLike | None,
    *,
    key: jax.Array | None = None,
    **per_player: jax.Array,
) -> Plan:
    """Maps `design(player_mask, ...)`, written for one game, over a batch."""
    real = as_player_mask(player_mask, num_players)
    batches = {"player_mask": real.shape[:-1]}
    batches |= {name: array.shape[:-1] for name, array in per_player.items()}
    if key is not None:
        batches["key"] = key.shape
    try:
        batch = jnp.broadcast_shapes(*batches.values())
    except ValueError:
        raise InputError(f"the leading axes must broadcast, got {batches}") from None

    shape = (*batch, num_players)
    inputs = {name: jnp.broadcast_to(x, shape) for name, x in per_player.items()}
    if key is not None:
        inputs["key"] = jnp.broadcast_to(key, batch)
    return _vmap(design, len(batch))(jnp.broadcast_to(real, shape), **inputs)


def as_player_mask(player_mask: ArrayLike | None, num_players: int) -> jax.Array:
    if player_mask is None:
        return jnp.ones(num_players, bool)
    return per_player(
        "player_mask", as_array("player_mask", player_mask, bool), num_players
    )


def per_player(name: str, array: jax.Array, num_players: int) -> jax.Array:
    if array.shape[-1:] != (num_players,):
        raise InputError(
            f"{name} must have shape [..., {num_players}], got {array.shape}"
        )
    return array


def check_plan_size(num_masks: int, num_players: int, advice: str) -> None:
    if num_masks * num_players > MAX_MASK_ENTRIES:
        raise InputError(
            f"{num_masks} masks of {num_players} players are past the limit of "
            f"{MAX_MASK_ENTRIES} masks times players; {advice}"
        )


def exact(values: jax.Array) -> Attribution:
    return Attribution(values, jnp.zeros_like(values))


def uniform_by_player(key: jax.Array, real: jax.Array, count: int) -> jax.Array:
    """`[count, N]` uniforms, keyed by place among the real players, not by index."""

    def draw(place: jax.Array) -> jax.Array:
        return jax.random.uniform(jax.random.fold_in(key, place), (count,))

    return jax.vmap(draw, out_axes=1)(real.cumsum())


def random_places(key: jax.Array, real: jax.Array, count: int) -> jax.Array:
    """Returns each player's place in `count` shuffles, `[count, N]`; padding last."""
    return jnp.where(real, uniform_by_player(key, real, count), 2).argsort().argsort()


def run(
    plan: Plan,
    value_fn: ValueFn,
    args: Sequence[Any],
    chunk_size: int,
    budget: int | None = None,
) -> Attribution:
    """Evaluates the plan's masks with a JAX game, and attributes the values."""
    chunk_size = as_size("chunk_size", chunk_size)
    if not isinstance(args, tuple):
        raise InputError("args must be a tuple, as in args=(weights,)")
    args, batch = jax.tree.map(from_torch, args), plan.needed.shape[:-1]
    for leaf in jax.tree.leaves(args):
        if batch and jnp.shape(leaf)[: len(batch)] != batch:
            raise InputError(
                f"every array in args must start with the batch's axes, {batch}; got "
                f"{jnp.shape(leaf)}"
            )

    def evaluate(masks: jax.Array, args: Sequence[Any]) -> jax.Array:
        def value(mask: jax.Array) -> jax.Array:
            worth = jnp.asarray(value_fn(mask, *args), jnp.float32)
            if worth.shape != ():
                raise InputError(
                    f"value_fn must return a scalar, got shape {worth.shape}"
                )
            return worth

        return _map_in_chunks(value, masks, chunk_size, budget)

    try:
        return plan.attribute(_vmap(evaluate, len(batch))(plan.masks, args))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            "value_fn must be a JAX function that can be traced; for any other game, "
            "evaluate the masks of a plan, such as credax.shapley_plan"
        ) from error


def _map_in_chunks(
    value: ValueFn, masks: jax.Array, chunk_size: int, budget: int | None
) -> jax.Array:
    # Equal chunks, the last one padded: every mask then runs the same compiled code,
    # so a player who changes nothing gets exactly 0.
    num_chunks = -(-len(masks) // chunk_size)
    size = -(-len(masks) // num_chunks)
    if budget is not None and num_chunks * size > budget:
        size = max(n for n in range(1, size + 1) if len(masks) % n == 0)
        num_chunks = len(masks) // size
    padded = jnp.pad(masks, ((0, num_chunks * size - len(masks)), (0, 0)), mode="edge")
    values = jax.lax.map(jax.vmap(value), padded.reshape(num_chunks, size, -1))
    return values.reshape(-1)[: len(masks)]


def _vmap(function: Callable[..., Any], times: int) -> Callable[..., Any]:
    for _ in range(times):
        function = jax.vmap(function)
    return function
