"""What the logs of coding agents share: split replies, and a harness's additions."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined, listed
from credax.traces._readers._fields import USUAL
from credax.traces._readers._format import Record
from credax.traces._readers._messages import episode_of, read_message

ADDED = {
    "gold": USUAL["gold"],
    "reward": f"resolved info.resolved {USUAL['reward']}",
    "task": f"instance_id {USUAL['task']}",
}


def read_session(items: Iterable[Record]) -> Episode:
    """The assistant's messages that name one `reply` are one turn."""
    whole: list[Record] = []
    latest: Record = {}
    for item in items:
        if item.get("reply") and item["reply"] == latest.get("reply"):
            latest["content"] = listed(latest["content"]) + listed(item["content"])
            continue
        whole.append(dict(item))
        if item.get("role") == "assistant":
            latest = whole[-1]
    messages = [x for item in whole for x in read_message(item) if x.text]
    episode = episode_of(messages)
    # Many sessions open with the same words, and then go their own ways.
    said = joined(x.text for x in messages if x.role == "user")
    return dataclasses.replace(episode, problem=said * (said != episode.prompt))


def problem_of(instance_id: Any) -> str:
    """An id such as `owner__repo-12` names one task, however its prompt is worded."""
    return instance_id if isinstance(instance_id, str) and "__" in instance_id else ""
