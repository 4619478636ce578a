"""Tally: a linear critic over counts of observed tokens, fitted in closed form."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_ids, as_mask, as_size, as_values, check_number
from credax._core.shapes import names_wrong_shape
from credax.credit._masked import centre, count
from credax.credit._outcome._group import dr_grpo_advantages


@names_wrong_shape
def token_tallies(
    tokens: ArrayLike, turn: ArrayLike, *, max_turns: int, size: int = 512
) -> jax.Array:
    """Counts the tokens that each turn was told, in bucket `token % size`.

    Leave the actions out. A chance error in an action's coefficient would push the
    policy the same way in every update.

    Args:
        tokens: Ids, shape `[..., L]`.
        turn: The turn that caused each token of an observation, shape `[..., L]`; -1
            for actions, the prompt and padding.
        max_turns: `T`.
        size: `D`, the number of buckets.

    Returns:
        Float32 counts, shape `[..., T, D]`.

    Examples:
        >>> print(token_tallies([2, 0, 3, 1], [-1, 0, 0, 1], max_turns=2, size=3))
        [[2. 0. 0.]
         [0. 1. 0.]]
    """
    tokens = as_ids("tokens", tokens, "L")
    turn = as_ids("turn", turn, tokens.shape)
    empty = jnp.zeros(
        (as_size("max_turns", max_turns), as_size("size", size)), "float32"
    )

    def of_row(tokens: jax.Array, turn: jax.Array) -> jax.Array:
        return empty.at[turn, tokens % size].add(turn >= 0, mode="drop")

    return jnp.vectorize(of_row, signature="(l),(l)->(t,d)")(tokens, turn)


class TallyCritic(NamedTuple):
    """Predicts how far an episode will end above its group, from what it was told.

    It is a ridge regression on `log(1 + count)`. Features and returns are both centred
    within the group, so it need not learn how hard a problem is. Ask it about a batch
    before you fit it to that batch, so that no episode predicts its own return.

    Attributes:
        gram: The features' summed products, `[D, D]`.
        moment: Their summed products with the return, `[D]`.
        coefficients: The solution, `[D]`.
        record: Of its predictions on episodes that it had not seen, the summed products
            with the return and with themselves, `[2]`.
    """

    gram: jax.Array
    moment: jax.Array
    coefficients: jax.Array
    record: jax.Array

    @classmethod
    def empty(cls, size: int = 512) -> Self:
        shapes = (size, size), size, size, 2
        return cls(*(jnp.zeros(shape, jnp.float32) for shape in shapes))

    @property
    def trust(self) -> jax.Array:
        """The slope of returns on its earlier predictions, from 0 to 1."""
        with_return, with_itself = self.record
        return jnp.clip(with_return / jnp.where(with_itself > 0, with_itself, 1), 0, 1)

    def values(
        self, tallies: ArrayLike, turn_mask: ArrayLike | None = None
    ) -> jax.Array:
        """Returns each turn's value times `trust`, from `[..., G, T, D]` tallies."""
        return self.trust * _features(tallies, turn_mask)[0] @ self.coefficients

    def fitted(
        self,
        tallies: ArrayLike,
        rewards: ArrayLike,
        turn_mask: ArrayLike | None = None,
        *,
        ridge: float = 30.0,
        decay: float = 0.98,
    ) -> Self:
        """Refits the critic with one more batch, whose `rewards` are `[..., G]`.

        Each episode counts once, spread over its group's turns. `ridge` is added to the
        diagonal, and `decay` multiplies what the earlier batches count for.
        """
        check_number("ridge", ridge, 0, strict=True)
        check_number("decay", decay, 0, 1)
        features, mask = _features(tallies, turn_mask)
        lead = dr_grpo_advantages(
            as_values("rewards", rewards, mask.shape[:-1]), mask.any(-1)
        )
        going = mask.any(-2, keepdims=True)
        root = jnp.sqrt(going / jnp.maximum(count(going), 1))
        x = (root[..., None] * features).reshape(-1, features.shape[-1])
        y = (root * lead[..., None]).ravel()
        with jax.default_matmul_precision("highest"):  # Or `gram` may not be definite.
            predicted = x @ self.coefficients
            gram, moment = decay * self.gram + x.T @ x, decay * self.moment + y @ x
            record = decay * self.record + jnp.stack([y, predicted]) @ predicted
            ridged = gram + ridge * jnp.eye(len(gram), dtype=gram.dtype)
            solution = jax.scipy.linalg.solve(ridged, moment, assume_a="pos")
        return type(self)(gram, moment, solution, record)


@names_wrong_shape
def tally_advantages(
    rewards: ArrayLike,
    values: ArrayLike,
    turn_mask: ArrayLike | None = None,
    *,
    weight: float = 24.0,
) -> jax.Array:
    """Adds each turn's predicted progress to what the outcome still had to tell.

    `A[i, t] = R[i] - mean R - V[i, t - 1] + weight * (V[i, t] - V[i, t - 1])`, with
    `V[i, -1] = 0`. The first part is a policy gradient with a baseline, whatever the
    values. The second has none of the outcome's noise, and is biased as far as the
    values are wrong. With values of 0 this is `dr_grpo_advantages`.

    Args:
        rewards: Of each episode, shape `[..., G]`.
        values: How far above its group each episode is expected to end, after each
            turn, as `TallyCritic` gives them; shape `[..., G, T]`.
        turn_mask: True for real turns, which come first, shape `[..., G, T]`.
        weight: Of the progress.

    Returns:
        Float32 advantages, shape `[..., G, T]`; exactly 0 for padding.

    Examples:
        >>> print(tally_advantages([1, 0], [[0, 0.25], [0, -0.25]], weight=4))
        [[ 0.5  1.5]
         [-0.5 -1.5]]

    References:
        It builds on return decomposition (Arjona-Medina et al., arXiv:1806.07857),
        least squares on whole episodes' rewards (Efroni et al., arXiv:2008.06036),
        progress as a process reward (Setlur et al., arXiv:2410.08146), and feature
        hashing (Weinberger et al., arXiv:0902.2206).
    """
    values = as_values("values", values, "G, T")
    mask = as_mask("turn_mask", turn_mask, values.shape)
    lead = dr_grpo_advantages(
        as_values("rewards", rewards, mask.shape[:-1]), mask.any(-1)
    )
    values = jnp.where(mask, values, 0.0)
    before = jnp.roll(values, 1, -1).at[..., :1].set(0)
    total = lead[..., None] - before + weight * (values - before)
    return jnp.where(mask, total, 0.0).astype(jnp.float32)


def _features(
    tallies: ArrayLike, turn_mask: ArrayLike | None
) -> tuple[jax.Array, jax.Array]:
    """An episode that has ended keeps its last features."""
    tallies = as_values("tallies", tallies, "G, T, D")
    mask = as_mask("turn_mask", turn_mask, tallies.shape[:-1])
    so_far = jnp.log1p(jnp.where(mask[..., None], tallies, 0).cumsum(-2))
    by_group = jnp.moveaxis(so_far, -3, -1)
    played = jnp.broadcast_to(mask.any(-1)[..., None, None, :], by_group.shape)
    return jnp.moveaxis(centre(by_group, played), -1, -3), mask
