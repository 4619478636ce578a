"""What a run carries from one update to the next."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from credax.methods import Method, needs, uses_advantages
from credax.models import Params, with_frozen
from credax.rollout import Policy
from credax.training._config import Config
from credax.training._update._optimizer import LearnerState


class TrainState(NamedTuple):
    """All that a checkpoint holds. Keys and problems follow from seed and step."""

    learner: LearnerState
    reference: Params | None  # The policy that the KL terms stay close to.
    method: Any
    pool: jax.Array | None = None  # True for the problems that the method kept.
    updates: jax.Array | None = None  # Counted where roles are frozen or take turns.


def keeps_reference(config: Config, method: Method) -> bool:
    return has_kl(config, method) or needs(method, "reference")


def has_kl(config: Config, method: Method) -> bool:
    in_loss = config.loss.kl_weight and uses_advantages(method)
    return bool(in_loss or config.loss.kl_reward_weight)


def init_method(key: jax.Array, method: Method, policy: Policy) -> Any:
    """Makes Python numbers the arrays that a restored checkpoint would hold."""
    state = with_frozen(method.init(key, policy), {})
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state)
