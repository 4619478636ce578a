"""Reads a score head at the end of each turn's action."""

import jax
import jax.numpy as jnp

from credax.models._features import Places, read_features
from credax.models._transformer import Transformer
from credax.trajectory import Trajectory


def step_features(model: Transformer, episodes: Trajectory) -> jax.Array:
    """The final hidden state at each action's last token, `[..., T, width]`."""
    ends = episodes.turn_starts + episodes.to_turns(episodes.action_mask) - 1
    return read_features(model, Places.in_turns(episodes, jnp.maximum(ends, 0)))[0]


def error_probs(model: Transformer, episodes: Trajectory) -> jax.Array:
    """The head's chance that each episode has gone wrong by each turn, `[..., T]`."""
    return jax.nn.sigmoid(model.head_scores(step_features(model, episodes)))
