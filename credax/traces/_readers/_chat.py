"""A list of messages from an unknown tool: one agent's, or a team's."""

import dataclasses
from collections.abc import Collection
from typing import Any

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers._blocks import joined
from credax.traces._readers._fields import Fields, first
from credax.traces._readers._messages import (
    ROLES,
    Message,
    episode_of,
    opened,
    read_messages,
    without_history,
)
from credax.traces._readers._tasks import DIALOGUE
from credax.traces._readers._trees import Node, live_branch

_ID = "id messageId message_id uuid"
_PARENT = "parent_id parentId parentMessageId parent_message_id parent_message_uuid"


def is_chat(value: Any, fields: Fields) -> bool:
    """Whether a list is one episode's messages, and not a list of records."""
    first = opened(value[0]) if isinstance(value, list) and value else None
    return (
        isinstance(first, dict)
        and any(fields.find(first, name) is not None for name in ("agent", "content"))
        and not fields.find(first, "messages")
        and all(
            isinstance(item, dict) and not item.keys() & {"question", "attributes"}
            for item in value
        )
        and any(
            fields.find(x, "agent") and fields.find(x, "content")
            for x in map(opened, value)
        )
    )


def read_chat(
    items: Any, fields: Fields, *, known: Collection[str] = (), given: int = 0
) -> Episode:
    """`known` says whether its record has a `task` or a `gold`.

    The first `given` items are the prompt, which may hold earlier exchanges.
    """
    try:
        messages = _live(read_messages(items, fields), items)
        if not any(message.text for message in messages):
            raise InputError("no message has text")
    except InputError as error:
        raise InputError(f"{error}{_hint(items)}") from error
    asked = [message for message in messages if (message.place or 0) < given]
    messages[: len(asked)] = without_history(asked)
    speaking = [m for m in messages if m.role in ("user", "assistant", "member")]
    names = {m.name for m in speaking}
    cast = list(dict.fromkeys((m.role, m.name) for m in speaking))
    is_pair = [role for role, _ in cast] == ["user", "assistant"]
    if ("" not in names and not is_pair) or any(m.role == "member" for m in speaking):
        return episode_of(map(_as_member, messages), "team")
    episode = episode_of(
        messages, "chat" if is_pair or len(names - {""}) < 2 else "team"
    )
    said = [m.text for m in speaking if m.role == "user"]
    if joined(said) == episode.prompt or set(known) == {"gold"}:
        return episode
    # A dialogue's first message does not state its task, and may differ among trials.
    return dataclasses.replace(
        episode, problem=joined([DIALOGUE, episode.system, *said * (not known)])
    )


def _live(messages: list[Message], items: list[Any]) -> list[Message]:
    """A chat application keeps what was edited or regenerated, as other branches."""
    names, parents = ([str(first(x, key)) for x in items] for key in (_ID, _PARENT))
    roles = {message.place: message.role for message in messages}
    by_name = {name: roles.get(n) for n, name in enumerate(names) if name != "None"}
    links = [(roles.get(n), by_name.get(x)) for n, x in enumerate(parents)]
    # Elsewhere a parent is only the question that all of a run's steps belong to.
    if ("tool", "user") in links or any(x != "user" and not y for x, y in links[1:]):
        return messages
    branch = live_branch(
        [
            Node(name, parent, not above, True, role == "assistant")
            for name, parent, (role, above) in zip(names, parents, links, strict=True)
        ]
    )
    calls = {x for m in messages if m.place in branch for x in m.ids if x}
    live = [m for m in messages if m.place in branch or calls.intersection(m.ids)]
    return live if any(above for _, above in links) else messages


def _as_member(message: Message) -> Message:
    """A team's log may call everyone but one agent the user, and give each a name."""
    if message.role in ("assistant", "member") or (
        message.role == "user" and message.name
    ):
        return message._replace(role="assistant", name=message.name or message.spelling)
    return message


def _hint(items: Any) -> str:
    """Suggests fields, if messages have two, of which one holds usual roles."""
    if not (isinstance(items, list) and all(isinstance(x, dict) for x in items)):
        return ""
    keys = {key for item in items for key in item}
    roles = {k for k in keys if all(str(x.get(k)).lower() in ROLES for x in items)}
    if (len(keys), len(roles)) != (2, 1):
        return ""
    return f"; use --fields=agent={min(roles)},content={min(keys - roles)}"
