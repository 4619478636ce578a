"""A request to OpenAI's Responses or to Gemini, stored with its response."""

from typing import Any

from credax.traces._episode import Episode
from credax.traces._readers._blocks import listed
from credax.traces._readers._fields import USUAL_FIELDS, follow
from credax.traces._readers._format import Format, Record
from credax.traces._readers._generic import read_record

_SYSTEM = (
    "instructions",
    "systemInstruction",
    "system_instruction",
    "config.systemInstruction",
    "config.system_instruction",
)


def _asked(record: Record, path: str) -> Any:
    return follow(record, f"request.{path}") or follow(record, path)


def _replied(record: Record, path: str) -> Any:
    return follow(record, f"response.{path}") or follow(record, path)


def _is_responses(record: Record) -> bool:
    """The generic reader takes an `input` that lies beside its `output`."""
    is_response = follow(record, "response.object") == "response"
    has_input = _asked(record, "input") and "responses_create_params" not in record
    return is_response and bool(has_input)


def _read(record: Record) -> Episode:
    asked = listed(_asked(record, "contents") or _asked(record, "input"))
    asked = [{"role": "user", "content": x} if isinstance(x, str) else x for x in asked]
    replies = listed(follow(record, "response.output"))
    if reply := _replied(record, "candidates.0.content"):
        replies = [reply | {"role": "model"}]
    system = next(filter(None, (_asked(record, path) for path in _SYSTEM)), None)
    chat = {"messages": asked + replies, "system": system}
    return read_record(record | chat, USUAL_FIELDS)


RESPONSES = Format(name="OpenAI Responses", recognises=_is_responses, read=_read)
GEMINI = Format(
    name="Gemini",
    recognises=lambda x: _asked(x, "contents") and _replied(x, "candidates"),
    read=_read,
)
