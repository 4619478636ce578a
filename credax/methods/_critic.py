"""A copy of the policy with a scalar head, which values each turn's context."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from credax.models._parameters import Backbone, Params, split_model
from credax.rollout import Policy, Probes
from credax.trajectory import Trajectory

_TOKENS_AT_ONCE = 4096


class Critic(NamedTuple):
    backbone: Backbone
    params: Params  # The policy's trainable arrays, and the head's.
    optimizer: optax.OptState

    @classmethod
    def of(cls, policy: Policy) -> Self:
        backbone, params = split_model(policy.model)
        head = {"head": jnp.zeros(policy.model.config.width), "bias": jnp.zeros(())}
        return cls(backbone, params | head, _optimizer(0.0).init(params | head))

    def values(self, probes: Probes, trajectory: Trajectory) -> jax.Array:
        probes.spend("critic", trajectory.token_mask.sum())
        return _values(self.params, self.backbone, trajectory)

    def fitted(self, trajectory: Trajectory, targets: jax.Array, rate: float) -> Self:
        """After one Adam step towards `[B, G, T]` targets."""

        def loss(params: Params) -> jax.Array:
            errors = _values(params, self.backbone, trajectory) - targets
            return jnp.square(errors).mean(where=trajectory.turn_mask)

        updates, moments = _optimizer(rate).update(
            jax.grad(loss)(self.params), self.optimizer
        )
        params = optax.apply_updates(self.params, updates)
        return self._replace(params=params, optimizer=moments)


def _optimizer(rate: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))


@jax.jit
def _values(params: Params, backbone: Backbone, trajectory: Trajectory) -> jax.Array:
    """The critic's estimate before each turn, `[B, G, T]`."""
    model, shape = backbone.model(params), trajectory.tokens.shape

    def read(
        tokens: jax.Array,
    ) -> jax.Array:  # Padding comes last, so no value sees it.
        return model.encode(tokens[None])[0] @ params["head"] + params["bias"]

    rows = trajectory.tokens.reshape(-1, shape[-1])
    at_once = _TOKENS_AT_ONCE // shape[-1]
    if len(rows) <= at_once:
        by_token = jax.vmap(read)(rows)
    else:
        by_token = jax.lax.map(jax.checkpoint(read), rows, batch_size=max(at_once, 1))
    places = trajectory.context * shape[-1] + trajectory.turn_starts - 1
    values = jnp.take_along_axis(by_token.reshape(*shape[:-2], -1), places, -1)
    return jnp.where(trajectory.turn_mask, values, 0.0)
