"""Turns one record into an episode, whatever its shape."""

import dataclasses
from typing import Any

from credax._options import InputError
from credax.tasks._qa._questions import _question
from credax.traces._episode import Episode, Turn
from credax.traces._readers._chat import is_chat, read_chat, text_of
from credax.traces._readers._decomposition import read_decomposition
from credax.traces._readers._fields import Fields, parsed
from credax.traces._readers._tagged import is_tagged, read_tagged

MAX_DEPTH = 64


def shape_of(record: Any, fields: Fields) -> str | None:
    if _messages(record, fields):
        return "messages"
    rollout = fields.find(record, "rollout")
    if is_tagged(rollout) or (rollout and "rollout" in fields.named):
        return "rollout"
    if isinstance(record, dict) and any(
        isinstance(record.get(name), list | dict) and "question" in record
        for name in ("context", "paragraphs", "metadata")
    ):
        return "paragraphs"
    if isinstance(record, dict) and record.get("decomposition"):
        return "decomposition"
    return None


def read_record(record: Any, fields: Fields) -> Episode:
    prompt, gold = fields.text(record, "prompt"), fields.gold(record)
    if is_chat(asked := fields.find(record, "prompt"), fields):
        prompt = read_chat(asked, fields).prompt
    match shape_of(record, fields):
        case "messages":
            episode = read_chat(_messages(record, fields), fields)
        case "rollout":
            episode = read_tagged(fields.find(record, "rollout"), prompt)
        case "paragraphs":
            episode = _paragraphs(record, gold)
        case "decomposition":
            episode = read_decomposition(record, fields)
        case _:
            has = list(record) if isinstance(record, dict) else record
            raise InputError(
                "found no messages, tagged rollout, spans or paragraphs; name the "
                f"field with --fields=messages=NAME (it has: {has!r:.120})"
            )
    system = text_of(record.get("system")) if isinstance(record, dict) else ""
    return dataclasses.replace(
        episode,
        id=fields.text(record, "id"),
        system=episode.system or system,
        prompt=episode.prompt or text_of(prompt),
        gold=episode.gold or gold,
        answer=fields.text(record, "answer"),
        reward=fields.reward(record),
        task=fields.text(record, "task") or prompt,
    )


def _messages(record: Any, fields: Fields) -> Any:
    """One list, or a prompt's and a completion's."""
    if is_chat(record, fields):
        return record
    if listed := fields.find(record, "messages"):
        return parsed(listed)
    asked, replies = (fields.find(record, name) for name in ("prompt", "rollout"))
    if not (isinstance(replies, list) and isinstance(replies[0], dict)):
        return None
    return (asked if isinstance(asked, list) else []) + replies


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return
    raise InputError(f"the record is nested past the limit of {MAX_DEPTH} levels")


def _paragraphs(record: dict[str, Any], gold: tuple[str, ...]) -> Episode:
    question = _question(record | {"answer": gold[0]} if gold else record)
    if not question.passages:
        raise InputError("the question has no paragraphs")
    return Episode(
        kind="qa",
        prompt=question.text,
        turns=tuple(Turn(agent=p.title, action=p.text) for p in question.passages),
        gold=question.answers,
    )
