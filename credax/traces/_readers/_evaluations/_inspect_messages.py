"""Inspect's messages, put in the shape that other tools give theirs."""

from typing import Any

from credax.traces._readers._blocks import listed, type_of
from credax.traces._readers._fields import follow
from credax.traces._readers._format import Record

_ATTACHMENT = "attachment://"


def attached(value: Any, attachments: Record) -> Any:
    """Long texts are stored once, and referred to."""
    if isinstance(value, dict):
        return {key: attached(inner, attachments) for key, inner in value.items()}
    if isinstance(value, list):
        return [attached(inner, attachments) for inner in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value


def usual_message(item: Record) -> Record:
    content = [block for x in listed(item.get("content")) for block in _blocks(x)]
    if error := follow(item, "error.message") or item.get("tool_error"):
        content = [f"Error: {error}"]  # The model is shown it in place of the result.
    return {
        "role": item.get("role"),
        "content": content,
        "reasoning_content": item.get("reasoning"),
        "tool_call_id": item.get("tool_call_id"),
        "tool_calls": [
            {"id": x.get("id"), "name": x["function"], "arguments": x.get("arguments")}
            for x in item.get("tool_calls") or ()
        ],
    }


def _blocks(block: Any) -> list[Any]:
    match type_of(block):
        case "text":
            return [block["text"]]
        case "reasoning":
            key = "summary" if block.get("redacted") else "reasoning"
            text = block.get(key) or block.get("summary")
            return [{"type": "thinking", "thinking": text}]
        case "tool_use":  # A provider's own tool, whose result comes with its call.
            call = {key: block.get(key) for key in ("type", "id", "name", "arguments")}
            result = block.get("error") or block.get("result")
            return [call, {"type": "tool_result", "id": call["id"], "content": result}]
    return [block]
