"""Lists of messages: OpenAI's, Anthropic's, ShareGPT's, and those of teams."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from credax._options import InputError
from credax.tasks._records import whole_characters
from credax.traces._episode import Episode, Turn
from credax.traces._readers._fields import Fields, parsed

_SPELLINGS = {
    "system": "system developer",
    "user": "user human",
    "assistant": "assistant agent gpt ai model bot",
    "tool": "tool function observation ipython tool_result tool_response "
    "function_response environment",
}
_ROLES = {word: role for role, words in _SPELLINGS.items() for word in words.split()}
_CALLS = ("tool_use", "_call")  # The ends of their types.
_MEDIA = re.compile(r"image|audio|video|file|blob|uri|document|redacted")
_RESULTS = ("tool_result", "tool_call_response")
_TEXT_KEYS = ("text", "content", "refusal", "response", "result")
# As in "Planner (thought)".
_ASIDE = re.compile(r"\s*\(.*\)$")


class Message(NamedTuple):
    role: str  # One of `_SPELLINGS`, `thought`, or else `member`.
    name: str
    text: str
    calls: bool = False
    place: int | None = None
    spelling: str = ""  # Of the role.


def is_chat(value: Any, fields: Fields) -> bool:
    """Whether a list is one episode's messages, and not a list of records."""
    first = _opened(value[0]) if isinstance(value, list) and value else None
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
            for x in map(_opened, value)
        )
    )


def read_chat(items: Any, fields: Fields) -> Episode:
    if not isinstance(items, list):
        raise InputError(f"the messages must be a list, got {items!r:.40}")
    messages = [
        message._replace(place=place)
        for place, item in enumerate(items)
        for message in read_message(item, fields, place)
    ]
    if not any(message.text for message in messages):
        raise InputError(
            "no message has text; name its field with --fields=content=NAME"
        )
    speaking = [m for m in messages if m.role in ("user", "assistant", "member")]
    names = {m.name for m in speaking}
    if "" in names and all(m.role != "member" for m in speaking):
        return episode_of(messages, "team" if len(names - {""}) > 1 else "chat")
    return episode_of(list(map(_as_member, messages)), "team")


def _as_member(message: Message) -> Message:
    """A team's log may call everyone but one agent the user, and give each a name."""
    if message.role in ("assistant", "member") or (
        message.role == "user" and message.name
    ):
        return message._replace(role="assistant", name=message.name or message.spelling)
    return message


def episode_of(messages: Sequence[Message], kind: str) -> Episode:
    """Each of the assistant's messages starts a turn."""
    head: dict[str, list[str]] = {"system": [], "prompt": []}
    turns: list[tuple[Turn, list[str]]] = []
    thoughts: list[str] = []
    for role, name, text, calls, place, _ in messages:
        if role == "thought":
            thoughts.append(text)
        elif role == "assistant":
            action, thoughts = _joined([*thoughts, text]), []
            turn = Turn(agent=name or role, action=action, calls=calls, message=place)
            turns.append((turn, []))
        elif turns:
            turns[-1][1].append(text if role == "tool" else f"{role}: {text}")
        else:
            head["system" if role == "system" else "prompt"].append(text)
    return Episode(
        kind=kind,
        system=_joined(head["system"]),
        prompt=_joined(head["prompt"]),
        turns=tuple(
            dataclasses.replace(turn, observation=_joined(seen)) for turn, seen in turns
        ),
    )


def read_message(item: Any, fields: Fields, place: int = 0) -> Iterator[Message]:
    """Anthropic's user message holds tools' results too, so one may yield two."""
    if not isinstance(item, dict):
        raise InputError(f"message {place} must be an object, got {item!r:.40}")
    item = _opened(item)
    name = item.get("name") if isinstance(item.get("name"), str) else ""
    spoken = fields.text(item, "agent") or name
    if not spoken:
        raise InputError(
            f"message {place} has no role; name its field with --fields=agent=NAME"
        )
    kind, content = spoken.lower(), fields.find(item, "content")
    role = "tool" if kind.endswith("_call_output") else _ROLES.get(kind, "member")
    if kind == "reasoning":
        yield Message("thought", "", _thought(content or item.get("summary")))
        return
    if kind.endswith(_CALLS):
        # ShareGPT holds the call as JSON; in OpenAI's Responses the item is the call.
        calls = _listed(parsed(item if content is None else content))
        yield Message("assistant", "", _joined([_call(call) for call in calls]), True)
        if result := text_of(item.get("output") or item.get("results")):
            yield Message("tool", "", result)
        return
    blocks = _listed(item.get("output") if content is None else content)
    if results := [block for block in blocks if _type(block) in _RESULTS]:
        yield Message("tool", "", text_of(results))
        if not (blocks := [block for block in blocks if _type(block) not in _RESULTS]):
            return
    calls = _listed(parsed(item.get("tool_calls") or item.get("function_call")))
    parts = [_thought(item.get("reasoning_content")), text_of(blocks)]
    yield Message(
        role,
        _ASIDE.sub("", whole_characters(name or spoken * (role == "member"))),
        _joined([*parts, *map(_call, calls)]),
        bool(calls) or any(_type(block).endswith(_CALLS) for block in blocks),
        spelling=whole_characters(spoken),
    )


def text_of(content: Any) -> str:
    """Of a string, a block or a list of them. An image is only named."""
    if isinstance(content, list):
        return _joined([text_of(block) for block in content])
    if not isinstance(content, dict):
        return "" if content is None else _clean(str(content))
    kind, source = _type(content), content.get("source")
    if kind.endswith(_CALLS):
        return _call(content)
    if kind == "thinking":
        return _thought(content.get("thinking"))
    if isinstance(source, dict) and _type(source) == "text":
        return text_of(source.get("data"))
    if (kind or "text" in content) and (
        keys := [k for k in _TEXT_KEYS if k in content]
    ):
        return _joined([text_of(content[key]) for key in keys])
    return f"[{kind}]" if _MEDIA.search(kind) else _dumped(content)


def _opened(item: Any) -> Any:
    """LangChain wraps a message's fields in one of these."""
    for key in ("data", "kwargs") if isinstance(item, dict) else ():
        if isinstance(item.get(key), dict) and "content" in item[key]:
            return item | item[key]
    return item


def _thought(content: Any) -> str:
    return f"<think>{text}</think>" if (text := text_of(content)) else ""


def _call(call: Any) -> str:
    if not isinstance(call, dict):
        return text_of(call)
    call = call["function"] if isinstance(call.get("function"), dict) else call
    given = (
        call.get(key) for key in ("arguments", "input", "args", "action", "queries")
    )
    arguments = parsed(next((x for x in given if x is not None), {}))
    shown = _clean(arguments) if isinstance(arguments, str) else _dumped(arguments)
    return f"{text_of(call.get('name')) or _type(call)}({shown})"


def _type(block: Any) -> str:
    return str(block.get("type") or "") if isinstance(block, dict) else ""


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _dumped(value: Any) -> str:
    return _clean(json.dumps(value, ensure_ascii=False, default=str))


def _clean(text: str) -> str:
    return whole_characters(text).replace("\r\n", "\n").strip()


def _joined(texts: Sequence[str]) -> str:
    return "\n".join(filter(None, texts))
