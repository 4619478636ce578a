"""What the two ways of giving credit share."""

import abc
from typing import Any, NamedTuple

import numpy as np

from credax.traces._episode import Episode


class Cost(NamedTuple):
    tokens: int
    longest: int  # Sequence.
    flags: list[str]


class Verdict(NamedTuple):
    credit: np.ndarray  # For the first so many turns.
    stderr: np.ndarray
    agents: dict[str, tuple[float, float]]  # Credit and error, if not the turns' sums.
    flags: list[str]
    fields: dict[str, Any]  # For the output, as they are.


class Scorer(abc.ABC):
    """Both methods raise `Unusable` for an episode that cannot be scored."""

    @abc.abstractmethod
    def cost(self, episode: Episode) -> Cost:
        """Needs no weights."""

    @abc.abstractmethod
    def score(self, episode: Episode, longest: int) -> Verdict:
        """`longest` is that of all the episodes' costs."""
