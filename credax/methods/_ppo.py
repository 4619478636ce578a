"""PPO's advantages, from a critic that is trained beside the policy."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from credax._options import check_range
from credax.credit import gae, whiten
from credax.methods._method import Credit, Method
from credax.models._parameters import Backbone, Params, split_model
from credax.rollout import Policy, Probes
from credax.trajectory import Trajectory

_TOKENS_AT_ONCE = 4096


class _Critic(NamedTuple):
    backbone: Backbone
    params: Params  # The policy's trainable arrays, and the head's.
    optimizer: optax.OptState


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Method):
    """GAE over turns, whitened over the batch; see `credax.gae`.

    The critic is a copy of the policy with a scalar head. It values the context of each
    turn just before the action, and takes one Adam step per update.

    Attributes:
        gamma: The discount per turn.
        lam: From 0, which trusts the critic, to 1, which sums the rewards.
        learning_rate: The critic's. A pretrained model wants about 1e-5.
    """

    min_group_size: ClassVar[int] = 1

    gamma: float = 1.0
    lam: float = 0.95
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        for name in ("gamma", "lam", "learning_rate"):
            check_range(name, getattr(self, name), 0, 1)

    def init(self, key: jax.Array, policy: Policy) -> _Critic:
        backbone, params = split_model(policy.model)
        head = {"head": jnp.zeros(policy.model.config.width), "bias": jnp.zeros(())}
        return _Critic(backbone, params | head, self._optimizer.init(params | head))

    def credit(
        self, key: jax.Array, state: _Critic, probes: Probes, trajectory: Trajectory
    ) -> Credit:
        mask = trajectory.turn_mask
        values = _values(state.params, state.backbone, trajectory)
        probes.spend("critic", trajectory.token_mask.sum())
        result = gae(trajectory.reward, values, mask, gamma=self.gamma, lam=self.lam)
        return Credit.from_turns(
            trajectory,
            whiten(result.advantages, mask),
            evidence={"value": values, "target": result.targets},
            metrics={"value_loss": jnp.square(result.advantages).mean(where=mask)},
        )

    def update(
        self, key: jax.Array, state: _Critic, trajectory: Trajectory, credit: Credit
    ) -> _Critic:
        def loss(params: Params) -> jax.Array:
            errors = (
                _values(params, state.backbone, trajectory) - credit.evidence["target"]
            )
            return jnp.square(errors).mean(where=trajectory.turn_mask)

        updates, moments = self._optimizer.update(
            jax.grad(loss)(state.params), state.optimizer
        )
        return _Critic(
            state.backbone, optax.apply_updates(state.params, updates), moments
        )

    @property
    def _optimizer(self) -> Any:
        return optax.chain(
            optax.clip_by_global_norm(1.0), optax.adam(self.learning_rate)
        )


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
