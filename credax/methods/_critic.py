"""A copy of the policy with a scalar head, which values contexts."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from credax.credit._masked import pooled
from credax.models._parameters import Backbone, Params, split_model
from credax.models._transformer import pick
from credax.rollout import Policy, Probes
from credax.trajectory import Tokens, Trajectory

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

        return self._descended(loss, rate)

    def after(self, probes: Probes, rows: Tokens) -> jax.Array:
        """Its estimate at the end of each of `[..., L]` rows."""
        probes.spend("critic", rows.length.sum())
        return _after(self.params, self.backbone, rows)

    def fitted_after(
        self, rows: Tokens, loss: Callable[[jax.Array], jax.Array], rate: float
    ) -> Self:
        """After one Adam step on a `loss` of the estimates that `after` gives."""
        return self._descended(lambda p: loss(_after(p, self.backbone, rows)), rate)

    def _descended(self, loss: Callable[[Params], jax.Array], rate: float) -> Self:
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
    by_token = _by_token(params, backbone, trajectory.tokens)
    places = trajectory.context * by_token.shape[-1] + trajectory.turn_starts - 1
    values = jnp.take_along_axis(pooled(by_token), places, -1)
    return jnp.where(trajectory.turn_mask, values, 0.0)


@jax.jit
def _after(params: Params, backbone: Backbone, rows: Tokens) -> jax.Array:
    return pick(_by_token(params, backbone, rows.ids), rows.length - 1)


def _by_token(params: Params, backbone: Backbone, ids: jax.Array) -> jax.Array:
    model = backbone.model(params)

    def read(row: jax.Array) -> jax.Array:  # Padding comes last, so no value sees it.
        return model.encode(row[None])[0] @ params["head"] + params["bias"]

    rows = ids.reshape(-1, ids.shape[-1])
    at_once = _TOKENS_AT_ONCE // ids.shape[-1]
    if len(rows) <= at_once:
        return jax.vmap(read)(rows).reshape(ids.shape)
    by_token = jax.lax.map(jax.checkpoint(read), rows, batch_size=max(at_once, 1))
    return by_token.reshape(ids.shape)
