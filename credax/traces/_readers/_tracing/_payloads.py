"""The messages in a request or a response that was recorded as the client had it."""

import contextlib
import json
from typing import Any

from credax.traces._readers._blocks import listed, text_of, type_of
from credax.traces._readers._fields import follow
from credax.traces._readers._messages import ROLES, Message, read_message
from credax.traces._readers._tracing._steps import first

_SYSTEM = "system instructions system_instruction config.system_instruction"
_ASKED = "messages input contents prompts prompt kwargs.messages"
# Of several samples, the first is the one that an agent goes on with.
_REPLIED = (
    "generations.0.0 generations.0 choices.0 candidates.0 message messages output"
)
_BODY = {"content", "parts", "tool_calls", "function_call"}


def request_messages(request: Any) -> list[Message]:
    request, system = decoded(request), ""
    if isinstance(request, dict) and not _is_message(request):
        system = text_of(first(request, _SYSTEM))
        request = decoded(first(request, _ASKED)) or request or None
    items = listed(request)
    if len(items) == 1 and isinstance(items[0], list) and not _is_pair(items[0]):
        items = items[0]  # LangChain's batch of one.
    asked = [item for item in items if not _defines_tool(item)]
    return [Message("system", "", system)] * bool(system) + _messages(asked, "user")


def response_messages(response: Any) -> list[Message]:
    response = decoded(response)
    while isinstance(response, dict) and not _is_message(response):
        inner = first(response, _REPLIED)
        if _is_message(response.get("content")):  # Gemini's.
            inner = response["content"]
        if not (isinstance(inner, dict | list) or (inner and len(response) == 1)):
            break
        response = inner
    items = [] if response in ("", {}, {"output": None}) else listed(response)
    return _messages([response] if _is_pair(response) else items, "assistant")


def result_messages(result: Any, call: str = "") -> list[Message]:
    """LangChain's tools return a message, which LangSmith puts under `output`."""
    inner = decoded(result)
    if isinstance(inner, dict) and inner.keys() == {"output"}:
        result = inner = inner["output"]
    if isinstance(inner, dict) and first(
        inner, "tool_call_id kwargs.tool_call_id data.tool_call_id"
    ):
        return [message._replace(role="tool") for message in _messages([inner], "tool")]
    return [] if result is None else [Message("tool", "", text_of(result), ids=(call,))]


def decoded(value: Any) -> Any:
    """An export may encode what was JSON already."""
    with contextlib.suppress(ValueError):
        while isinstance(value, str) and value.startswith(("[", "{", '"')):
            value = json.loads(value)
    return value


def _messages(items: list[Any], role: str) -> list[Message]:
    return [m for item in items for m in read_message(_as_message(item, role))]


def _as_message(item: Any, role: str) -> Any:
    if _is_message(item):
        return item
    if _is_pair(item):
        return {"role": item[0], "content": item[1]}
    if isinstance(item, dict) and item.keys() & _BODY and not type_of(item):
        return item | {"role": role}
    return {"role": role, "content": [item]}


def _is_message(item: Any) -> bool:
    """As opposed to a block of one, or the object that a model was asked to write."""
    if not isinstance(item, dict):
        return False
    kind = type_of(item)
    is_item = kind in (*ROLES, "reasoning") or kind.endswith(("_call", "_call_output"))
    return bool(item.get("role") or "lc" in item or is_item)


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and str(item[0]) in ROLES


def _defines_tool(item: Any) -> bool:
    """Langfuse lists the tools on offer among the messages."""
    is_tool = follow(item, "role") == "tool" and not follow(item, "tool_call_id")
    schema = "content.function.name content.input_schema content.parameters"
    return is_tool and first(item, schema) is not None
