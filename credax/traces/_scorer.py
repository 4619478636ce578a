"""What the ways of giving credit share."""

import abc
import bisect
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from credax._core.checks import InputError
from credax.traces._answers import gives, lacks_scale, succeeded
from credax.traces._episode import Episode
from credax.traces._targets import Unusable

JUDGE_FAILED = "the judge failed: "  # A flag, with the cause after it.
REPLAYS_FAILED = "some replays failed"

Row = dict[str, Any]  # Of the output.
Share = tuple[float, float]  # Credit, and its error.
SUCCEEDED = "the run succeeded"
SHORTENED = "shortened"
TOO_LONG = "a turn is too long to score whole"
_LEAST = 8


def is_unfinished(row: Row) -> bool:
    return any(flag.startswith((JUDGE_FAILED, REPLAYS_FAILED)) for flag in row["flags"])


def blamed(episode: Episode, index: int, probability: float | None, reason: str) -> Row:
    """A row's `blame`."""
    turn = episode.turns[index]
    where = {"index": index, "agent": turn.agent, "message": turn.message}
    return where | {"probability": probability, "reason": reason}


class Cost(NamedTuple):
    tokens: int
    longest: int  # Sequence.
    flags: list[str]
    calls: int = 0  # Of the user's function, at most.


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

    def survey(  # noqa: B027
        self, episodes: Iterable[Episode], pending: set[int], output: Path
    ) -> None:
        """Sees all episodes before those with the `pending` numbers are scored."""

    @abc.abstractmethod
    def score(self, episode: Episode, longest: int) -> Verdict:
        """`longest` is that of all the episodes' costs."""

    def accepts(self, row: Row, episode: Episode) -> bool:
        """Whether a stored row answers what would be asked about the episode now."""
        return True


def check_failed(episode: Episode) -> None:
    if episode.kind == "qa":
        raise Unusable("paragraphs take no blame")
    check_scale(episode)
    if succeeded(episode):
        raise Unusable(SUCCEEDED)
    if episode.reward is None and gives(episode):
        raise Unusable("no reward, and its reply holds the gold answer")
    if not episode.turns:
        raise Unusable("no turn to blame")


def stands_as_failed(row: Row, episode: Episode) -> bool:
    """Whether a stored row is finished, and agrees on whether the run succeeded."""
    check_scale(episode)
    is_success = episode.kind != "qa" and succeeded(episode)
    return (SUCCEEDED in row["flags"]) == is_success and not is_unfinished(row)


def check_scale(episode: Episode) -> None:
    if lacks_scale(episode):
        raise InputError(
            f"episode {episode.id!r} has a reward of {episode.reward:g}, on a scale "
            "that the log does not state, so failures cannot be told; give the reward "
            "of a success as --max_reward=NUMBER, or --fields=max_reward=NAME"
        )


def common_cap(lengths: Sequence[int], room: int) -> int:
    """The largest length such that all pieces, each cut to it, fit in `room`."""
    caps = range(max(lengths, default=0) + 1)
    cap = bisect.bisect_right(caps, room, key=lambda c: sum(min(n, c) for n in lengths))
    if cap <= min(_LEAST, caps[-1]):
        raise Unusable("too many turns for the model's context")
    return cap - 1
