"""Means and paired differences over seeds, and what they allow one to say."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats


class Estimate(NamedTuple):
    """A mean, half its 95% interval, and the least effect found 80% of the time."""

    mean: float
    margin: float
    detectable: float


def estimate(values: Sequence[float] | np.ndarray) -> Estimate:
    error = float(np.std(values, ddof=1) / np.sqrt(len(values)))
    confident, powerful = scipy.stats.t.ppf([0.975, 0.8], len(values) - 1)
    return Estimate(
        float(np.mean(values)), confident * error, (confident + powerful) * error
    )


def paired(first: Sequence[float], second: Sequence[float]) -> Estimate:
    return estimate(np.subtract(first, second))


def finding(difference: Estimate, effect: float) -> str:
    """Whether the interval is above 0, rules out `effect`, or does neither."""
    if difference.mean - difference.margin > 0:
        return "seen"
    return "not seen" if difference.mean + difference.margin < effect else "unresolved"
