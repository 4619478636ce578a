"""OpenTelemetry's GenAI spans, as the SDKs, OTLP, Tempo and Jaeger export them."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from credax._options import InputError
from credax.traces._episode import Episode
from credax.traces._readers._blocks import text_of
from credax.traces._readers._fields import Fields, parsed
from credax.traces._readers._format import Format
from credax.traces._readers._messages import Message, episode_of, read_message

_NESTS = (
    "data",
    "batches",
    "resourceSpans",
    "resource_spans",
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "spans",
)
_STARTS = ("start_time", "startTime", "startTimeUnixNano", "start_time_unix_nano")


class Span(NamedTuple):
    trace: str
    id: str
    parent: str
    start: tuple[int, str]  # Sorts both numbers and ISO times.
    attributes: dict[str, Any]  # Those of `gen_ai.`, without that prefix.


def find_spans(value: Any) -> Iterator[Span]:
    if not isinstance(value, dict):
        return
    if value.keys() & _STARTS and value.keys() & {"attributes", "tags"}:
        yield _span(value)
    for name in _NESTS:
        for inner in value[name] if isinstance(value.get(name), list) else ():
            yield from find_spans(inner)


def read_trace(spans: list[Span]) -> Episode | None:
    """A model's call is a turn. Its results are what the next call was shown."""
    if not any(span.attributes for span in spans):  # Of a service's other work.
        return None
    by_id = {span.id: span for span in spans}
    messages: list[Message] = []
    results: list[Message] = []
    for span in sorted(spans, key=lambda span: span.start):
        values = span.attributes
        operation = values.get("operation.name")
        if operation == "execute_tool":
            result = values.get("tool.call.result", values.get("output"))
            results += [Message("tool", "", text_of(result))] * (result is not None)
        elif operation != "invoke_agent" and (replies := _outputs(values)):
            shown = _inputs(values)
            if messages:
                shown = _since_last_reply(shown, messages) or results
            agent = _agent(span, by_id)
            messages += [*shown, *(reply._replace(name=agent) for reply in replies)]
            results = []
    if not messages:
        raise InputError(
            f"trace {spans[0].trace} has no span with a model's messages; was it "
            "recorded without their content?"
        )
    episode = episode_of(messages + results, "spans")
    return dataclasses.replace(episode, id=spans[0].trace)


def _span(raw: dict[str, Any]) -> Span:
    def first(*paths: str) -> str:
        found = (Fields({"id": path}).text(raw, "id") for path in paths)
        return next(filter(None, found), "")

    listed = raw.get("attributes") or raw.get("tags") or {}
    if isinstance(listed, list):
        listed = {entry["key"]: _plain(entry.get("value")) for entry in listed}
    # Numbers and ISO dates both sort by their count of leading digits, then as text.
    start = first(*_STARTS).removesuffix("Z")
    return Span(
        first("context.trace_id", "traceId", "traceID", "trace_id"),
        first("context.span_id", "spanId", "spanID", "span_id"),
        first("parent.span_id", "parent_id", "parentSpanId", "references.0.spanID"),
        (len(start) - len(start.lstrip("0123456789")), start),
        {
            name.removeprefix("gen_ai."): value
            for name, value in listed.items()
            if name.startswith("gen_ai.") and value is not None
        },
    )


def _plain(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [_plain(item) for item in value["arrayValue"].get("values", [])]
    if "kvlistValue" in value:
        entries = value["kvlistValue"].get("values", [])
        return {entry["key"]: _plain(entry.get("value")) for entry in entries}
    return next(iter(value.values()), None)


def _inputs(values: dict[str, Any]) -> list[Message]:
    system = text_of(parsed(values.get("system_instructions")))
    listed = parsed(values.get("input.messages")) or _numbered(values, "prompt")
    return [Message("system", "", system)] * bool(system) + _messages(listed)


def _outputs(values: dict[str, Any]) -> list[Message]:
    listed = parsed(values.get("output.messages")) or _numbered(values, "completion")
    if listed or "output" not in values:
        return _messages(listed, role="assistant")
    # any-agent's form: the reply's text, or a list of its calls.
    reply = parsed(values["output"])
    if isinstance(reply, list) and reply and "tool.name" in reply[0]:
        calls = [{"name": x["tool.name"], "args": x.get("tool.args")} for x in reply]
        return _messages([{"tool_calls": calls}], role="assistant")
    return [Message("assistant", "", text_of(values["output"]))]


def _messages(listed: Any, **defaults: str) -> list[Message]:
    if not isinstance(listed, list):
        raise InputError(f"a span's messages are cut off, or no list: {listed!r:.40}")
    return [m for item in listed for m in read_message(defaults | item)]


def _numbered(values: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Gathers `prompt.0.role`, `prompt.0.tool_calls.0.name` and so on into objects."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in values.items():
        match key.split(".", 2):
            case [head, number, rest] if head == name and number.isdecimal():
                items.setdefault(int(number), {})[rest] = value
    return [
        item | {"tool_calls": _numbered(item, "tool_calls")}
        for _, item in sorted(items.items())
    ]


def _since_last_reply(shown: list[Message], known: list[Message]) -> list[Message]:
    """What is new in a call's input. An agent's first call shows its instructions."""
    replies = [i for i, message in enumerate(shown) if message.role == "assistant"]
    if replies:
        return shown[replies[-1] + 1 :]
    return [m for m in shown if m.role != "system" and m not in known]


def _agent(span: Span, by_id: dict[str, Span]) -> str:
    for _ in by_id:  # Bounded, since a damaged trace can hold a cycle.
        if name := span.attributes.get("agent.name"):
            return text_of(name)
        span = by_id.get(span.parent, span)
    return ""


OTEL = Format(
    name="OpenTelemetry",
    recognises=lambda record: next(find_spans(record), None),
    unpack=find_spans,
    episode_key=lambda span: span.trace,
    read=read_trace,
)
