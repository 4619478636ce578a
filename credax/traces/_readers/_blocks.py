"""The text of a message's content: strings, and the providers' blocks and parts."""

import itertools
import json
import re
from collections.abc import Iterable
from typing import Any

from credax.data import parsed, whole_characters
from credax.traces._readers._fields import first

CALL_TYPES = ("tool_use", "_call")  # The ends of their names.
_RESULT_TYPES = ("tool_result", "tool_call_response", "_call_output")
_THOUGHT_TYPES = ("thinking", "redacted_thinking", "reasoning")
# OpenAI runs these itself, and the model goes on within the same response.
_HOSTED = re.compile(r"(web_search|file_search|code_interpreter|image_gen\w+|mcp)_call")
_MEDIA = re.compile(r"image|audio|video|file|blob|uri|document|redacted|screenshot")
_TEXT_KEYS: tuple[str, ...] = (
    "text",
    "content",
    "refusal",
    "response",
    "result",
    "logs",
)
_THOUGHT_KEYS = ("thinking", "reasoning", "text", "content", "summary")
_ARGUMENT_KEYS = (
    *("arguments", "input", "args"),
    *("action", "actions", "queries", "operation", "code", "server_tool_call"),
)
_OUTPUT_KEYS = ("output", "outputs", "results", "result", "error")
_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "id")


def text_of(content: Any) -> str:
    """Returns the text of a string, a block or a list. An image is only named."""
    if isinstance(content, list):
        return joined(map(text_of, _uncited(content)))
    if not isinstance(content, dict):
        return "" if content is None else _clean(str(content))
    kind, source = type_of(content), content.get("source")
    if is_call(content):
        return call_text(content)
    if is_thought(content):
        return thought(content)
    if isinstance(source, dict) and type_of(source) == "text":
        return text_of(source.get("data"))
    if content.keys() - {"role"} == {"parts"}:  # Gemini's system instruction.
        return text_of(content["parts"])
    keys = ("stdout", "stderr") if kind and "stdout" in content else _TEXT_KEYS
    if is_result(content):
        keys += ("output", kind)
    if (kind or "text" in content) and kind != "blob" and content.keys() & keys:
        flag = "refusal" * isinstance(content.get("refusal"), bool)  # Inspect's.
        return joined(text_of(content.get(key)) for key in keys if key != flag)
    plain = {k: x for k, x in content.items() if not str(k).startswith("encrypted_")}
    return f"[{kind}]" if _MEDIA.search(kind) else dumped(plain)


def thought(content: Any, beside: Any = None) -> str:
    """Returns the text of any thinking that is not encrypted.

    Empty if the content that it is stored `beside` holds it already, between tags.
    """
    text = joined(map(_thought_text, listed(content)))
    is_new = text and text not in text_of(beside).rpartition("</think>")[0]
    return f"<think>{text}</think>" if is_new else ""


def call_text(call: Any) -> str:
    """A call in any provider's form, as `name(arguments)`."""
    if not isinstance(call := parsed(call), dict):
        return text_of(call)
    inner = (call.get(key) for key in ("function", "custom"))
    call = next((x for x in inner if isinstance(x, dict)), call)
    name = text_of(first(call, "name toolName tool_name function")) or type_of(call)
    given = (call[key] for key in _ARGUMENT_KEYS if call.get(key) is not None)
    return written_call(name, next(given, {}))


def own_result(call: Any) -> str | None:
    """What a call holds of its result; None unless its provider ran it."""
    if not is_call(call):
        return None
    if (kind := type_of(call)) == "image_generation_call":
        return "[image]" * bool(call.get("result"))
    result = joined(text_of(call.get(key)) for key in _OUTPUT_KEYS)
    return result if result or _HOSTED.fullmatch(kind) else None


def written_call(name: str, arguments: Any) -> str:
    arguments = parsed(arguments)
    shown = _clean(arguments) if isinstance(arguments, str) else dumped(arguments)
    return f"{name}({shown})"


def is_call(block: Any) -> bool:
    return type_of(block).endswith(CALL_TYPES)


def is_thought(block: Any) -> bool:
    return type_of(block).partition(".")[0] in _THOUGHT_TYPES


def is_result(block: Any) -> bool:
    return type_of(block).endswith(_RESULT_TYPES)


def call_id(block: Any) -> str:
    """Returns the id of a call, or of the call that a result answers."""
    known = block if isinstance(block := parsed(block), dict) else {}
    return next((str(known[key]) for key in _ID_KEYS if known.get(key)), "")


def type_of(block: Any) -> str:
    return str(block.get("type") or "") if isinstance(block, dict) else ""


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def joined(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def _thought_text(block: Any) -> str:
    if not (isinstance(block, dict) and (is_thought(block) or "summary" in block)):
        return text_of(block)
    keys = ["summary"] if block.get("redacted") else _THOUGHT_KEYS
    return next(filter(None, (text_of(block.get(key)) for key in keys)), "")


def _uncited(blocks: list[Any]) -> list[Any]:
    """Anthropic cuts a sentence into blocks where it cites a source."""
    if not any(type_of(x) == "text" and x.get("citations") for x in blocks):
        return blocks
    mended: list[Any] = []
    for is_text, run in itertools.groupby(blocks, lambda x: type_of(x) == "text"):
        alike = list(run)
        mended += ["".join(x.get("text") or "" for x in alike)] if is_text else alike
    return mended


def dumped(value: Any) -> str:
    return _clean(json.dumps(value, ensure_ascii=False, default=str))


def _clean(text: str) -> str:
    return whole_characters(text).replace("\r\n", "\n").strip()
