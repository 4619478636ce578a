"""Reduces a trial to short keys for its calls, by which trials can be compared."""

import collections
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from credax._core.hashing import json_digest
from credax.traces._answers import succeeded
from credax.traces._episode import Episode, Turn
from credax.traces._relays import without_relays
from credax.traces._scorer import check_failed, check_scale
from credax.traces._targets import Unusable

# A call's arguments end at the last bracket before the next call.
_CALL = re.compile(
    r"^([\w.-]+)\(((?:(?!\n[\w.-]+\().)*)\)|<(search)>(.*?)(?:</search>|\Z)",
    re.MULTILINE | re.DOTALL,
)
_COMMAND = re.compile(r"<action>(.*?)</action>|```\w*\n(.*?)```", re.DOTALL)
_LEAD = re.compile(r"^(action|>)\W*", re.IGNORECASE)
_REFUSAL = re.compile(r"\W*(error|nothing happens)\b", re.IGNORECASE)
_SHOWN = 80  # Characters.


class Call(NamedTuple):
    """A tool's call; or an action, in a task where no trial calls a tool."""

    tool: str
    digest: str  # Of its whole text, and whether it was refused.
    repeat: int  # How often the trial had made it before.
    refused: bool
    text: str  # Its opening, for a reason.


class Trial(NamedTuple):
    id: str
    failed: bool
    turns: tuple[tuple[Call, ...], ...]

    @property
    def calls(self) -> list[Call]:
        return [call for turn in self.turns for call in turn]


class Task(NamedTuple):
    failures: list[Trial]
    successes: list[Trial]
    has_tools: bool


def by_task(episodes: Iterable[Episode]) -> dict[str, Task]:
    """Groups episodes by task, without those of unknown task or outcome."""
    found = collections.defaultdict(list)
    for episode in episodes:
        if episode.task and _has_outcome(episode):
            has_tools = any(turn.calls for turn in episode.turns)
            found[episode.task].append((trial_of(episode, has_tools), has_tools))
    tasks = {}
    for name, trials in found.items():
        tasks[name] = task = Task([], [], any(has_tools for _, has_tools in trials))
        for trial, has_tools in trials:
            # Where other trials call tools, one that only talks has made no call.
            turns = [x * (has_tools == task.has_tools) for x in trial.turns]
            side = task.failures if trial.failed else task.successes
            side.append(trial._replace(turns=tuple(turns)))
    return tasks


def trial_of(episode: Episode, has_tools: bool) -> Trial:
    turns, made = [], collections.Counter[str]()
    _, of_agents = without_relays(episode)
    for index, turn in enumerate(episode.turns):
        turn, calls = of_agents.get(index, turn), []
        acts = index in of_agents and (turn.calls or not has_tools)
        refused = bool(_REFUSAL.match(turn.observation))
        for tool, text in _written(turn) if acts else ():
            digest = json_digest([text, refused])[:16]
            shown = text if len(text) <= _SHOWN else f"{text[: _SHOWN - 3]}..."
            calls.append(Call(tool, digest, made[digest], refused, shown))
            made[digest] += 1
        turns.append(tuple(calls))
    return Trial(episode.id, not succeeded(episode), tuple(turns))


def _has_outcome(episode: Episode) -> bool:
    if episode.kind == "qa":
        return False
    check_scale(episode)
    try:
        check_failed(episode)
    except Unusable:
        return succeeded(episode)
    return True


def _written(turn: Turn) -> list[tuple[str, str]]:
    """Returns each call's tool and whole text, without the thoughts around it."""
    if turn.calls and (found := _CALL.findall(turn.action)):
        calls = ((x[0] or x[2], x[1] or x[3]) for x in found)
        return [(tool, f"{tool}({_normalised(x)})") for tool, x in calls]
    marked = ["".join(groups) for groups in _COMMAND.findall(turn.action)]
    last = (marked or turn.action.strip().split("\n"))[-1]
    command = " ".join(_LEAD.sub("", last.strip()).split())
    return [(Turn(agent="", action=command).verb, command)]


def _normalised(arguments: str) -> str:
    """The order of keys, spacing, and 1.0 for 1 make no difference."""
    try:
        value = json.loads(arguments, parse_float=_number)
    except ValueError:
        return " ".join(arguments.split())
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value
