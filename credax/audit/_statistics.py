"""From the gradients of independent batches to a method's figures."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

# How many standard errors above 0 the mean gradient's squared length must be.
_RESOLVED = 3
COLUMNS = ("Gain", "Bias", "Variance", "Tokens per batch")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Figures:
    """How one method's gradients `g` compare with the true one, `g*`.

    `U`, the mean of `<g_i, g_j>` over distinct batches, estimates the squared length of
    the expected gradient without the noise in it. Where `U` is within three standard
    errors of 0 the method is *unresolved*, and the first three figures are None.

    Attributes:
        bias: `1 - <mean g, g*> / (|g*| sqrt(U))`: 0 if the expected gradient points the
            true way, at any length, and 2 if it points backwards. Noise can take the
            estimate below 0.
        bias_stderr: Its jackknife standard error.
        variance: `tr Cov(g) / U`, for one batch.
        tokens: The model tokens of one batch, probes included.
        gain: The mean exact rise in return from one update of the stated KL and tokens;
            None if the batches do not make two such updates. Where one batch costs
            more, it is the share of that batch's gain which those tokens pay for.
        gain_stderr: Its standard error, over updates.
    """

    bias: float | None
    bias_stderr: float | None
    variance: float | None
    tokens: float
    gain: float | None
    gain_stderr: float | None


def compare(gradients: np.ndarray, truth: np.ndarray) -> dict[str, float | None]:
    """The bias, its error and the variance, from `[n, D]` gradients and the truth."""
    gradients, n = gradients.astype(np.float64), len(gradients)
    along = gradients @ truth / np.linalg.norm(truth.astype(np.float64))
    squares = np.einsum("nd,nd->n", gradients, gradients)
    with_others = gradients @ gradients.sum(0) - squares

    u = with_others.sum() / (n * (n - 1))
    u_without = (with_others.sum() - 2 * with_others) / ((n - 1) * (n - 2))
    if not (u > _RESOLVED * _jackknife(u_without) and u_without.min() > 0):
        return dict.fromkeys(("bias", "bias_stderr", "variance"))
    along_without = (along.sum() - along) / (n - 1)
    return {
        "bias": float(1 - along.mean() / np.sqrt(u)),
        "bias_stderr": _jackknife(along_without / np.sqrt(u_without)),
        "variance": float(squares.mean() / u - 1),
    }


def at_equal_tokens(
    gradients: np.ndarray, tokens: np.ndarray, budget: float
) -> tuple[list[np.ndarray], float]:
    """Updates, and the share of each that `budget` tokens pay for on average.

    An update is the sum of a run of batches, or one batch if that costs more.
    """
    if tokens.mean() > budget:
        return list(gradients), float(budget / tokens.mean())
    if not tokens.all():
        return [], 1.0
    update = (tokens.cumsum() - tokens / 2) // budget
    whole = range(int(tokens.sum() // budget))
    return [gradients[update == index].sum(0) for index in whole], 1.0


def _jackknife(left_out: np.ndarray) -> float:
    return float(np.sqrt((len(left_out) - 1) * left_out.var()))


def cells(figures: Mapping[str, Any]) -> list[str]:
    """Formats the figures as a table's cells, with one standard error."""
    gain = bias = variance = "unresolved"
    if figures["gain"] is not None:
        gain = "{gain:.4f} ± {gain_stderr:.4f}".format_map(figures)
    if figures["bias"] is not None:
        bias = "{bias:.3f} ± {bias_stderr:.3f}".format_map(figures)
        variance = "{variance:.1f}".format_map(figures)
    return [gain, bias, variance, f"{figures['tokens']:,.0f}"]
