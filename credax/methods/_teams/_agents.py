"""What the methods for teams share: agents' values, team checks and rollout trees."""

import jax
import jax.numpy as jnp

from credax._core.checks import InputError, check_choice
from credax.methods._method import Method
from credax.rollout import Probes
from credax.tasks import Task, name_of
from credax.trajectory import Tokens, Trajectory, concatenate


def check_team(method: object, task: Task) -> None:
    if len(task.role_names) < 2:
        raise InputError(
            f"{type(method).__name__} shares credit among agents, but {name_of(task)} "
            "has only one; use a team task, such as agent with roles, or crew"
        )


def role_of(task: Task, option: str, name: str) -> int:
    """The role that a method's option names; by default the first."""
    names = list(task.role_names)
    check_choice(f"method_options.{option}", name or names[0], names)
    return names.index(name or names[0])


class ForTeam(Method):
    """A method for a task with several roles."""

    needs = frozenset({"task_reward"})

    def check(self, task: Task) -> None:
        check_team(self, task)
        super().check(task)


def by_turn(trajectory: Trajectory, values: jax.Array) -> jax.Array:
    """Gives each turn its agent's entry of `[B, G, N]` values."""
    own = jnp.take_along_axis(values, trajectory.speakers, -1)
    return jnp.where(trajectory.turn_mask, own, 0.0)


def spoken_by(trajectory: Trajectory, agents: int) -> jax.Array:
    """True for each agent's own turns, `[B, G, N, T]`."""
    own = trajectory.speakers[..., None, :] == jnp.arange(agents)[:, None]
    return own & trajectory.turn_mask[..., None, :]


def through_each_turn(trajectory: Trajectory) -> Tokens:
    """Returns each turn's context up to the end of its action, `[B, G, T, L]`."""
    ids = jnp.take_along_axis(trajectory.tokens, trajectory.context[..., None], -2)
    return Tokens(
        ids, trajectory.turn_starts + trajectory.to_turns(trajectory.action_mask)
    )


def play_tree(key: jax.Array, probes: Probes, fan_outs: dict[int, int]) -> Trajectory:
    """The leaves of a tree that branches the given ways at each of those turns.

    A node's first child carries on as the node's episode did, so the first leaf under
    each child of the root can be replayed.
    """
    leaves = probes.play(key, group_size=fan_outs[0])
    for turn, count in sorted(fan_outs.items()):
        if turn and count > 1:
            forks = probes.fork(
                jax.random.fold_in(key, 2**31 + turn), leaves, jnp.full(count - 1, turn)
            )
            both = concatenate([leaves[:, :, None], forks], 2)
            leaves = jax.tree.map(lambda x: x.reshape(len(x), -1, *x.shape[3:]), both)
    return leaves
