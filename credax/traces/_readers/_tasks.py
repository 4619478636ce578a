"""Gives the trials of one task one name, and other tasks other names."""

import collections
import dataclasses

from credax._core.hashing import json_digest
from credax.traces._episode import Episode

DIALOGUE = "a dialogue"  # Opens the `problem` of one.
_NAME_LENGTH = 200
_SPLIT = "its task id is another task's too; --fields=task=NAME groups by a field alone"


class TaskNames:
    """Two benchmarks both count from 0, and many logs have no id for the task."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}  # By a digest of what marks a task.
        self._counts: collections.Counter[int] = collections.Counter()  # By name.

    def named(self, episode: Episode) -> Episode:
        has_id = "task" in episode.sources
        if not (name := episode.task or episode.prompt[:_NAME_LENGTH]):
            return episode
        shared = [name, episode.system * (not has_id)]
        by_id_alone = has_id and episode.problem == episode.task
        # A field called `answer` may be the agent's own, which differs among trials.
        if not by_id_alone and episode.sources.get("gold") != "answer":
            shared += episode.gold
        texts = [episode.problem or episode.prompt]
        # Another trial may have ended before the user spoke again.
        if episode.problem.startswith(DIALOGUE) and has_id:
            texts.append(episode.prompt)
        marks = [json_digest([*shared, text])[:16] for text in texts]
        if not (number := max(self._numbers.get(mark, 0) for mark in marks)):
            number = self._counts[hash(name)] = self._counts[hash(name)] + 1
        self._numbers |= dict.fromkeys(marks, number)
        return dataclasses.replace(
            episode,
            task=name if number == 1 else f"{name} ({number})",
            notes=episode.notes + (_SPLIT,) * (has_id and number > 1),
            sources={"task": "the prompt", **episode.sources},
        )
