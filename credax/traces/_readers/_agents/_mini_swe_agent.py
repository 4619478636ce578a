"""mini-swe-agent's `.traj.json`, of versions 1 and 2."""

import dataclasses
from collections.abc import Iterator

from credax.traces._readers._agents._sessions import ADDED, problem_of
from credax.traces._readers._fields import follow, plain_text
from credax.traces._readers._format import Format, Reading, Record
from credax.traces._readers._messages import Message, episode_of, read_message


def _recognises(record: Record) -> bool:
    is_named = str(record.get("trajectory_format")).startswith("mini-swe-agent")
    return is_named or bool(follow(record, "info.mini_version"))


def _read(record: Record) -> Reading:
    status = plain_text(follow(record, "info.exit_status"))
    # After an error, the submission is the error's message.
    answer = plain_text(follow(record, "info.submission")) * (status == "Submitted")
    notes = [f"the run ended with {status}"] * (status not in ("", "Submitted"))
    episode = dataclasses.replace(
        episode_of(_messages(record["messages"])),
        answer=answer,
        problem=problem_of(record.get("instance_id")),
        sources={"answer": "info.submission"} if answer else {},
        notes=tuple(notes),
    )
    refused = list(filter(_is_format_error, record["messages"]))
    note = "replies that the agent could not parse are not turns"
    return Reading(episode, {note: refused})


def _messages(items: list[Record]) -> Iterator[Message]:
    """Every reply gives a command, as a call or as text, and its output comes next."""
    previous = ""
    for place, item in enumerate(items):
        if item.get("role") == "exit" or _is_format_error(item):
            continue
        if item.get("object") == "response":
            item = {"role": "assistant", "content": item["output"]}
        for message in read_message(item, place=place):
            role = "tool" if previous == "assistant" != message.role else message.role
            if message.text:
                yield message._replace(role=role, calls=True, place=place)
            previous = role


def _is_format_error(item: Record) -> bool:
    return bool(follow(item, "extra.interrupt_type") == "FormatError")


MINI_SWE_AGENT = Format(
    name="mini-swe-agent", recognises=_recognises, read=_read, paths=ADDED
)
