"""What the episode tree knows of a policy, as functions of its flat parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from credax.models import Backbone, Params
from credax.rollout import Policy, Tree

_MAX_ASCENT_STEPS = 500
_KL_TOLERANCE = 0.02
_MAX_SEARCH_STEPS = 20


class _Attempt(NamedTuple):
    tries: jax.Array
    length: jax.Array
    kl: jax.Array
    gain: jax.Array


class Truth:
    """Exact returns, gradients and gains. Parameters are vectors of shape `[D]`."""

    def __init__(
        self, tree: Tree, backbone: Backbone, like: Params, temperature: float
    ):
        self.tree, self.unravel = tree, ravel_pytree(like)[1]
        self._backbone, self._temperature = backbone, temperature
        self._log_probs = jax.jit(lambda at: tree.log_probs(self._policy(at)))
        self.return_and_gradient = jax.jit(
            jax.value_and_grad(lambda at: tree.expected_return(self._policy(at)))
        )
        self._gain = jax.jit(self._search)

    def mean_tokens(self, at: jax.Array) -> float:
        """The expected length of an episode."""
        lengths = self.tree.episodes.token_mask.sum((-2, -1))
        return float(self.tree.probabilities(self._log_probs(at)) @ lengths)

    def stronger(self, at: jax.Array) -> jax.Array:
        """Climbs the exact gradient, which favours no method, halfway to the best."""
        episodes = self.tree.episodes
        best = jax.ops.segment_max(episodes.returns, episodes.problem).mean()
        goal = (self.return_and_gradient(at)[0] + best) / 2
        optimizer = optax.adam(3e-4)
        moments, update = optimizer.init(at), jax.jit(optimizer.update)
        for _ in range(_MAX_ASCENT_STEPS):
            value, gradient = self.return_and_gradient(at)
            if value >= goal:
                break
            step, moments = update(-gradient, moments)
            at = at + step
        return at

    def gains(
        self, at: jax.Array, directions: Sequence[ArrayLike], kl: float
    ) -> list[float]:
        """The rise in return from a step along each direction, as long as `kl` allows.

        The KL is that of whole episodes, from the old policy to the new.
        """
        before, gains = self._log_probs(at), []
        length = jnp.float32(1e-2)
        for direction in directions:
            gain, length = self._gain(at, before, direction, length, kl)
            gains.append(float(gain))
        return gains

    def _search(
        self,
        at: jax.Array,
        before: jax.Array,
        direction: jax.Array,
        guess: jax.Array,
        kl: float,
    ) -> tuple[jax.Array, jax.Array]:
        chance, norm = self.tree.probabilities(before), jnp.linalg.norm(direction)

        def attempt(last: _Attempt) -> _Attempt:
            # A short step's KL grows with the square of its length.
            length = last.length * jnp.clip(jnp.sqrt(kl / last.kl), 0.1, 10)
            after = self._log_probs(at + length * direction / norm)
            shift = (after - before).sum(-1)
            growth = jnp.expm1(shift)
            # The KL has a term of mean zero taken out, for float32's sake.
            gain = (chance * growth) @ self.tree.episodes.returns
            return _Attempt(last.tries + 1, length, chance @ (growth - shift), gain)

        def missed(last: _Attempt) -> jax.Array:
            off = (last.tries == 0) | (jnp.abs(last.kl / kl - 1) > _KL_TOLERANCE)
            return (norm > 0) & off & (last.tries < _MAX_SEARCH_STEPS)

        start = _Attempt(jnp.int32(0), guess, jnp.float32(kl), jnp.float32(0))
        end = jax.lax.while_loop(missed, attempt, start)
        return end.gain, end.length

    def _policy(self, at: jax.Array) -> Policy:
        return Policy(self._backbone.model(self.unravel(at)), self._temperature)
