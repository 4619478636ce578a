"""A record's messages, joined with the reply that is stored beside them."""

from typing import Any, NamedTuple

from credax.data import parsed
from credax.traces._readers._chat import is_chat
from credax.traces._readers._fields import Fields, first
from credax.traces._readers._messages import Message, read_messages
from credax.traces._readers._payloads import (
    has_body,
    is_message,
    reply_in,
    reply_items,
    request_items,
)
from credax.traces._readers._tagged import is_tagged, tagged_turns


class Exchange(NamedTuple):
    items: Any
    given: int = 0  # So many of them are the prompt, which may hold earlier history.


class _Reply(NamedTuple):
    items: list[Any]
    is_whole: bool = False  # Whether the log has it as messages, with their roles.
    text: str = ""  # If the log has it as a string.


def exchange_of(record: Any, fields: Fields) -> Exchange | None:
    """Returns the record's exchange, or None if its turns are not messages."""
    if is_chat(record, fields):
        return Exchange(record)
    listed = parsed(fields.find(record, "messages"))
    path, asked = next(fields.present(record, "prompt"), ("", None))
    reply = _reply(_response(record, fields), fields)
    if not listed:
        request = asked if isinstance(asked, list) else []
        is_answer = reply.items and is_chat(asked, fields) and not is_tagged(reply.text)
        if not (reply.is_whole or is_answer):
            return None
        return Exchange(request + reply.items, len(request) * (path == "prompt"))
    # A provider's reply does not have the user's names for a message's fields.
    if not reply.items or fields.named.keys() & {"agent", "content"}:
        return Exchange(listed)
    items = listed if is_chat(listed, fields) else request_items(listed)
    return _joined(items, asked, reply)


def _response(record: Any, fields: Fields) -> Any:
    if first(record, "choices.0.message candidates.0.content"):
        return record
    labels = {fields.named.get(name) for name in ("gold", "answer", "reward")}
    found = fields.present(record, "rollout")
    return next((value for path, value in found if path not in labels), None)


def _reply(response: Any, fields: Fields) -> _Reply:
    inner = reply_in(response)
    parts = inner if isinstance(inner, list) else [inner]
    if inner is response and is_chat(inner, fields):
        return _Reply(inner, is_whole=True)
    if parts and is_message(parts[0]):
        return _Reply(reply_items(response), is_whole=True)
    # A string is kept as it is, since it may be JSON that the model wrote.
    if text := next((x for x in (response, inner) if isinstance(x, str)), ""):
        return _Reply([{"role": "assistant", "content": text}], text=text)
    return _Reply(reply_items(response) if all(map(has_body, parts)) else [])


def _joined(items: list[Any], asked: Any, reply: _Reply) -> Exchange | None:
    """Many logs only repeat their last message as the response."""
    old, new = (_spoken(read_messages(x)) for x in (items, reply.items))
    own = [message for message in old if message.role not in ("user", "tool")]
    if not own and len(tagged_turns(reply.text)) > 1:
        return None  # It is a whole rollout, with its results between tags.
    if not (old and new):
        return Exchange(items)
    if _gist(new[0]) == _gist(old[0]) and len(new) >= len(old):
        return Exchange(reply.items)  # It is the whole history.
    awaits = old[-1] not in own
    is_repeat = bool(own) and _gist(own[-1]) == _gist(new[-1])
    if is_repeat and (any(new[-1].ids) or not (awaits and reply.is_whole)):
        return Exchange(items)
    is_new = isinstance(asked, str) and not any(asked.strip() in x.text for x in old)
    if is_new and (old[0].role, old[-1].role) == ("user", "assistant"):
        return Exchange([*items, *request_items(asked), *reply.items], len(items) + 1)
    return Exchange(items + reply.items * (awaits or reply.is_whole))


def _spoken(messages: list[Message]) -> list[Message]:
    return [x for x in messages if x.text and x.role not in ("system", "thought")]


def _gist(message: Message) -> tuple[str, tuple[str, ...]]:
    return message.text.rpartition("</think>")[2].strip(), message.ids
