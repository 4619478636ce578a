"""From sums over each group's turns to cosines with the true advantage."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from credax.audit._bank import Sums

FEWEST_GROUPS = 12  # With a turn that matters. With fewer, intervals are too narrow.
_RESAMPLES = 2000

Interval = tuple[float, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agreement:
    """How one method's credit compares with the true advantage, and what it costs.

    Intervals are 95%, from resampling the groups. The figures of agreement are None if
    too few groups had a turn that was seen to matter.

    Attributes:
        groups: How many it credited and forks checked.
        tokens: Model tokens for each group, with those of playing it.
        steps: Steps of the environment for each group, likewise.
        agreement: The cosine over turns, without the forks' own noise: 1 is the true
            advantage at any scale, and 0 tells nothing of it.
        interval: Of the agreement.
        lead: Its agreement less the baseline's, on the same groups.
        lead_interval: Of the lead.
        at_equal_tokens: The agreement, divided by the root of its tokens over the
            baseline's, since twice the episodes would halve the variance too.
        lead_at_equal_tokens: That, less the baseline's agreement.
        lead_interval_at_equal_tokens: Of that lead.
    """

    groups: int
    tokens: float
    steps: float
    agreement: float | None = None
    interval: Interval | None = None
    lead: float | None = None
    lead_interval: Interval | None = None
    at_equal_tokens: float | None = None
    lead_at_equal_tokens: float | None = None
    lead_interval_at_equal_tokens: Interval | None = None


class Cosines:
    """`sums` is NaN where a group was not checked, or not credited by a method."""

    def __init__(self, sums: Sums, names: list[str]):
        self._sums, self._names = sums, names
        checked = ~np.isnan(sums.get("square", np.full(len(sums["turns"]), np.nan)))
        self._has = {
            x: checked & ~np.isnan(sums.get(f"along/{x}", np.nan)) for x in names
        }
        self.measured = [x for x in names if self._telling(x) >= FEWEST_GROUPS]
        # The first row is the sample itself. The others weigh the groups at random.
        self._weights = (
            np.random.default_rng(0)
            .exponential(size=(1 + _RESAMPLES, len(checked)))
            .astype(np.float32)
        )
        self._weights[0] = 1
        self._length = self._true_length(checked) if self.measured else np.nan

    def figures(self, name: str, baseline: str) -> Agreement:
        cost: dict[str, Any] = {x: self._cost(name, x) for x in ("tokens", "steps")}
        groups = int(self._has[name].sum())
        if not {name, baseline} <= set(self.measured):
            return Agreement(groups=groups, **cost)
        own = self._cosine(name, self._has[name])
        lead = own - self._cosine(baseline, self._has[name] & self._has[baseline])
        fair, telling = self.lead(name, baseline), self._telling(name)
        return Agreement(
            groups=groups,
            **cost,
            agreement=float(own[0]),
            interval=_interval(own, telling),
            lead=float(lead[0]),
            lead_interval=_interval(lead, telling),
            at_equal_tokens=float(own[0] * self._discount(name)),
            lead_at_equal_tokens=float(fair[0]),
            lead_interval_at_equal_tokens=_interval(fair, telling),
        )

    def lead(self, name: str, other: str) -> np.ndarray:
        """Returns the lead at equal tokens, in the sample and in each resample."""
        both = self._has[name] & self._has[other]
        first, second = (
            self._discount(x) * self._cosine(x, both) for x in (name, other)
        )
        return first - second

    def beats(self, name: str, other: str, comparisons: int = 1) -> bool:
        """Tests the lead at equal tokens, allowing for several `comparisons`."""
        groups = self._telling(name, other)
        return (
            groups >= FEWEST_GROUPS
            and _interval(self.lead(name, other), groups, 0.05 / comparisons)[0] > 0
        )

    def _telling(self, *names: str) -> int:
        """How many groups those methods credited in which a checked turn mattered."""
        mattered = self._sums.get("matter", 0) > 0
        return int((mattered & np.all([self._has[x] for x in names], 0)).sum())

    def _cost(self, name: str, unit: str) -> float:
        played = self._sums["played" if unit == "tokens" else "turns"]
        more = self._sums[f"{unit}/{name}"]
        asked = ~np.isnan(more)
        return float(
            played.mean() * (1 + more[asked].sum() / max(played[asked].sum(), 1))
        )

    def _discount(self, name: str) -> float:
        played = max(self._sums["played"].mean(), 1e-9)
        return math.sqrt(played / max(self._cost(name, "tokens"), played))

    def _mean(self, name: str, groups: np.ndarray) -> np.ndarray:
        weights = self._weights[:, groups]
        return weights @ self._sums[name][groups] / weights.sum(-1)

    def _projection(self, name: str, groups: np.ndarray) -> np.ndarray:
        """The true advantage's length along a method's credit."""
        size = np.sqrt(self._mean(f"own/{name}", groups))
        return self._mean(f"along/{name}", groups) / np.where(size > 0, size, np.inf)

    def _true_length(self, checked: np.ndarray) -> np.ndarray:
        """No vector is shorter than its projections, which steadies the estimate."""
        bounds = [abs(self._projection(x, self._has[x])) for x in self.measured]
        length = np.sqrt(self._mean("square", checked).clip(1e-30))
        return np.max([length, *bounds], 0)

    def _cosine(self, name: str, groups: np.ndarray) -> np.ndarray:
        return (self._projection(name, groups) / self._length).clip(-1, 1)


def joined(batches: list[Mapping[str, list[float]]]) -> Sums:
    """The groups of all batches, with NaN for a sum that a batch lacks."""
    names = dict.fromkeys(name for batch in batches for name in batch)
    return {
        name: np.concatenate([x.get(name, [np.nan] * len(x["turns"])) for x in batches])
        for name in names
    }


def _interval(values: np.ndarray, groups: int, risk: float = 0.05) -> Interval:
    """Percentiles of the resamples, widened as Student's interval is for few groups."""
    import scipy.stats  # It would add a second to the start of every command.

    spread = scipy.stats.t.ppf(risk / 2, groups - 1) * math.sqrt(groups / (groups - 1))
    tail = scipy.stats.norm.cdf(spread)
    low, high = np.quantile(values[1:], [tail, 1 - tail])
    return float(low), float(high)
