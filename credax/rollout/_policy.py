"""The policy: a model and how it is sampled, for acting and for the loss alike."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax.models import Transformer
from credax.models._transformer import pick
from credax.trajectory import Trajectory


class ActionScores(NamedTuple):
    """Per token, `[..., C, L]` each; 0 where the policy did not write."""

    log_prob: jax.Array
    entropy: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Policy:
    """A transformer and its sampling temperature. Every role shares the one model.

    Attributes:
        model: The transformer.
        temperature: 0 always takes the likeliest token, and is for evaluation only.
    """

    model: Transformer
    temperature: float = dataclasses.field(default=1.0, metadata={"static": True})

    def score_actions(
        self, trajectory: Trajectory, *, max_actions: int | None = None
    ) -> ActionScores:
        """Reads recorded episodes again, differentiably, as the sampler saw them.

        Args:
            trajectory: Episodes with any leading axes.
            max_actions: A bound on the action tokens of one context. The output head
                runs on that many places rather than on all `L`.

        Returns:
            The `log_prob` and `entropy` of each action token, `[..., C, L]` each.
        """
        shape = trajectory.tokens.shape
        tokens, real, acted = (
            field.reshape(-1, shape[-1])
            for field in (
                trajectory.tokens,
                trajectory.token_mask,
                trajectory.action_mask,
            )
        )
        rows = jnp.arange(len(tokens))[:, None]
        places = jnp.argsort(~acted, axis=-1, stable=True)[:, :max_actions]
        legal = None
        if trajectory.legal is not None:
            legal = _legal_by_token(trajectory, trajectory.legal).reshape(
                *tokens.shape, -1
            )
            legal = legal[rows, places]
        log_probs = self.model.log_probs(
            self.model.encode(tokens, real)[rows, places - 1],
            temperature=self.temperature or 1.0,
            legal=legal,
        )

        def put_back(values: jax.Array) -> jax.Array:
            spread = jnp.zeros(tokens.shape).at[rows, places].set(values)
            return jnp.where(acted, spread, 0.0).reshape(shape)

        return ActionScores(
            log_prob=put_back(
                pick(log_probs, jnp.where(acted, tokens, 0)[rows, places])
            ),
            entropy=put_back(-(jnp.exp(log_probs) * log_probs).sum(-1)),
        )


def _legal_by_token(trajectory: Trajectory, legal: jax.Array) -> jax.Array:
    """Spreads `[..., T, A, V]` limits over the tokens, to `[..., C, L, V]`."""
    *batch, _, width, vocab_size = legal.shape
    turn = trajectory.turn
    index = jnp.broadcast_to(jnp.arange(turn.shape[-1]), turn.shape)
    # In its own context a turn starts with its action.
    starts = jnp.where(turn != jnp.roll(turn, 1, axis=-1), index, 0)
    place = index - jax.lax.cummax(starts, axis=turn.ndim - 1)
    flat = jnp.where(trajectory.action_mask, turn * width + place, 0)
    return jnp.take_along_axis(
        legal.reshape(*batch, 1, -1, vocab_size), flat[..., None], axis=-2
    )
