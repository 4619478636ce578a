"""OpenInference's attributes of a span, which Phoenix and Arize record."""

import dataclasses

from credax.traces._readers._blocks import text_of
from credax.traces._readers._fields import first
from credax.traces._readers._format import Record
from credax.traces._readers._messages import Message, read_message
from credax.traces._readers._payloads import (
    request_messages,
    response_messages,
    result_messages,
)
from credax.traces._readers._tracing._spans import Span, numbered, under
from credax.traces._readers._tracing._steps import Step, tool_step, word


def kind_of(span: Span) -> str:
    """Returns the span's kind, or "" if it is not OpenInference's."""
    return word(span.attributes, "openinference.span.kind").upper()


def openinference_step(span: Span) -> Step:
    values = span.attributes
    asked, output = (first(values, f"{side}.value") for side in ("input", "output"))
    match kind_of(span):
        case "LLM":
            return dataclasses.replace(
                span.step,
                kind="model",
                shown=llm_messages(values, "input") or request_messages(asked),
                output=llm_messages(values, "output") or response_messages(output),
            )
        case "TOOL":
            result = result_messages(output, word(values, "tool.id tool_call.id"))
            name = word(values, "tool.name") or span.name
            return tool_step(span.step, name, asked, result)
        case "AGENT":
            name = word(values, "agent.name graph.node.id") or span.name
            return dataclasses.replace(span.step, kind="agent", agent=text_of(name))
    return span.step


def llm_messages(values: Record, side: str) -> list[Message]:
    """Returns the messages of the span's `input` or `output`."""
    items = numbered(values, f"llm.{side}_messages")
    role = "user" if side == "input" else "assistant"
    messages = [m for item in items for m in read_message(_message(item, role))]
    return messages if any(message.text for message in messages) else []


def _message(item: Record, role: str) -> Record:
    message = under(item, "message") or item
    calls = [under(x, "tool_call") for x in numbered(message, "tool_calls")]
    calls = [{"id": x.get("id"), **under(x, "function")} for x in calls]
    if name := message.get("function_call_name"):
        calls = calls or [
            {"name": name, "arguments": message.get("function_call_arguments_json")}
        ]
    parts = [under(x, "message_content") for x in numbered(message, "contents")]
    role = str(message.get("role") or role).lower().removeprefix("messagerole.")
    return {
        # smolagents has roles of its own for its calls and their results.
        "role": {"tool-call": "assistant", "tool-response": "tool"}.get(role, role),
        "content": list(filter(None, map(_block, parts))) or message.get("content"),
        "tool_calls": calls,
        "tool_call_id": message.get("tool_call_id"),
    }


def _block(part: Record) -> Record | str | None:
    match kind := part.get("type"):
        case "reasoning" | "thinking":
            return {"type": "thinking", "thinking": part.get("text")}
        case "image" | "audio" | "video" | "document":
            return {"type": kind}
    return part.get("text")  # A call that is among the parts is among the calls too.
