"""What a run carries from one update to the next, and which of it an update moves."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError
from credax.methods import Method, uses_advantages
from credax.models import Params, owner, with_frozen
from credax.rollout import Policy
from credax.tasks import Task, name_of
from credax.training._config import Config, RolesConfig
from credax.training._update._optimizer import LearnerState


class TrainState(NamedTuple):
    """All that a checkpoint holds. Keys and problems follow from seed and step."""

    learner: LearnerState
    reference: Params | None  # The policy that the KL terms stay close to.
    method: Any
    pool: jax.Array | None = None  # True for the problems that the method kept.
    updates: jax.Array | None = None  # Counted where roles are frozen or take turns.


def keeps_reference(config: Config, method: Method) -> bool:
    return has_kl(config, method) or "reference" in method.needs


def has_kl(config: Config, method: Method) -> bool:
    in_loss = config.loss.kl_weight and uses_advantages(method)
    return bool(in_loss or config.loss.kl_reward_weight)


def init_method(key: jax.Array, method: Method, policy: Policy) -> Any:
    """Makes Python numbers the arrays that a restored checkpoint would hold."""
    state = with_frozen(method.init(key, policy), {})
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state)


def check_roles(config: RolesConfig, task: Task) -> None:
    names = task.role_names
    if any(role >= len(names) for role in config.apart):
        listed = ", ".join(f"{role} ({name})" for role, name in enumerate(names))
        raise InputError(
            f"roles.own and roles.frozen name role {config.apart[-1]}, but "
            f"{name_of(task)} has only {listed}"
        )
    if len(set(config.frozen)) == len(names):
        raise InputError("roles.frozen leaves no role to train")
    if len(config.apart) == len(names):
        raise InputError(
            "roles.own and roles.frozen leave the shared weights to nobody; drop one "
            "role from roles.own, and it has those to itself"
        )


def trained_roles(config: RolesConfig, task: Task, updates: jax.Array) -> jax.Array:
    """Marks the roles that learn, given the number of updates so far."""
    roles = np.arange(len(task.role_names))
    free = jnp.asarray(np.setdiff1d(roles, config.frozen))
    if config.alternate:
        free = free[updates // config.alternate % len(free)]
    return jnp.isin(roles, free)


def moving(config: RolesConfig, trained: jax.Array, params: Params) -> Params:
    """Says, for each array, whether any of its roles is trained."""
    shared = (trained & ~np.isin(np.arange(len(trained)), config.apart)).any()
    return {
        name: shared if (role := owner(name)) is None else trained[role]
        for name in params
    }


def updates_had(
    config: RolesConfig, task: Task, updates: jax.Array, params: Params
) -> Params:
    """Counts, for each array, the alternating updates that have trained it."""
    turn = jnp.arange(len(task.role_names) - len(set(config.frozen)))
    rounds, rest = jnp.divmod(updates, config.alternate * len(turn))
    starts = turn * config.alternate
    lengths = rounds * config.alternate + jnp.clip(rest - starts, 0, config.alternate)
    trained = jax.vmap(lambda x: trained_roles(config, task, x))(starts)
    moved = jax.vmap(lambda x: moving(config, x, params))(trained)
    return {name: lengths.sum(where=x) for name, x in moved.items()}
