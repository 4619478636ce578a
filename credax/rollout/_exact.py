"""Exact returns, values and divergences over every episode of a small task."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from credax._core.checks import InputError
from credax.rollout._policy import Policy
from credax.tasks import Spec
from credax.trajectory import Tokens, Trajectory


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tree:
    """All `E` episodes of an `Enumerated` task. Its methods can be jitted and derived.

    The prompts count equally. A *state* is a prompt and the actions so far, so a value
    may reflect facts that the policy has not seen.

    Attributes:
        episodes: Every episode, with leading axis `[E]`.
    """

    episodes: Trajectory
    _actions: Tokens  # `[E, T, A]`
    _state: jax.Array  # Numbers the state before each turn, `[E, T]`.
    # The model reads each distinct context once, and chooses at `D` distinct places.
    _rows: jax.Array  # `[R, L]`
    _places: tuple[jax.Array, jax.Array]  # A row and a position, `[D]` each.
    _legal: jax.Array  # `[D, V]`
    _choice: jax.Array  # Which of those places wrote each token, `[E, T, A]`.

    @classmethod
    def of(cls, episodes: Trajectory, spec: Spec) -> Self:
        actions = jax.device_get(episodes.actions(spec.max_action_tokens)[0])
        written = np.arange(spec.max_action_tokens) < actions.length[..., None]
        history = np.where(written, actions.ids, -1).reshape(len(written), -1)
        states = [
            _number(
                np.c_[episodes.problem, history[:, : turn * spec.max_action_tokens]]
            )
            for turn in range(spec.max_turns)
        ]

        episode, turn, place = np.nonzero(written)
        seen = np.asarray(episodes.turn_starts)[episode, turn] + place
        context = np.asarray(episodes.context)[episode, turn]
        tokens = np.asarray(episodes.tokens)[episode, context, : seen.max()]
        rows, row = _longest(
            np.where(np.arange(seen.max()) < seen[:, None], tokens, -1)
        )
        legal = np.ones((len(row), spec.vocab_size), bool)
        if episodes.legal is not None:
            legal = np.asarray(episodes.legal)[episode, turn, place]
        choice = np.zeros(written.shape, int)
        choice[written] = _number(np.c_[row, seen, np.packbits(legal, axis=-1)])
        first = np.unique(choice[written], return_index=True)[1]

        places = row[first], seen[first] - 1
        fields = (actions, np.stack(states, -1), rows, places, legal[first], choice)
        return cls(*jax.tree.map(jnp.asarray, (episodes, *fields)))

    def log_probs(self, policy: Policy) -> jax.Array:
        """The log-probability of each turn's action, `[E, T]`; 0 for padding."""
        if policy.own:
            raise InputError("exact values need a policy whose roles share one model")
        model = policy.model
        choices = model.log_probs(
            model.encode(self._rows)[self._places],
            temperature=policy.temperature,
            legal=self._legal,
        )
        return choices[self._choice, self._actions.ids].sum(
            -1, where=self._actions.mask
        )

    def probabilities(self, log_probs: jax.Array) -> jax.Array:
        """The chance of each episode, `[E]`, from the result of `log_probs`."""
        return jnp.exp(log_probs.sum(-1)) / (self.episodes.problem.max() + 1)

    def expected_return(self, policy: Policy) -> jax.Array:
        """Returns the exact return. Its `jax.grad` is the exact policy gradient."""
        return self.probabilities(self.log_probs(policy)) @ self.episodes.returns

    def values(self, policy: Policy) -> jax.Array:
        """The expected return-to-go before each turn, `[E, T]`; 0 for padding."""
        played = self.episodes.turn_mask
        chance = jnp.exp(jax.lax.cumsum(self.log_probs(policy), 1, reverse=True))
        earned = jax.lax.cumsum(self.episodes.reward, 1, reverse=True)

        def by_state(terms: jax.Array, state: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(terms, state, len(state))[state]

        return jnp.where(
            played, jax.vmap(by_state, 1, 1)(chance * earned, self._state), 0
        )

    def advantages(self, policy: Policy) -> jax.Array:
        """`r[t] + V[t + 1] - V[t]` for each turn, `[E, T]`; 0 for padding."""
        return self.episodes.reward + jnp.diff(self.values(policy), append=0.0)

    def find(self, trajectory: Trajectory) -> jax.Array:
        """The index in `episodes` of each episode that was played, `[...]`."""
        ids, length = trajectory.actions(self._actions.ids.shape[-1])[0]
        same = (ids[..., None, :, :] == self._actions.ids).all((-2, -1))
        same &= (length[..., None, :] == self._actions.length).all(-1)
        return (same & (trajectory.problem[..., None] == self.episodes.problem)).argmax(
            -1
        )


def _number(rows: np.ndarray) -> np.ndarray:
    """Numbers the distinct rows of integers, in lexicographic order."""
    order = np.lexsort(rows.T[::-1])
    new = np.r_[False, (np.diff(rows[order], axis=0) != 0).any(-1)]
    return new.cumsum()[order.argsort()]


def _longest(prefixes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that no other extends, and for each prefix one that holds it.

    Prefixes are padded with -1, so each sorts just before its extensions.
    """
    number = _number(prefixes)
    distinct = prefixes[np.unique(number, return_index=True)[1]]
    extended = ((distinct[:-1] == distinct[1:]) | (distinct[:-1] < 0)).all(-1)
    kept = np.flatnonzero(np.r_[~extended, True])
    return np.maximum(distinct[kept], 0), np.searchsorted(kept, number)
