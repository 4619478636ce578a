"""Rewrites the parts that Gemini and the AI SDK spell their own way as usual blocks."""

from typing import Any

_WRAPPED_OUTPUTS = ("text", "json", "error-text", "error-json", "content")


def usual_blocks(part: Any) -> list[Any]:
    if not isinstance(part, dict):
        return [part]
    if "toolCallId" in part or part.get("type") == "step-start":
        return _ai_sdk(part)
    return [part] if part.get("type") else _gemini(part)


def _gemini(part: dict[str, Any]) -> list[Any]:
    """A part has no type. The API writes camel case, and Python's client snake case."""
    given = {k.replace("_", "").lower(): x for k, x in part.items() if x is not None}
    match given:
        case {"functioncall": dict(call)}:
            return [call | {"type": "tool_call"}]
        case {"functionresponse": dict(result)}:
            return [_result(result.get("id"), result.get("response"))]
        case {"executablecode": dict(code)}:
            arguments = code.get("code")
            return [{"type": "tool_call", "name": "code_execution", "args": arguments}]
        case {"codeexecutionresult": dict(result)}:
            return [_result(None, result.get("output") or result.get("outcome"))]
        case {"inlinedata": dict(data)} | {"filedata": dict(data)}:
            return [f"[{data.get('mimeType') or data.get('mime_type') or 'file'}]"]
        case {"thought": True}:
            return [{"type": "thinking", "thinking": given.get("text")}]
        case {"thoughtsignature": _} if "text" not in given:
            return []
    return [part]


def _ai_sdk(part: dict[str, Any]) -> list[Any]:
    """In the messages of a user interface, one part holds a call and its result."""
    kind, identifier = str(part.get("type")), part.get("toolCallId")
    output = next((part[k] for k in ("output", "result", "errorText") if k in part), "")
    if kind == "step-start":
        return []
    if kind == "tool-result":
        if isinstance(output, dict) and output.get("type") in _WRAPPED_OUTPUTS:
            output = output.get("value", output)
        return [_result(identifier, output)]
    call = {
        "type": "tool_call",
        "id": identifier,
        "name": part.get("toolName") or kind.removeprefix("tool-"),
        "args": part.get("input", part.get("args")),
    }
    return [call] if kind == "tool-call" else [call, _result(identifier, output)]


def _result(identifier: Any, content: Any) -> dict[str, Any]:
    return {"type": "tool_result", "id": identifier, "content": content}
