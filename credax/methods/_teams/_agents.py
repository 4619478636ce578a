"""What the methods for teams share: agents' values, team checks and rollout trees."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from credax._core.checks import InputError
from credax.methods._method import Method
from credax.rollout import Probes
from credax.tasks import TEAMS, Task, Team, name_of
from credax.trajectory import Tokens, Trajectory


def team_of(method: object, task: Task, *shapes: type[Team]) -> Team:
    """The task's team, which must have one of `shapes`, if any is given."""
    team, name = getattr(task, "shape", None), type(method).__name__
    if not isinstance(team, Team):
        raise InputError(
            f"{name} is for a team task, such as crew, qa_team or math_team, which "
            f"{name_of(task)} is not"
        )
    if shapes and not isinstance(team, shapes):
        fitting = " or ".join(name for name, cls in TEAMS.items() if cls in shapes)
        raise InputError(
            f"{name} is for the team {fitting}, not {type(team).__name__}; set "
            "task_options.team"
        )
    return team


class ForTeam(Method):
    """A method for a team of one of `_shapes`, or of any if there are none."""

    needs = frozenset({"task_reward"})
    _shapes: ClassVar[tuple[type[Team], ...]] = ()

    def check(self, task: Task) -> None:
        team_of(self, task, *self._shapes)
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
    """Each turn's context up to the end of its action, `[B, G, T, L]`."""
    ids = jnp.take_along_axis(trajectory.tokens, trajectory.context[..., None], -2)
    return Tokens(
        ids, trajectory.turn_starts + trajectory.to_turns(trajectory.action_mask)
    )


def play_tree(key: jax.Array, probes: Probes, fan_outs: dict[int, int]) -> Trajectory:
    """The leaves of a tree that branches so many ways at each of those turns.

    A node's first child carries on as the node's episode did, so the first leaf under
    each child of the root can be replayed.
    """
    leaves = probes.play(key, group_size=fan_outs[0])
    for turn, count in sorted(fan_outs.items()):
        if turn and count > 1:
            forks = probes.fork(
                jax.random.fold_in(key, 2**31 + turn), leaves, jnp.full(count - 1, turn)
            )
            leaves = jax.tree.map(_beside, leaves, forks)
    return leaves


def _beside(own: jax.Array, forks: jax.Array) -> jax.Array:
    both = jnp.concatenate([own[:, :, None], forks], 2)
    return both.reshape(len(own), -1, *own.shape[2:])
