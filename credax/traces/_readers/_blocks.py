"""The text of a message's content: strings, and the providers' blocks and parts."""

import json
import re
from collections.abc import Iterable
from typing import Any

from credax.tasks._records import whole_characters
from credax.traces._readers._fields import parsed

CALL_TYPES = ("tool_use", "_call")  # The ends of their names.
_RESULT_TYPES = ("tool_result", "tool_call_response")
_MEDIA = re.compile(r"image|audio|video|file|blob|uri|document|redacted")
_TEXT_KEYS = ("text", "content", "refusal", "response", "result")
_ARGUMENT_KEYS = ("arguments", "input", "args", "action", "queries")
_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "id")


def text_of(content: Any) -> str:
    """Of a string, a block or a list of them. An image is only named."""
    if isinstance(content, list):
        return joined(map(text_of, content))
    if not isinstance(content, dict):
        return "" if content is None else _clean(str(content))
    kind, source = type_of(content), content.get("source")
    if is_call(content):
        return call_text(content)
    if kind == "thinking":
        return thought(content.get("thinking"))
    if isinstance(source, dict) and type_of(source) == "text":
        return text_of(source.get("data"))
    if (kind or "text" in content) and (
        keys := [k for k in _TEXT_KEYS if k in content]
    ):
        return joined(text_of(content[key]) for key in keys)
    return f"[{kind}]" if _MEDIA.search(kind) else _dumped(content)


def thought(content: Any) -> str:
    return f"<think>{text}</think>" if (text := text_of(content)) else ""


def call_text(call: Any) -> str:
    """A call in any provider's form, as `name(arguments)`."""
    if not isinstance(call := parsed(call), dict):
        return text_of(call)
    call = call["function"] if isinstance(call.get("function"), dict) else call
    given = (call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None)
    return written_call(text_of(call.get("name")) or type_of(call), next(given, {}))


def written_call(name: str, arguments: Any) -> str:
    arguments = parsed(arguments)
    shown = _clean(arguments) if isinstance(arguments, str) else _dumped(arguments)
    return f"{name}({shown})"


def is_call(block: Any) -> bool:
    return type_of(block).endswith(CALL_TYPES)


def is_result(block: Any) -> bool:
    return type_of(block).endswith(_RESULT_TYPES)


def call_id(block: Any) -> str:
    """Of a call, or of the call that a result answers."""
    known = block if isinstance(block := parsed(block), dict) else {}
    return next((str(known[key]) for key in _ID_KEYS if known.get(key)), "")


def type_of(block: Any) -> str:
    return str(block.get("type") or "") if isinstance(block, dict) else ""


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def joined(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def _dumped(value: Any) -> str:
    return _clean(json.dumps(value, ensure_ascii=False, default=str))


def _clean(text: str) -> str:
    return whole_characters(text).replace("\r\n", "\n").strip()
