"""Rewrites the parts that Gemini, Bedrock and the AI SDK spell their own way."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from credax.traces._readers._blocks import dumped, listed, type_of

_WRAPPED_OUTPUTS = ("text", "json", "error-text", "error-json", "content")
_OUTPUTS = ("output", "result", "errorText", "error")
# The AI SDK shows these to the user, and not to the model.
_FOR_DISPLAY = re.compile(r"source(-url|-document)?|data-.+|tool-approval-\w+")
_NEW_STEP = {"type": "step-start"}
_ONLY_RESULTS = ("tool-result", "tool-error")


def usual_blocks(message: dict[str, Any], content: Any) -> Iterator[Any]:
    """The calls of one step come before all of their results."""
    parts = _with_invocations(message, content)
    parts = [x for x in parts if not _FOR_DISPLAY.fullmatch(type_of(x))]
    for are_tools, group in itertools.groupby(parts, _is_tool_part):
        run = list(group)
        if are_tools:
            yield from (_call(x) for x in run if type_of(x) not in _ONLY_RESULTS)
            yield from (_output(x) for x in run if type_of(x) != "tool-call")
        else:
            yield from (y for x in run if type_of(x) != "step-start" for y in _keyed(x))


def _with_invocations(message: dict[str, Any], content: Any) -> list[Any]:
    """Version 4 of the AI SDK keeps calls beside the text, or in parts beside both."""
    if isinstance(content, str) and isinstance(message.get("parts"), list):
        content = message["parts"] or content
    parts = listed(content)
    if any(type_of(part) == "tool-invocation" for part in parts):
        return [x.get("toolInvocation", x) if type_of(x) else x for x in parts]
    calls = listed(message.get("toolInvocations"))
    steps = itertools.groupby(calls, lambda call: call.get("step"))
    made = [part for _, step in steps for part in (_NEW_STEP, *step)]
    return made + parts if any("result" in call for call in calls) else parts + made


def _keyed(part: Any) -> list[Any]:
    """A part with no type is known by its key, in camel case or in snake case."""
    if not isinstance(part, dict) or part.get("type"):
        return [part]
    match _plain(part):
        case {"functioncall": dict(call)} | {"toolcall": dict(call)}:
            given = _plain(call)
            name = given.get("name") or given.get("toolname") or given.get("tooltype")
            return [call | {"type": "tool_call", "name": name}]
        case {"functionresponse": dict(result)} | {"toolresponse": dict(result)}:
            return [
                _result(result.get("id"), result.get("response"), result.get("name"))
            ]
        case {"tooluse": dict(call)}:
            return [call | {"type": "tool_call", "id": call.get("toolUseId")}]
        case {"toolresult": dict(result)}:
            return [_result(result.get("toolUseId"), result.get("content"))]
        case {"executablecode": dict(code)}:
            arguments = code.get("code")
            return [{"type": "tool_call", "name": "code_execution", "args": arguments}]
        case {"codeexecutionresult": dict(result)}:
            return [_result(None, result.get("output") or result.get("outcome"))]
        case {"inlinedata": dict(data)} | {"filedata": dict(data)}:
            return [f"[{_plain(data).get('mimetype') or 'file'}]"]
        case {"thought": True}:
            return [{"type": "thinking", "thinking": part.get("text")}]
        case {"thoughtsignature": _} if part.get("text") is None:
            return []
    return [part]


def _plain(part: dict[str, Any]) -> dict[str, Any]:
    return {k.replace("_", "").lower(): x for k, x in part.items() if x is not None}


def _is_tool_part(part: Any) -> bool:
    """Recognises a user interface's part that holds both a call and its result."""
    return isinstance(part, dict) and "toolCallId" in part


def _call(part: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "tool_call",
        "id": part["toolCallId"],
        "name": part.get("toolName") or type_of(part).removeprefix("tool-"),
        "args": part.get("input", part.get("args", part.get("rawInput"))),
    }


def _output(part: dict[str, Any]) -> dict[str, Any]:
    output = next((part[key] for key in _OUTPUTS if part.get(key) is not None), "")
    if type_of(part) == "tool-result" and type_of(output) in _WRAPPED_OUTPUTS:
        output = output.get("value", output)  # type: ignore[union-attr]
    return _result(part["toolCallId"], output)


def _result(identifier: Any, content: Any, name: Any = None) -> dict[str, Any]:
    """A tool's own object is kept whole, even if it has a `text` as a block does."""
    if isinstance(content, dict) and len(content) > 1:
        is_blocks = isinstance(content.get("content"), list)
        content = content if is_blocks else dumped(content)
    return {"type": "tool_result", "id": identifier, "name": name, "content": content}
