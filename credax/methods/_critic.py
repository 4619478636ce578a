"""A copy of the policy's trainable arrays with a scalar head, which values contexts."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from credax._core.devices import replicated
from credax.models import (
    Backbone,
    Params,
    Places,
    feature_packs,
    is_traced,
    read_features,
    scalar_head,
    split_model,
)
from credax.rollout import Policy, Probes
from credax.trajectory import Tokens, Trajectory

Loss = Callable[[jax.Array], jax.Array]


def critic_rate() -> Any:
    """The field of a critic's learning rate, which a config fits to the model."""
    return dataclasses.field(default=1e-3, metadata={"critic": True})


class Critic(NamedTuple):
    backbone: Backbone  # The trainer lends it the policy's frozen arrays.
    params: Params  # The policy's trainable arrays, and the head's.
    optimizer: optax.OptState

    @classmethod
    def of(cls, policy: Policy) -> Self:
        backbone, params = split_model(policy.model)
        head = {"head": jnp.zeros(policy.model.config.width), "bias": jnp.zeros(())}
        return cls(backbone, params | head, _optimizer(0.0).init(params | head))

    def values(self, probes: Probes, trajectory: Trajectory) -> jax.Array:
        """Estimates the value before each turn, `[B, G, T]`."""
        return self._estimates(probes, _before_turns(trajectory))

    def fitted(self, trajectory: Trajectory, targets: jax.Array, rate: float) -> Self:
        """Returns the critic after an Adam step towards `[B, G, T]` targets."""

        def loss(values: jax.Array) -> jax.Array:
            return jnp.square(values - targets).mean(where=trajectory.turn_mask)

        return self._descended(_before_turns(trajectory), loss, rate)

    def after(self, probes: Probes, rows: Tokens) -> jax.Array:
        """Estimates the value at the end of each of `[..., L]` rows."""
        return self._estimates(probes, Places.at_ends(rows))

    def fitted_after(self, rows: Tokens, loss: Loss, rate: float) -> Self:
        """Returns the critic after an Adam step on a `loss` of `after`'s values."""
        return self._descended(Places.at_ends(rows), loss, rate)

    def _estimates(self, probes: Probes, places: Places) -> jax.Array:
        features, read = read_features(self.backbone.model(self.params), places)
        probes.spend("critic", read)
        return _head(self.params, features, places)

    def _descended(self, places: Places, loss: Loss, rate: float) -> Self:
        gradients = self._gradients(places, loss)
        updates, moments = _optimizer(rate).update(gradients, self.optimizer)
        params = optax.apply_updates(self.params, updates)
        return self._replace(params=params, optimizer=moments)

    def _gradients(self, places: Places, loss: Loss) -> Params:
        def read(params: Params) -> jax.Array:
            return read_features(self.backbone.model(params), places)[0]

        def total(params: Params, features: jax.Array) -> jax.Array:
            return loss(_head(params, features, places))

        if is_traced(self, places):
            return jax.grad(lambda params: total(params, read(params)))(self.params)
        # The loss needs all estimates, but only one pack's activations fit at a time.
        gradients, slopes = jax.grad(total, (0, 1))(self.params, read(self.params))
        slopes = np.asarray(replicated(slopes)).reshape(places.row.size, -1)
        model = self.backbone.model(self.params)
        for pack, where in feature_packs(model, places, self.params):
            pack.backward(slopes[where], gradients)
        return gradients


def _optimizer(rate: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))


def _before_turns(trajectory: Trajectory) -> Places:
    return Places.in_turns(trajectory, trajectory.turn_starts - 1)


def _head(params: Params, features: jax.Array, places: Places) -> jax.Array:
    values = scalar_head(features, params["head"], params["bias"])
    return jnp.where(places.wanted, values, 0.0)
