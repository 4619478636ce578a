"""The messages in a request or a response that was recorded as the client had it."""

import contextlib
import json
from typing import Any

from credax.traces._readers._blocks import listed, text_of, type_of
from credax.traces._readers._fields import first, follow
from credax.traces._readers._messages import BOOKKEEPING, ROLES, Message, read_message

_SYSTEM = (
    "system instructions system_instruction systemInstruction "
    "config.system_instruction config.systemInstruction"
)
_ASKED = "messages input contents prompts prompt kwargs.messages"
# Of several samples, the first is the one that an agent goes on with.
_REPLIED = (
    "generations.0.0 generations.0 choices.0 candidates.0 message messages output body"
)
_BODY = {"content", "parts", "tool_calls", "function_call"}
# Gemini's client runs Python functions itself, and returns all that led to the reply.
_AUTOMATIC = "automatic_function_calling_history automaticFunctionCallingHistory"


def system_of(request: Any) -> str:
    return text_of(first(request, _SYSTEM))


def request_messages(request: Any) -> list[Message]:
    request, system = decoded(request), ""
    if isinstance(request, dict) and not is_message(request):
        system = system_of(request)
        request = decoded(first(request, _ASKED)) or request or None
    asked = [item for item in request_items(request) if not _defines_tool(item)]
    return [Message("system", "", system)] * bool(system) + _messages(asked)


def request_items(asked: Any) -> list[Any]:
    items = listed(asked)
    if len(items) == 1 and isinstance(items[0], list) and not _is_pair(items[0]):
        items = items[0]  # LangChain's batch of one.
    return [_as_message(item, "user") for item in items]


def response_messages(response: Any) -> list[Message]:
    return _messages(reply_items(response))


def reply_in(response: Any) -> Any:
    """Returns the reply, without what a provider wraps it in."""
    response = decoded(response)
    while isinstance(response, dict) and not is_message(response):
        inner = first(response, _REPLIED)
        if follow(response, "content.parts") or is_message(response.get("content")):
            return [*_searches(response), response["content"] | {"role": "model"}]
        if not (isinstance(inner, dict | list) or (inner and len(response) == 1)):
            break
        response = inner
    return response


def reply_items(response: Any) -> list[Any]:
    reply = reply_in(response)
    items = [] if reply in ("", {}, {"output": None}) else listed(reply)
    replies = [
        _as_message(x, "assistant") for x in ([reply] if _is_pair(reply) else items)
    ]
    history = listed(first(decoded(response), _AUTOMATIC))
    said = [n for n, x in enumerate(history) if _is_question(x)]
    made = history[max(said, default=-1) + 1 :]
    return made + [reply for reply in replies if reply not in made[-2:]]


def _is_question(content: Any) -> bool:
    answers = first(content, "parts.0.function_response parts.0.functionResponse")
    return follow(content, "role") != "model" and not answers


def _searches(candidate: dict[str, Any]) -> list[Any]:
    """Gemini tells of its own searches beside the reply, unless its parts hold them."""
    grounding = first(candidate, "groundingMetadata grounding_metadata")
    queries = first(grounding, "webSearchQueries web_search_queries")
    parts = listed(follow(candidate, "content.parts"))
    if not queries or any(first(part, "toolCall tool_call") for part in parts):
        return []
    call = {"name": "google_search", "args": {"queries": queries}}
    chunks = listed(first(grounding, "groundingChunks grounding_chunks"))
    sources = [first(chunk, "web.title web.uri") for chunk in chunks]
    return [
        {"role": "model", "tool_calls": [call]},
        {"role": "tool", "content": sources},
    ]


def result_messages(result: Any, call: str = "") -> list[Message]:
    """LangChain's tools return a message, which LangSmith puts under `output`."""
    inner = decoded(result)
    if isinstance(inner, dict) and inner.keys() == {"output"}:
        result = inner = inner["output"]
    if isinstance(inner, dict) and first(
        inner, "tool_call_id kwargs.tool_call_id data.tool_call_id"
    ):
        return [
            x._replace(role="tool") for x in read_message(_as_message(inner, "tool"))
        ]
    return [] if result is None else [Message("tool", "", text_of(result), ids=(call,))]


def decoded(value: Any) -> Any:
    """An export may encode what was JSON already."""
    with contextlib.suppress(ValueError):
        while isinstance(value, str) and value.startswith(("[", "{", '"')):
            value = json.loads(value)
    return value


def _messages(items: list[Any]) -> list[Message]:
    return [message for item in items for message in read_message(item)]


def _as_message(item: Any, role: str) -> Any:
    if is_message(item):
        return item
    if _is_pair(item):
        return {"role": item[0], "content": item[1]}
    if isinstance(item, dict) and item.keys() & _BODY and not type_of(item):
        return item | {"role": role}
    return {"role": role, "content": [item]}


def is_message(item: Any) -> bool:
    """Tells a message from a block, or from an object that a model wrote."""
    if not isinstance(item, dict):
        return False
    kind = type_of(item)
    is_item = kind.endswith(("_call", "_call_output")) or BOOKKEEPING.fullmatch(kind)
    is_typed = is_item or kind in (*ROLES, "reasoning", "tool_search_output")
    return bool(item.get("role") or "lc" in item or is_typed)


def has_body(item: Any) -> bool:
    """Whether it is a message with no role, or a block of one."""
    return isinstance(item, dict) and bool(item.keys() & {*_BODY, "text", "input"})


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and str(item[0]) in ROLES


def _defines_tool(item: Any) -> bool:
    """Langfuse lists the tools on offer among the messages."""
    is_tool = follow(item, "role") == "tool" and not follow(item, "tool_call_id")
    schema = "content.function.name content.input_schema content.parameters"
    return is_tool and first(item, schema) is not None
