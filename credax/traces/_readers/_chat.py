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
    "assistant": "assistant gpt ai model bot function_call tool_call reasoning",
    "tool": "tool function observation ipython tool_result tool_response "
    "function_call_output function_response",
}
_ROLES = {word: role for role, words in _SPELLINGS.items() for word in words.split()}
_CALLS = ("tool_use", "server_tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response")
_TEXT_KEYS = ("text", "content", "thinking", "refusal", "response", "result")
# As in "Planner (thought)".
_ASIDE = re.compile(r"\s*\(.*\)$")


class Message(NamedTuple):
    role: str  # One of `_SPELLINGS`, or else `agent`.
    name: str
    text: str
    calls: bool = False
    place: int | None = None


def is_chat(value: Any, fields: Fields) -> bool:
    """Whether a list is one episode's messages, and not a list of records."""
    first = value[0] if isinstance(value, list) and value else None
    return (
        isinstance(first, dict)
        and any(fields.find(first, name) is not None for name in ("agent", "content"))
        and not fields.find(first, "messages")
        and all(
            isinstance(item, dict) and not item.keys() & {"question", "attributes"}
            for item in value
        )
        and any(fields.find(x, "agent") and fields.find(x, "content") for x in value)
    )


def read_chat(items: Any, fields: Fields) -> Episode:
    if not isinstance(items, list):
        raise InputError(f"the messages must be a list, got {items!r:.40}")
    messages = [
        message._replace(place=place)
        for place, item in enumerate(items)
        for message in read_message(item, fields, place)
    ]
    speaking = [m for m in messages if m.role not in ("system", "tool")]
    names = {m.name for m in speaking}
    # A team's log may call everyone but one agent the user.
    if any(m.role == "agent" for m in speaking) or "" not in names:
        agents = (
            m._replace(role="assistant", name=m.name or m.role) if m in speaking else m
            for m in messages
        )
        return episode_of(list(agents), "team")
    return episode_of(messages, "team" if len(names - {""}) > 1 else "chat")


def episode_of(messages: Sequence[Message], kind: str) -> Episode:
    """Each of the assistant's messages starts a turn."""
    head: dict[str, list[str]] = {"system": [], "prompt": []}
    turns: list[tuple[Turn, list[str]]] = []
    for role, name, text, calls, place in messages:
        if role == "assistant":
            turn = Turn(agent=name or role, action=text, calls=calls, message=place)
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
    name = item.get("name") if isinstance(item.get("name"), str) else ""
    spoken = fields.text(item, "agent") or name
    if not spoken:
        raise InputError(
            f"message {place} has no role; name its field with --fields=agent=NAME"
        )
    role = _ROLES.get(spoken.lower(), "agent")
    content = fields.find(item, "content")
    if spoken.lower() in _CALLS:
        # ShareGPT holds the call as JSON; in OpenAI's Responses the item is the call.
        calls = _listed(parsed(item if content is None else content))
        yield Message(role, "", _joined([_call(call) for call in calls]), True)
        return
    blocks = _listed(item.get("output") if content is None else content)
    if results := [block for block in blocks if _type(block) in _RESULTS]:
        yield Message("tool", "", text_of(results))
        if not (blocks := [block for block in blocks if _type(block) not in _RESULTS]):
            return
    calls = _listed(parsed(item.get("tool_calls") or item.get("function_call")))
    parts = [text_of(item.get("reasoning_content")), text_of(blocks)]
    yield Message(
        role,
        _ASIDE.sub("", whole_characters(name or spoken * (role == "agent"))),
        _joined([*parts, *map(_call, calls)]),
        bool(calls) or any(_type(block) in _CALLS for block in blocks),
    )


def text_of(content: Any) -> str:
    """Of a string, a block or a list of them. An image is only named."""
    if isinstance(content, list):
        return _joined([text_of(block) for block in content])
    if not isinstance(content, dict):
        return "" if content is None else _clean(str(content))
    if _type(content) in _CALLS:
        return _call(content)
    for key in _TEXT_KEYS if "type" in content or "text" in content else ():
        if content.get(key) is not None:
            return text_of(content[key])
    return f"[{_type(content)}]" if _type(content) else _dumped(content)


def _call(call: Any) -> str:
    if not isinstance(call, dict):
        return text_of(call)
    call = call["function"] if isinstance(call.get("function"), dict) else call
    given = (call.get(key) for key in ("arguments", "input", "args"))
    arguments = parsed(next((x for x in given if x is not None), {}))
    shown = _clean(arguments) if isinstance(arguments, str) else _dumped(arguments)
    return f"{text_of(call.get('name'))}({shown})"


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
