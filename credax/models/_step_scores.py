"""Reads a score head at the end of each turn's action."""

import jax
import jax.numpy as jnp
import numpy as np

from credax._devices import whole
from credax.models._transformer import Transformer
from credax.trajectory import Trajectory

_BUCKET = 64


@jax.jit
def step_features(model: Transformer, episodes: Trajectory) -> jax.Array:
    """The final hidden state at each action's last token, `[..., T, width]`."""
    *batch, contexts, length = episodes.tokens.shape
    # Padding comes last, so no real token sees it.
    hidden = model.encode(episodes.tokens.reshape(-1, length))
    ends = episodes.turn_starts + episodes.to_turns(episodes.action_mask) - 1
    places = episodes.context * length + jnp.maximum(ends, 0)
    hidden = hidden.reshape(*batch, contexts * length, -1)
    return jnp.take_along_axis(hidden, places[..., None], -2)


def step_features_on_host(model: Transformer, episodes: Trajectory) -> jax.Array:
    """The same, an episode at a time and without most of its padding."""
    features = np.zeros((*episodes.turn_mask.shape, model.config.width), np.float32)
    for index in np.ndindex(episodes.truncated.shape):
        features[index] = whole(step_features(model, episodes[index]._trimmed(_BUCKET)))
    return jnp.asarray(features)


def error_probs(
    model: Transformer, episodes: Trajectory, *, on_host: bool
) -> jax.Array:
    """The head's chance that each episode has gone wrong by each turn, `[..., T]`."""
    features = (step_features_on_host if on_host else step_features)(model, episodes)
    return jax.nn.sigmoid(model.head_scores(features))
