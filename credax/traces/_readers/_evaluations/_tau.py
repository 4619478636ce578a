"""tau-bench's results: a list of trials, each a dialogue with a simulated user."""

import dataclasses

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers._blocks import text_of
from credax.traces._readers._fields import follow
from credax.traces._readers._format import Format, Record
from credax.traces._readers._messages import episode_of, read_messages


def _read(trial: Record) -> Episode:
    if not trial["traj"]:
        error = text_of(follow(trial, "info.error"))
        raise InputError(f"the trial has no messages; its error is {error!r:.80}")
    episode = episode_of(read_messages(trial["traj"]))
    note = "info.task.outputs is not the gold: it is only a part of what is checked"
    return dataclasses.replace(
        episode,
        max_reward=1.0,
        # The user words it anew in each trial, and every domain counts from 0.
        problem=text_of(follow(trial, "info.task.instruction"))
        or f"policy: {episode.system}",
        notes=(note,) * bool(follow(trial, "info.task.outputs")),
    )


TAU = Format(
    name="tau-bench",
    recognises=lambda record: record.keys() >= {"task_id", "reward", "info", "traj"},
    read=_read,
    paths={"task": "task_id", "reward": "reward"},
)
