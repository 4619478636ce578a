"""Reward and blame: a success shared among messages, and a failure's first error.

Only the paper's abstract was at hand. The formulas are credax's own.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_ids, as_mask, as_values
from credax._core.checks import check_choice
from credax._core.shapes import names_wrong_shape

SEARCHES = ("bisect", "linear")


@names_wrong_shape
def message_rewards(
    shares: ArrayLike,
    speakers: ArrayLike,
    labels: ArrayLike,
    turn_mask: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Splits each agent's share among its messages, so that none of it is lost.

    Say `a` of an agent's labels have the sign of its share, and `o` the opposite one.
    Each of the latter gets `-share / (a + o)`, the former split the rest, and a label
    of 0 gets nothing. If `a` is 0, all its messages split the share evenly.

    Args:
        shares: Each agent's credit, such as its Shapley value, shape `[..., N]`.
        speakers: The agent behind each message, shape `[..., T]`.
        labels: -1 for harmful, 0 for uninformative, 1 for helpful, shape `[..., T]`.
        turn_mask: True for real messages, shape `[..., T]`.

    Returns:
        The messages' rewards, shape `[..., T]`, exactly 0 for padding; and the shares
        of agents that sent none, shape `[..., N]`.

    Examples:
        >>> message_rewards([1.0, 0.5], [0, 0, 0], [1, -1, 0])
        (Array([ 1.5, -0.5,  0. ], dtype=float32), Array([0. , 0.5], dtype=float32))

    References:
        After Yang et al., "Who gets the reward and who gets the blame?",
        arXiv:2511.10687.
    """
    shares = as_values("shares", shares, "N")
    labels = as_values("labels", labels, "T")
    speakers = as_ids("speakers", speakers, (*shares.shape[:-1], labels.shape[-1]))
    mask = as_mask("turn_mask", turn_mask, speakers.shape)
    agents = jnp.arange(shares.shape[-1])[:, None]
    sent = mask[..., None, :] & (speakers[..., None, :] == agents)  # [..., N, T]
    share = shares[..., None]
    accord = jnp.sign(share) * jnp.sign(labels)[..., None, :]
    same, opposite, total = (
        (sent & chosen).sum(-1, keepdims=True)
        for chosen in (accord > 0, accord < 0, True)
    )
    against = 1 / jnp.maximum(same + opposite, 1)
    along = (1 + opposite * against) / jnp.maximum(same, 1)
    part = jnp.where(accord > 0, along, jnp.where(accord < 0, -against, 0))
    part = jnp.where(same > 0, part, 1 / jnp.maximum(total, 1))
    return (share * part).sum(-2, where=sent), jnp.where(sent.any(-1), 0, shares)


@names_wrong_shape
def first_error(
    on_track: ArrayLike, turn_mask: ArrayLike | None = None, *, search: str = "bisect"
) -> jax.Array:
    """Finds the message after which a failed episode was first off track.

    The whole episode counts as off track. Where a repair brought it back for a while,
    `bisect` finds one of the turns at which it went off, and `linear` the first.

    Args:
        on_track: The verdict on the episode up to each message, shape `[..., T]`.
        turn_mask: True for real messages, which come first, shape `[..., T]`.
        search: `bisect` reads at most `ceil(log2(T))` verdicts, and `linear` all.

    Returns:
        The message's index, shape `[...]`; -1 for an episode without messages.

    Examples:
        >>> print(first_error([1, 1, 1, 0, 0, 0, 0, 0]))
        3
    """
    verdicts = as_values("on_track", on_track, "T") != 0
    mask = as_mask("turn_mask", turn_mask, verdicts.shape)
    return search_first_error(lambda step, asked: verdicts, mask, search)


def search_first_error(
    on_track: Callable[[int, jax.Array], jax.Array], mask: jax.Array, search: str
) -> jax.Array:
    """Works like `first_error`; `on_track(step, asked)` counts only where `asked`."""
    check_choice("search", search, SEARCHES)
    turns, high = jnp.arange(mask.shape[-1]), mask.sum(-1, keepdims=True) - 1
    if search == "linear":
        asked = turns < high
        return jnp.where(asked & ~on_track(0, asked), turns, high).min(-1)
    low = jnp.zeros_like(high)
    for step in range((len(turns) - 1).bit_length()):
        middle, searching = (low + high) // 2, low < high
        asked = searching & (turns == middle)
        fine = (asked & on_track(step, asked)).any(-1, keepdims=True)
        low = jnp.where(fine, middle + 1, low)
        high = jnp.where(searching & ~fine, middle, high)
    return high[..., 0]


@names_wrong_shape
def blame_labels(
    error: ArrayLike, repairs: ArrayLike, turn_mask: ArrayLike | None = None
) -> jax.Array:
    """Labels a failure's first error -1, later repairs 1, and all else 0.

    Args:
        error: From `first_error`, shape `[...]`; at -1, nothing is labelled.
        repairs: True for messages that try to mend an error, shape `[..., T]`.
        turn_mask: True for real messages, shape `[..., T]`.

    Returns:
        Float32 labels, shape `[..., T]`; exactly 0 for padding.

    Examples:
        >>> blame_labels(1, [True, False, False, True])
        Array([ 0., -1.,  0.,  1.], dtype=float32)
    """
    repairs = as_values("repairs", repairs, "T") != 0
    error = as_ids("error", error, repairs.shape[:-1])[..., None]
    mask = as_mask("turn_mask", turn_mask, repairs.shape) & (error >= 0)
    turns = jnp.arange(repairs.shape[-1])
    labels = 1.0 * (repairs & (turns > error)) - (turns == error)
    return jnp.where(mask, labels, 0).astype(jnp.float32)
