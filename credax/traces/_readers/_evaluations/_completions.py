"""What evaluations' logs share: a prompt, its completion, and several scores."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

from credax.data import parsed
from credax.traces._episode import Episode
from credax.traces._readers._evaluations._decoded import read_decoded
from credax.traces._readers._messages import Message, episode_of, read_messages
from credax.traces._readers._tagged import tagged_turns, with_calls

_OUTCOME = re.compile(
    r"(?<![a-z])(acc|accuracy|correct(ness)?|exact.?match|pass(ed)?|resolved|success)"
    r"(?![a-z])|^(reward|score)$"
)


def read_completion(prompt: Any, completion: Any) -> Episode:
    asked, replies = _items(prompt), _items(completion)
    if asked is None and replies is None:
        return read_decoded(prompt or "", completion or "")
    if asked is None:
        asked = [{"role": "user", "content": prompt}]
    if replies is None:
        replies = [{"role": "assistant", "content": completion}] * bool(completion)
    messages = [
        _given(message) if (message.place or 0) < len(asked) else _made(message)
        for message in read_messages(asked + replies)
    ]
    if messages and messages[-1].role == "thought":  # It ran out of tokens.
        messages.append(Message("assistant", "", ""))
    episode = episode_of(messages)
    # One message may hold a whole rollout, with its results between tags.
    if len(episode.turns) == 1 and not episode.turns[0].observation:
        turns = tuple(tagged_turns(episode.turns[0].action))
        if len(turns) > 1:
            return dataclasses.replace(episode, kind="tagged", turns=turns)
    return episode


def _items(value: Any) -> list[Any] | None:
    """Returns the messages, or None for text. A table may hold them as JSON."""
    if isinstance(value, list):
        return list(map(parsed, value))
    items = parsed(value)
    is_chat = isinstance(items, list) and items and isinstance(items[0], dict)
    return items if is_chat and "role" in items[0] else None


def _given(message: Message) -> Message:
    """A prompt's worked examples and history are not this run's turns."""
    if message.role in ("system", "user"):
        return message
    return Message("user", "", f"{message.role}: {message.text}")


def _made(message: Message) -> Message:
    if message.role != "assistant" or message.calls:
        return message
    text = with_calls(message.text)
    calls = text != message.text or text.endswith("</search>")
    return message._replace(text=text, calls=calls)


def outcome(names: Iterable[str]) -> str:
    """The only name that says whether the run succeeded; else empty."""
    found = [name for name in names if _OUTCOME.search(name.lower())]
    return found[0] if len(found) == 1 else ""


def passed_over(paths: Iterable[str], taken: str | None) -> Iterator[str]:
    for path in paths:
        if path != taken:
            yield f"{path} is the reward only with --fields=reward={path}"
