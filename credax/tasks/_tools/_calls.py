"""How a model writes function calls."""

import json
import re
from typing import Any, NamedTuple, Self

from credax._core.checks import InputError

_DECODER = json.JSONDecoder()
_ARGUMENTS = re.compile(r'"(arguments|parameters)"\s*:')


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]

    @classmethod
    def of(cls, value: Any) -> Self:
        """From any of the usual JSON forms; raises `ValueError` for others."""
        if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
            raise ValueError('it must be a JSON object with a "name"')
        arguments = value.get("arguments", value.get("parameters")) or {}
        if isinstance(arguments, str):
            arguments = json.loads(arguments)
        if not isinstance(arguments, dict):
            raise ValueError("its arguments must be a JSON object")
        return cls(value["name"], arguments)

    def as_entry(self) -> dict[str, Any]:
        """For a message's `tool_calls`."""
        return {"type": "function", "function": self._asdict()}


PROBE = Call("probe_name", {"probe_key": "probe_value"})


class CallFormat(NamedTuple):
    """A JSON object between two markers. Without markers, it is the whole reply."""

    opening: str
    closing: str
    arguments_key: str

    @classmethod
    def infer(cls, text: str) -> Self:
        """From how a chat template wrote `PROBE`."""
        for key in ("arguments", "parameters"):
            opening, found, closing = text.partition(cls("", "", key).write(PROBE))
            if found:
                return cls(opening, closing, key)
        raise InputError(
            f"the chat template writes a function call as {text!r:.200}, but credax "
            "reads only calls in JSON; set task_options.chat_template"
        )

    def write(self, call: Call) -> str:
        fields = {"name": call.name, self.arguments_key: call.arguments}
        return self.opening + json.dumps(fields, ensure_ascii=False) + self.closing

    def read(self, reply: str) -> tuple[str, list[Call]]:
        """The text before any call, and the calls; `ValueError` if one is malformed."""
        opening, closing = self.opening.strip(), self.closing.strip()
        if not opening:
            is_call = reply.lstrip().startswith("{") and _ARGUMENTS.search(reply)
            return ("", [_read_call(reply, closing)[0]]) if is_call else (reply, [])
        content, found, rest = reply.partition(opening)
        calls = []
        while found:
            call, rest = _read_call(rest, closing)
            calls.append(call)
            _, found, rest = rest.partition(opening)
        return content, calls


def end_of_json(text: str, start: int) -> int:
    """Where the value that comes next ends; `start` if none does."""
    try:
        return _DECODER.raw_decode(text, len(text) - len(text[start:].lstrip()))[1]
    except (json.JSONDecodeError, RecursionError):
        return start


def _read_call(text: str, closing: str) -> tuple[Call, str]:
    try:
        value, end = _DECODER.raw_decode(text := text.lstrip())
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError("it is not valid JSON") from error
    if not text[end:].lstrip().startswith(closing):
        raise ValueError(f"it must end with {closing}")
    return Call.of(value), text[end:]
