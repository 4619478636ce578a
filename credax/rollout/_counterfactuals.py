"""Builds an episode's context as it would read without some of its turns."""

import jax
import jax.numpy as jnp

from credax.tasks import Gold
from credax.trajectory import Tokens, Trajectory


def answer_context(episode: Trajectory, gold: Gold, keep: jax.Array) -> Tokens:
    """The context of the last turn, up to the answer turn, and then the lead-in.

    Each turn that `keep`, of shape `[T]`, leaves out is replaced by `gold.blank`, and
    later turns move up.
    """
    context = episode.context[jnp.maximum(episode.turn_mask.sum() - 1, 0)]
    tokens, turn = episode.tokens[context], episode.turn[context]
    before_answer = jnp.cumsum(episode.info["answered"]) == 0
    shown = episode.token_mask[context] & ((turn < 0) | before_answer[turn])
    kept = shown & ((turn < 0) | keep[turn])
    blanked = shown & ~kept & (turn != jnp.roll(turn, 1))

    # A turn has at least one token, so each blank adds at most its width less one.
    width = (
        len(tokens)
        + len(keep) * max(len(gold.blank.ids) - 1, 0)
        + len(gold.lead_in.ids)
    )
    sizes = jnp.where(blanked, gold.blank.length, kept)
    starts, end = sizes.cumsum() - sizes, sizes.sum()

    def write(ids: jax.Array, at: jax.Array, new: Tokens) -> jax.Array:
        places = at[..., None] + jnp.arange(len(new.ids))
        return ids.at[jnp.where(new.mask, places, width)].set(new.ids, mode="drop")

    ids = (
        jnp.zeros(width, jnp.int32)
        .at[jnp.where(kept, starts, width)]
        .set(tokens, mode="drop")
    )
    ids = write(ids, jnp.where(blanked, starts, width), gold.blank)
    return Tokens(write(ids, end, gold.lead_in), end + gold.lead_in.length)
