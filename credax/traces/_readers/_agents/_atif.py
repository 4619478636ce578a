"""Harbor's Agent Trajectory Interchange Format."""

import dataclasses
from collections.abc import Iterator

from credax.traces._readers._agents._sessions import ADDED
from credax.traces._readers._blocks import joined, text_of, thought, written_call
from credax.traces._readers._fields import follow
from credax.traces._readers._format import Format, Reading, Record
from credax.traces._readers._messages import ROLES, Message, episode_of

# Terminus ends its prompt with the screen, where each trial's host has another name.
_SCREEN = "Current terminal state:"
_EXTRAS = ("", "extra.", "final_metrics.extra.")
_COPIED = "steps copied from another file are not turns"
_HELPERS = "subagent_trajectories are not turns; their results are"


def _read(record: Record) -> Reading:
    steps = dict(enumerate(record["steps"]))
    copied = {
        place: step
        for place, step in steps.items()
        if step.get("is_copied_context") and step["source"] == "agent"
    }
    episode = episode_of(
        x for n, step in steps.items() if n not in copied for x in _messages(step, n)
    )
    goes_on = bool(record.get("continued_trajectory_ref"))
    notes = ("the run goes on in another file",) * goes_on
    task, screen, _ = episode.prompt.partition(_SCREEN)
    helpers = record.get("subagent_trajectories") or []
    return Reading(
        dataclasses.replace(episode, problem=task * bool(screen), notes=notes),
        {_HELPERS: helpers, _COPIED: list(copied.values())},
    )


def _messages(step: Record, place: int) -> Iterator[Message]:
    calls = step.get("tool_calls") or []
    results = follow(step, "observation.results") or []
    written = (written_call(x["function_name"], x.get("arguments", {})) for x in calls)
    words = text_of(step.get("message"))
    said = [thought(step.get("reasoning_content"), words), words]
    yield Message(
        role := ROLES[step["source"]],
        "",
        joined([*said, *written]),
        calls=bool(calls or results),  # Some agents write their commands as text.
        place=place,
        ids=tuple(text_of(call.get("tool_call_id")) for call in calls),
    )
    for result in results:
        text, answered = text_of(result.get("content")), result.get("source_call_id")
        author = "tool" if role == "assistant" else role
        yield Message(author, "", text, ids=(text_of(answered),))


ATIF = Format(
    name="ATIF",
    recognises=lambda record: str(record.get("schema_version")).startswith("ATIF"),
    read=_read,
    paths={
        "id": "trajectory_id session_id",
        **{
            name: " ".join(extra + path for extra in _EXTRAS for path in paths.split())
            for name, paths in ADDED.items()
        },
    },
)
