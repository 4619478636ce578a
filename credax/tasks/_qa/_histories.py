"""Questions about a history of chats, from LongMemEval's files."""

import re
from typing import Any

from credax._core.checks import InputError
from credax.tasks._qa._types import (
    Passage,
    Question,
    list_field,
    objects,
    text_field,
    tidy,
)

_YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")


def longmemeval_question(record: dict[str, Any]) -> Question:
    """Reads a record. Each session is a passage, with its date for a title."""
    chats = [
        objects(chat, "haystack_sessions")
        for chat in list_field(record, "haystack_sessions")
    ]
    dates, ids = (
        _for_each(record, name, len(chats))
        for name in ("haystack_dates", "haystack_session_ids")
    )
    name = "answer_session_ids"
    evidence = {text_field(x, name) for x in list_field(record, name)}
    order = list(range(len(chats)))
    if all(map(_YEAR_FIRST.match, dates)):  # The oracle file is not in order of time.
        order.sort(key=dates.__getitem__)

    sessions, chain = [], []
    quotes: list[str] = []
    for index in order:
        if not (text := " ".join(filter(None, map(_line, chats[index])))):
            continue
        marked = [_line(message) for message in chats[index] if _is_marked(message)]
        sessions.append(Passage(dates[index], text))
        if marked or ids[index] in evidence:
            chain.append(sessions[-1])
        quotes += filter(None, marked)
    if not sessions:
        raise InputError("'haystack_sessions' holds no message")

    question = text_field(record.get("question"), "question")
    if today := record.get("question_date"):
        question = f"Today is {text_field(today, 'question_date')}. {question}"
    return Question(
        text=question,
        answers=(text_field(record.get("answer"), "answer"),),
        passages=tuple(sessions),
        chain=tuple(dict.fromkeys(chain)),
        quotes=tuple(quotes),
    )


def _for_each(record: dict[str, Any], name: str, count: int) -> list[str]:
    """A column beside the sessions. Where it is absent, they are numbered."""
    values = [text_field(value, name) for value in list_field(record, name)]
    if values and len(values) != count:
        raise InputError(f"'{name}' has {len(values)} entries for {count} sessions")
    return values or [f"Session {number}" for number in range(1, count + 1)]


def _line(message: dict[str, Any]) -> str:
    role, content = text_field(message.get("role"), "role"), message.get("content")
    if not isinstance(content, str):
        raise InputError(f"'content' must be text, got {content!r:.40}")
    return f"{role}: {text}" if (text := tidy(content)) else ""


def _is_marked(message: dict[str, Any]) -> bool:
    mark = message.get("has_answer")
    if mark not in (None, False, True):
        raise InputError(f"'has_answer' must be true or false, got {mark!r:.40}")
    return bool(mark)
