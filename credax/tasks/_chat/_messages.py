"""Messages as chat templates take them, as OpenAI's protocol has them, and replies."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from credax._core.checks import InputError
from credax.tasks._chat._calls import Call, call_id

Message = dict[str, Any]

THINK, THOUGHT = "<think>", "</think>"
_ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES["developer"] = "system"


class Reply(NamedTuple):
    """What the policy wrote.

    Attributes:
        content: The text before any call, with any thought. With an `error`, all of it.
        calls: Of functions.
        error: Why its calls cannot be made.
        ids: Its tokens. A silenced turn has none.
        is_closed: Whether those end with a token that ends a reply.
    """

    content: str
    calls: Sequence[Call] = ()
    error: str = ""
    ids: Sequence[int] = ()
    is_closed: bool = False

    @classmethod
    def of(cls, message: Message) -> Self:
        """Reads a message that `plain_message` has made."""
        entries = message.get("tool_calls", ())
        calls = [Call(**entry["function"], id=entry["id"]) for entry in entries]
        return cls(message["content"], calls)

    @property
    def answer(self) -> str:
        """The content without any thought, finished or not."""
        return self.content.rpartition(THOUGHT)[2].partition(THINK)[0].strip()

    @property
    def thought(self) -> str:
        finished, _, rest = self.content.rpartition(THOUGHT)
        return (finished.replace(THINK, "") + rest.partition(THINK)[2]).strip()

    @property
    def is_thinking(self) -> bool:
        """Whether it ended within a thought."""
        return THINK in self.content.rpartition(THOUGHT)[2]

    def as_message(self) -> Message:
        calls = [call.as_entry() for call in self.calls]
        return said("assistant", self.content) | (
            {"tool_calls": calls} if calls else {}
        )


def said(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def plain_message(message: Any) -> Message:
    """Converts any of OpenAI's forms of a message to the one that templates take."""
    if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
        raise InputError("a message's 'role' must be system, user, assistant or tool")
    role, content = _ROLES[message["role"]], _text(message.get("content"))
    if role == "tool":
        name = call_id(message.get("tool_call_id") or 0)
        return said(role, content) | {"tool_call_id": name}
    if role != "assistant":
        return said(role, content)
    if thought := _text(message.get("reasoning_content")):
        content = f"{THINK}\n{thought}\n{THOUGHT}\n\n{content}"
    try:
        calls = [_call(*x) for x in enumerate(message.get("tool_calls") or ())]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"a message's 'tool_calls' are malformed: {error}") from error
    return Reply(content, calls).as_message()


def for_server(message: Message) -> Message:
    """OpenAI's protocol wants a call's arguments as text."""

    def entry(call: Call) -> Message:
        text = json.dumps(call.arguments, ensure_ascii=False)
        return call.as_entry() | {"function": {"name": call.name, "arguments": text}}

    if message["role"] == "tool" and "tool_call_id" not in message:
        return said("user", message["content"])  # What a malformed call was told.
    calls = [entry(call) for call in Reply.of(message).calls]
    return message | ({"tool_calls": calls} if calls else {})


def _call(place: int, entry: Mapping[str, Any]) -> Call:
    name, arguments, _ = Call.of(entry.get("function") or entry)
    return Call(name, arguments, call_id(entry.get("id") or place))


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, Mapping) and isinstance(content.get("text"), str):
        return content["text"]
    if not isinstance(content, str | int | float | None):
        raise InputError(f"a message's 'content' must be text, got {content!r:.60}")
    return "" if content is None else str(content)
