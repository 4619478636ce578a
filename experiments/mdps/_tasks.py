"""The MDPs as tables, and their episodes and counterfactuals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class MDP(NamedTuple):
    """Two actions and `S` states, of which 0 is the first. Moves are certain."""

    following: Any  # The next state, or -1 for the end, `[S, 2]`.
    reward: Any  # `[S, 2]`
    lottery: Any  # Also paid, half of the time, `[S]`.
    best: Any  # The optimal action of a causal state, and otherwise -1, `[S]`.
    discount: Any  # Of each step, `[T]`.
    sigma: float = 0.0  # Of the normal noise on every reward.


class Luck(NamedTuple):
    noise: jax.Array
    wins: jax.Array


class Episodes(NamedTuple):
    """`[T, ...]` each. A state of -1 is padding."""

    state: jax.Array
    action: jax.Array
    reward: jax.Array
    luck: Luck


def fork(steps: int = 100, sigma: float = 10.0) -> MDP:
    """The last step pays 1 if the first action was 0."""
    mdp = _two_chains(steps, 0.99, sigma)
    mdp.reward[2 * steps - 3] = 1
    return mdp


def skill_or_luck(sigma: float, steps: int = 99, gamma: float = 0.999) -> MDP:
    """Action 0 leads to a chain whose last action earns 1; action 1 to a lottery."""
    mdp = _two_chains(steps, gamma, sigma)
    mdp.reward[2 * steps - 3, 1] = mdp.best[2 * steps - 3] = 1
    mdp.lottery[2] = gamma ** (steps - 2)
    return mdp


def lock(steps: int, gamma: float = 0.99, *, varied: bool = False) -> MDP:
    """The right action throughout earns 1. The other ends it, for half the return.

    It is 0, or if `varied`, 0 and 1 by turns: no one bias then opens the lock.
    """
    place = np.arange(steps)
    following = np.c_[np.r_[place[1:], -1], np.full(steps, -1)]
    reward = np.c_[place == steps - 1, gamma ** (steps - place) / 2]
    best = place % 2 * varied
    for table in (following, reward):
        table[best == 1] = table[best == 1, ::-1]
    return MDP(following, reward, np.zeros(steps), best, gamma**place)


def _two_chains(steps: int, gamma: float, sigma: float) -> MDP:
    """Action 0 at the start leads along the odd states, and action 1 along the even."""
    size = 2 * steps - 1
    following = np.arange(2, size + 2).repeat(2).reshape(size, 2)
    following[0], following[-2:] = (1, 2), -1
    best = np.r_[0, np.full(size - 1, -1)]
    discount = gamma ** np.arange(steps)
    return MDP(following, np.zeros((size, 2)), np.zeros(size), best, discount, sigma)


def play(
    key: jax.Array,
    mdp: MDP,
    chance_of_one: jax.Array,
    shape: tuple[int, ...],
    observed: Episodes | None = None,
    redrawn: jax.Array | None = None,
    *,
    shared_luck: bool = True,
) -> Episodes:
    """Fresh episodes, or counterfactuals of `observed` with the `redrawn` steps anew.

    In the observed state, a step that is not redrawn repeats the observed action. Luck
    is the observed step's: always if shared, and else if state and action are the same.
    """
    shape = (len(mdp.discount), *shape)
    action_key, noise_key, lottery_key = jax.random.split(key, 3)
    luck = Luck(
        jax.random.normal(noise_key, shape),
        jax.random.bernoulli(lottery_key, shape=shape),
    )

    def step(state: jax.Array, given: Any) -> tuple[jax.Array, Episodes]:
        draw, luck, seen, anew = given
        action = (draw < chance_of_one[state]).astype(jnp.int32)
        if seen is not None:
            action = jnp.where((state == seen.state) & ~anew, seen.action, action)
            same = shared_luck or (state == seen.state) & (action == seen.action)
            luck = jax.tree.map(lambda a, b: jnp.where(same, a, b), seen.luck, luck)
        reward = mdp.reward[state, action] + mdp.lottery[state] * luck.wins
        reward = jnp.where(state < 0, 0.0, reward + mdp.sigma * luck.noise)
        following = jnp.where(state < 0, -1, mdp.following[state, action])
        return following, Episodes(state, action, reward, luck)

    given = (jax.random.uniform(action_key, shape), luck, observed, redrawn)
    return jax.lax.scan(step, jnp.zeros(shape[1:], jnp.int32), given)[1]
