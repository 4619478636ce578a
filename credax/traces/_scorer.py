"""What the two ways of giving credit share."""

import abc
from typing import Any, NamedTuple

from credax.traces._episode import Episode

JUDGE_FAILED = "the judge failed: "  # A flag, with the cause after it.

Row = dict[str, Any]  # Of the output.
Share = tuple[float, float]  # Credit, and its error.


def is_unfinished(row: Row) -> bool:
    return any(flag.startswith(JUDGE_FAILED) for flag in row["flags"])


class Cost(NamedTuple):
    tokens: int
    longest: int  # Sequence.
    flags: list[str]


class Verdict(NamedTuple):
    turns: dict[int, Share]  # Those that were scored.
    agents: dict[str, Share]  # Where they are not the turns' sums.
    flags: list[str]
    fields: Row  # For the output, as they are.


class Scorer(abc.ABC):
    """`cost` and `score` raise `Unusable` for an episode that cannot be scored."""

    @abc.abstractmethod
    def cost(self, episode: Episode) -> Cost:
        """Needs no weights."""

    @abc.abstractmethod
    def score(self, episode: Episode, longest: int) -> Verdict:
        """`longest` is that of all the episodes' costs."""

    @abc.abstractmethod
    def accepts(self, row: Row, episode: Episode) -> bool:
        """Whether a stored row answers what would be asked about the episode now."""
