"""The ways to turn per-token losses into one number."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from credax._core.arrays import as_values, check_number
from credax._core.checks import check_choice

AGGREGATIONS = ("token_mean", "sequence_mean", "sequence_sum", "constant")


def aggregation_weights(
    action_mask: ArrayLike, *, mode: str = "token_mean", max_length: int | None = None
) -> jax.Array:
    """Returns the weights `w` for which the batch's loss is `(w * token_loss).sum()`.

    Compute them once for the whole batch. The losses of its micro-batches then add up
    to the same total, however it is cut. With `S_i` the summed loss of sequence `i`,
    `N_i` its number of action tokens and `n` the number of sequences that have any:

    | `mode`          | Loss                          | verl's name           |
    |-----------------|-------------------------------|-----------------------|
    | `token_mean`    | `sum S_i / sum N_i`           | `token-mean`          |
    | `sequence_mean` | `sum (S_i / N_i) / n`         | `seq-mean-token-mean` |
    | `sequence_sum`  | `sum S_i / n`                 | `seq-mean-token-sum`  |
    | `constant`      | `sum S_i / (rows max_length)` | TRL's `dr_grpo`       |

    Args:
        action_mask: True for the tokens that the policy wrote, shape `[..., L]`.
        mode: One of the four above.
        max_length: The constant of Dr. GRPO's denominator; `L` by default.

    Returns:
        Float32 weights, shape `[..., L]`; exactly 0 where masked, so that an
        all-masked batch has loss 0.

    Examples:
        >>> aggregation_weights([[1, 1], [1, 0]], mode="sequence_mean")
        Array([[0.25, 0.25],
               [0.5 , 0.  ]], dtype=float32)
    """
    check_choice("aggregation", mode, AGGREGATIONS)
    mask = as_values("action_mask", action_mask, "L") != 0
    max_length = mask.shape[-1] if max_length is None else max_length
    check_number("max_length", max_length, 1)
    lengths = mask.sum(-1, keepdims=True, dtype=jnp.float32)
    sequences = (lengths > 0).sum(dtype=jnp.float32)
    denominator = {
        "token_mean": lengths.sum(),
        "sequence_mean": sequences * lengths,
        "sequence_sum": sequences,
        "constant": jnp.float32(lengths.size * max_length),
    }[mode]
    return jnp.where(mask, 1 / jnp.maximum(denominator, 1), 0.0)
