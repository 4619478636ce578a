"""The events of OpenHands' SDK, as messages."""

import re
from typing import Any

from credax.traces._readers._blocks import listed, thought
from credax.traces._readers._fields import follow
from credax.traces._readers._format import Record

_KIND = re.compile(r"[A-Z]\w*Event|Condensation\w*|UserRejectObservation")
_SOURCES = ("agent", "user", "environment", "hook")
_THINKING = ("reasoning_content", "thinking_blocks", "responses_reasoning_item")


def is_event(record: Record) -> bool:
    is_kind = _KIND.fullmatch(str(record.get("kind")))
    return bool(is_kind) and record.get("source") in _SOURCES


def message(event: Record) -> Record | None:
    match event["kind"]:
        case "SystemPromptEvent":
            return {"role": "system", "content": event["system_prompt"]}
        case "MessageEvent":
            said = event["llm_message"]
            content = [_thinking(said), *listed(said.get("content"))]
            return {"role": said["role"], "content": content}
        case "ActionEvent":
            call = {"name": event["tool_name"], "arguments": event.get("action")}
            call = event.get("tool_call") or call
            call = call | {"type": "tool_call", "id": event["tool_call_id"]}
            return {
                "role": "assistant",
                "content": [_thinking(event), *listed(event.get("thought")), call],
                "reply": event.get("llm_response_id"),
            }
        case "ObservationEvent" | "AgentErrorEvent" | "UserRejectObservation":
            answered = event.get("tool_call_id")
            return {"role": "tool", "content": _result(event), "tool_call_id": answered}
    return None


def _thinking(record: Record) -> str:
    return next(filter(None, (thought(record.get(key)) for key in _THINKING)), "")


def _result(event: Record) -> Any:
    """Early observations have no `content`, and each tool has its own fields."""
    paths = ("observation.content", "observation.output", "observation.message")
    found = (follow(event, x) for x in (*paths, "error", "rejection_reason"))
    return next((x for x in found if x is not None), event.get("observation"))
