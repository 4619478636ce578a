"""How a model writes function calls."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from credax._core.checks import InputError
from credax._core.hashing import json_digest

_DECODER = json.JSONDecoder()
_BARE_CALL = re.compile(
    r'\{\s*("type"\s*:\s*"function",\s*)?"name"\s*:[^{}]*"(arguments|parameters)"\s*:'
)
_PROBED = re.compile(
    r'\{"name": "probe_name", "(arguments|parameters)": '
    r'\{"probe_key": "probe_value"\}(, "id": "\w+")?\}'
)


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]
    id: str = ""

    @classmethod
    def of(cls, value: Any) -> Self:
        """Reads any of the usual JSON forms, and raises `ValueError` for others."""
        if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
            raise ValueError('it must be a JSON object with a "name"')
        arguments = value.get("arguments", value.get("parameters")) or {}
        if isinstance(arguments, str):
            arguments = json.loads(arguments)
        if not isinstance(arguments, dict):
            raise ValueError("its arguments must be a JSON object")
        return cls(value["name"], arguments, str(value.get("id") or ""))

    def as_entry(self) -> dict[str, Any]:
        """Returns the call as an entry of a message's `tool_calls`."""
        function = {"name": self.name, "arguments": self.arguments}
        return {"type": "function", "id": self.id, "function": function}


def call_id(name: object) -> str:
    """Nine letters or digits, which is all that Mistral's templates take."""
    fits = re.fullmatch("[a-zA-Z0-9]{9}", str(name))
    return str(name) if fits else json_digest(str(name))[:9]


PROBE = Call("probe_name", {"probe_key": "probe_value"}, "probe0000")


class CallFormat(NamedTuple):
    """JSON between two markers, which may be empty."""

    opening: str = "<tool_call>\n"
    closing: str = "\n</tool_call>"
    arguments_key: str = "arguments"
    has_id: bool = False
    is_listed: bool = False  # Whether one pair of markers holds a list of all calls.

    @classmethod
    def infer(cls, text: str) -> Self:
        """Infers the format from how a chat template wrote `PROBE`."""
        if not (found := _PROBED.search(text)):
            raise InputError(
                f"the chat template writes a function call as {text!r:.200}, but credax"
                " reads only calls in JSON; set task_options.chat_template"
            )
        opening, closing = text[: found.start()], text[found.end() :]
        if is_listed := opening.endswith("[") and closing.startswith("]"):
            opening, closing = opening[:-1], closing[1:]
        return cls(opening, closing, found[1], bool(found[2]), is_listed)

    def write(self, calls: Sequence[Call]) -> str:
        values: list[Any] = [
            {"name": call.name, self.arguments_key: call.arguments}
            | ({"id": call.id} if self.has_id else {})
            for call in calls
        ]
        return "\n".join(
            self.opening + json.dumps(value, ensure_ascii=False) + self.closing
            for value in ([values] if self.is_listed and values else values)
        )

    def find(self, text: str, start: int = 0) -> re.Match[str] | None:
        """Finds the next call. Its JSON begins at the match's end."""
        opening = re.escape(self.opening.strip()) or f"(?={_BARE_CALL.pattern})"
        return re.compile(opening).search(text, start)

    def read(self, reply: str) -> tuple[str, list[Call]]:
        """The text before any call, and the calls; `ValueError` if one is malformed."""
        calls, found = list[Call](), self.find(reply)
        content = reply[: found.start()] if found else reply
        while found:
            value, end = decode_json(reply, found.end())
            if end == found.end():
                raise ValueError("it is not valid JSON")
            if not reply[end:].lstrip().startswith(self.closing.strip()):
                raise ValueError(f"it must end with {self.closing.strip()}")
            is_list = self.is_listed and isinstance(value, list) and value
            calls += map(Call.of, value if is_list else [value])
            found = self.find(reply, end)
        return content, calls


def decode_json(text: str, start: int) -> tuple[Any, int]:
    """The value that comes next, and where it ends; `start` if none does."""
    try:
        return _DECODER.raw_decode(text, len(text) - len(text[start:].lstrip()))
    except (json.JSONDecodeError, RecursionError):
        return None, start
