"""Means and paired differences over seeds, and what a learning curve shows."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from credax.compare._store import Point


class Estimate(NamedTuple):
    """A mean over seeds.

    Attributes:
        mean: The mean.
        margin: Half of Student's 95% interval; infinite for one seed.
        detectable: The least true mean that the interval would show 80% of the time.
    """

    mean: float
    margin: float
    detectable: float

    def text(self, sign: str = "") -> str:
        """Such as `0.512 ± 0.020`; a `sign` of `+` suits a difference."""
        margin = f" ± {self.margin:.3f}" * math.isfinite(self.margin)
        return f"{self.mean:{sign}.3f}{margin}"


def estimate(values: ArrayLike) -> Estimate:
    import scipy.stats  # It would add a second to the start of every command.

    values = np.asarray(values, float)
    if len(values) < 2:
        return Estimate(float(values.mean()), math.inf, math.inf)
    error = float(values.std(ddof=1) / np.sqrt(len(values)))
    sure, powerful = scipy.stats.t.ppf([0.975, 0.8], len(values) - 1).tolist()
    return Estimate(float(values.mean()), sure * error, (sure + powerful) * error)


def paired(first: ArrayLike, second: ArrayLike) -> Estimate:
    return estimate(np.subtract(first, second))


def reaching(curve: Sequence[tuple[float, float]], target: float) -> float:
    """Interpolates the `x` at which the curve first reaches `target`, or infinity."""
    if curve[0][1] >= target:
        return curve[0][0]
    for (x, value), (next_x, next_value) in itertools.pairwise(curve):
        if next_value >= target:
            return x + (next_x - x) * (target - value) / (next_value - value)
    return math.inf


def value_at(curve: Sequence[Point], measure: str, places: ArrayLike) -> np.ndarray:
    """Interpolates the curve linearly. Past its end, the last value holds."""
    return np.interp(
        np.asarray(places), [x[measure] for x in curve], [x["value"] for x in curve]
    )


def has_collapsed(values: Sequence[float]) -> bool:
    return max(values) - values[-1] > max(abs(max(values)) / 2, 0.1)


def has_learnt(values: Sequence[float]) -> bool:
    return max(values) - values[0] > 0.05


def lower_bound(values: Sequence[float]) -> float:
    """One standard error below the mean, which for two values is the lower."""
    spread = np.std(values, ddof=1) if len(values) > 1 else 0
    return float(np.mean(values) - spread / math.sqrt(len(values)))
