"""Gives the trials of one task one name, and other tasks other names."""

import collections
import dataclasses

from credax._hashing import json_digest
from credax.traces._episode import Episode

_NAME_LENGTH = 200
_SPLIT = "its task id is another task's too; --fields=task=NAME groups by a field alone"


class TaskNames:
    """Two benchmarks both count from 0, and many logs have no id for the task."""

    def __init__(self) -> None:
        self._problems: dict[str, dict[str, int]] = collections.defaultdict(dict)

    def named(self, episode: Episode) -> Episode:
        has_id = "task" in episode.sources
        if not (name := episode.task or episode.prompt[:_NAME_LENGTH]):
            return episode
        marks = [episode.problem or episode.prompt, episode.system * (not has_id)]
        by_id_alone = has_id and episode.problem == episode.task
        # A field called `answer` may be the agent's own, which differs among trials.
        if not by_id_alone and episode.sources.get("gold") != "answer":
            marks += episode.gold
        known = self._problems[json_digest(name)[:16]]
        number = known.setdefault(json_digest(marks)[:16], len(known) + 1)
        return dataclasses.replace(
            episode,
            task=name if number == 1 else f"{name} ({number})",
            notes=episode.notes + (_SPLIT,) * (has_id and number > 1),
            sources={"task": "the prompt", **episode.sources},
        )
