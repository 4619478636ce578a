"""Finds where a failed trial of a task parted from the successful ones."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from credax.traces._alignment import Pair, align, nearest, parting, places
from credax.traces._calls import Call, Task, Trial, by_task, trial_of
from credax.traces._episode import Episode
from credax.traces._options import Options
from credax.traces._relays import relays
from credax.traces._scorer import Cost, Row, Scorer, Verdict, blamed, check_failed
from credax.traces._suspects import rank
from credax.traces._targets import Unusable

NO_SUCCESS = "no trial of its task succeeded"
SAME_CALLS = "a successful trial made the same calls"


class Departures:
    """How much it matters to depart from a successful trial, for each tool.

    Successful trials may differ freely in what they look up, and hardly ever in what
    they change. So a departure matters as far as failed trials make its kind more often
    than successful ones do. Weights run from 0 to 1, and start at a half.
    """

    def __init__(self, tasks: Iterable[Task]):
        # Departures and chances to depart, of the calls that failed trials made, that
        # they might have left out, and that successful trials made.
        self._counts = collections.defaultdict[tuple[str, bool], np.ndarray](
            lambda: np.zeros((3, 2))
        )
        for task in tasks:
            if task.successes:
                self._add(task)

    def of_making(self, call: Call) -> float:
        made, _, usual = self._rates(call)
        return float(made / (made + usual))

    def of_leaving_out(self, call: Call) -> float:
        _, left_out, usual = self._rates(call)
        return float(left_out / (left_out + usual))

    def _add(self, task: Task) -> None:
        """Counts over all pairs of a trial and another, successful one."""
        failed, won = (
            collections.Counter(call for trial in side for call in trial.calls)
            for side in (task.failures, task.successes)
        )
        failures, successes = len(task.failures), len(task.successes)
        for call in failed + won:
            counts, share = self._counts[call.tool, call.refused], won[call] / successes
            counts[0] += failed[call] * (1 - share), failed[call]
            counts[1] += (failures - failed[call]) * share, failures * share
            if successes > 1:
                lacking = (successes - won[call]) / (successes - 1)
                counts[2] += won[call] * lacking, won[call]

    def _rates(self, call: Call) -> np.ndarray:
        departures, chances = self._counts[call.tool, call.refused].T
        return (departures + 1) / (chances + 2)


class _Cause(NamedTuple):
    turn: int
    weight: float
    reason: str
    left_out: Row | None = None  # The call's `tool`, and its turn in the other trial.


class Trials(Scorer):
    """A turn's credit is minus the weight of its gravest departure from success."""

    def __init__(self, options: Options):
        """No option bears on it."""

    def cost(self, episode: Episode) -> Cost:
        check_failed(episode)
        return Cost(0, 0, [])

    def survey(
        self, episodes: Iterable[Episode], pending: set[int], output: Path
    ) -> None:
        self._tasks = by_task(episodes)
        self._departures = Departures(self._tasks.values())
        self._clear = {x.action: x for x in rank(self._tasks.values()) if x.is_clear}

    def score(self, episode: Episode, longest: int) -> Verdict:
        check_failed(episode)
        alone = Task([], [], any(turn.calls for turn in episode.turns))
        task = self._tasks.get(episode.task, alone)
        trial = trial_of(episode, task.has_tools)
        if not task.successes:
            if not (causes := list(self._suspected(trial))):
                raise Unusable(NO_SUCCESS)
            return _verdict(episode, causes, [NO_SUCCESS], {})

        other = nearest(trial, task.successes)
        pairs = align(trial, other)
        causes = list(self._departed(trial, task, other, pairs))
        if not causes and (pair := parting(trial, other, pairs)):
            causes = [_parted(trial, other, pairs, *pair)]
        beside = {"id": other.id, "pairs": [list(pair) for pair in pairs]}
        flags = [] if causes else [SAME_CALLS]
        return _verdict(episode, causes, flags, {"beside": beside})

    def accepts(self, row: Row, episode: Episode) -> bool:
        """Never: a verdict rests on all the other logs, and is cheap to reach again."""
        return False

    def _departed(
        self, trial: Trial, task: Task, other: Trial, pairs: list[Pair]
    ) -> Iterator[_Cause]:
        """What it did that no success did, and left out that every success did."""
        successes = [set(x.calls) for x in task.successes]
        known, replaced = set.union(*successes), set()
        for turn, calls in enumerate(trial.turns):
            for call in (x for x in calls if x not in known):
                deed = f"had {call.text} fail" if call.refused else f"made {call.text}"
                often = " so often" * (call._replace(repeat=0) in known)
                reason = f"No successful trial {deed}{often}."
                replaced.add((call.tool, call.refused))
                yield _Cause(turn, self._departures.of_making(call), reason)
        lacking = set.intersection(*successes) - set(trial.calls)
        for theirs, turn in places(pairs).items():
            for call in other.turns[theirs]:
                # A call with other arguments is one fault, and is blamed as made.
                if call in lacking and (call.tool, call.refused) not in replaced:
                    reason = f"It left out {call.text}, unlike every successful trial."
                    weight = self._departures.of_leaving_out(call)
                    missing = {"tool": call.tool, "index": theirs}
                    yield _Cause(turn, weight, reason, missing)

    def _suspected(self, trial: Trial) -> Iterator[_Cause]:
        for turn, calls in enumerate(trial.turns):
            for x in (self._clear[x.tool] for x in calls if x.tool in self._clear):
                reason = (
                    f"In other tasks, {x.failed_with} of {x.trials_with} trials with "
                    f"{x.action} failed, and {x.failed_without} of {x.trials_without} "
                    "without it."
                )
                yield _Cause(turn, x.excess, reason)


def _parted(
    trial: Trial, other: Trial, pairs: list[Pair], own: int | None, theirs: int | None
) -> _Cause:
    reason = "Its calls parted here from the nearest successful trial's."
    if own is not None:
        return _Cause(own, 0.5, reason)
    assert theirs is not None
    missing = {"tool": other.turns[theirs][0].tool, "index": theirs}
    return _Cause(places(pairs)[theirs], 0.5, reason, missing)


def _verdict(
    episode: Episode, causes: list[_Cause], flags: list[str], fields: Row
) -> Verdict:
    # What is left out where a relay speaks was for the next agent to do.
    agents = sorted(set(range(len(episode.turns))) - relays(episode))
    causes = [
        x._replace(turn=next((t for t in agents if t >= x.turn), agents[-1]))
        for x in causes
        if agents
    ]
    weights = [0.0] * len(episode.turns)
    for cause in causes:
        weights[cause.turn] = max(weights[cause.turn], cause.weight)
    worst = min(causes, key=lambda x: (-x.weight, x.turn), default=None)
    blame = worst and blamed(episode, worst.turn, None, worst.reason)
    if blame and worst and worst.left_out:
        blame["left_out"] = worst.left_out
    fields = {"target": {"kind": "failure", "text": ""}, "blame": blame} | fields
    # A weight is no estimate of an effect, so it has no error.
    turns = {turn: (0 - x, float("nan")) for turn, x in enumerate(weights)}
    return Verdict(turns, {}, flags, fields)
