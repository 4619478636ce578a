"""Spans and their scores, as the SDKs, OTLP, Tempo, Jaeger and Phoenix export them."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from credax.data import parsed
from credax.traces._episode import Episode
from credax.traces._readers._blocks import listed
from credax.traces._readers._evaluations._completions import outcome, passed_over
from credax.traces._readers._fields import first, number
from credax.traces._readers._format import Record
from credax.traces._readers._tracing._steps import Step, word

_NESTS = (
    "data",
    "batches",
    "resourceSpans",
    "resource_spans",
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "spans",
    "child_spans",
)
_TRACE = "context.trace_id traceId traceID trace_id"
_ID = "context.span_id spanId spanID span_id"
_PARENT = "parent.span_id parent_id parentSpanId parent_span_id references.0.spanID"
_START = "start_time startTime startTimeUnixNano start_time_unix_nano timestamp"
_END = "end_time endTime endTimeUnixNano end_time_unix_nano"
_MESSAGE_EVENT = re.compile(r"gen_ai\.(?:(\w+)\.message|choice)")


class Span(NamedTuple):
    trace: str
    name: str
    step: Step  # Its place in the trace, and nothing yet of what it did.
    attributes: Record


def find_spans(value: Any) -> Iterator[Span]:
    if not isinstance(value, dict):
        return
    if _is_span(value):
        yield _span(value)
    for name in _NESTS:
        for inner in value[name] if isinstance(value.get(name), list) else ():
            yield from find_spans(inner)


def under(values: Record, path: str) -> Record:
    """What lies below a path, whether the names are dotted, nested or both."""
    for name in path.split("."):
        inner = parsed(values.get(name))
        if isinstance(inner, list):
            inner = {str(number): item for number, item in enumerate(inner)}
        values = (inner if isinstance(inner, dict) else {}) | {
            key.removeprefix(f"{name}."): value
            for key, value in values.items()
            if key.startswith(f"{name}.")
        }
    return {key: x for key, x in values.items() if x is not None and x == x}


def numbered(values: Record, path: str) -> list[Record]:
    """Gathers `prompt.0.role`, `prompt.0.content` and so on into objects."""
    items: dict[int, Record] = collections.defaultdict(dict)
    for key, value in under(values, path).items():
        number, _, rest = key.partition(".")
        if number.isdecimal() and (rest or isinstance(value, dict)):
            items[int(number)] |= {rest: value} if rest else value
    return [item for _, item in sorted(items.items())]


def _is_span(raw: Record) -> bool:
    heads = {str(key).partition(".")[0] for key in raw}
    if not (heads & {"attributes", "tags", "span_attributes"} and word(raw, _START)):
        return False
    # Many a record has tags and a time.
    is_marked = raw.keys() & {"attributes", "traceID"}
    return bool(word(raw, _ID) or (is_marked and word(raw, _TRACE)))


def _span(raw: Record) -> Span:
    attributes = _from_events(raw) | _attributes(raw, "attributes span_attributes tags")
    # Phoenix gives each attribute a column, and the span's kind one of its own.
    attributes = attributes | under(raw | {"attributes": None}, "attributes")
    if (kind := word(raw, "span_kind")) in ("LLM", "TOOL", "AGENT"):
        attributes["openinference.span.kind"] = kind
    step = Step(
        id=word(raw, _ID),
        parent=word(raw, _PARENT),
        start=word(raw, _START),
        end=word(raw, _END),
    )
    return Span(word(raw, _TRACE), word(raw, "name span_name"), step, attributes)


def _attributes(raw: Record, paths: str) -> Record:
    attributes = parsed(first(raw, paths)) or {}
    if isinstance(attributes, list):
        return {entry["key"]: _plain(entry.get("value")) for entry in attributes}
    return attributes


def _from_events(raw: Record) -> Record:
    """The attributes that a span would have, had it not kept its messages in events."""
    found: Record = {}
    for event in listed(parsed(first(raw, "events logs"))):
        values = _attributes(event, "attributes fields")
        name = word(event, "name") or word(values, "event")
        if not (match := _MESSAGE_EVENT.fullmatch(name)):
            found |= {key: x for key, x in values.items() if key.startswith("gen_ai.")}
            continue
        body = parsed(values.get("gen_ai.event.content")) or values
        message = parsed(body.get("message", body))
        if not isinstance(message, dict):
            message = {"content": message}
        if isinstance(blocks := parsed(message.get("content")), list):
            message = message | {"content": blocks}
        side = f"gen_ai.{'input' if match[1] else 'output'}.messages"
        found.setdefault(side, []).append({"role": match[1] or "assistant"} | message)
    return found


def _plain(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter((value or {"": None}).items()))
    if kind in ("arrayValue", "array_value"):
        return [_plain(item) for item in inner.get("values", [])]
    if kind in ("kvlistValue", "kvlist_value"):
        return {x["key"]: _plain(x.get("value")) for x in inner.get("values", [])}
    return inner


def rewarded(episode: Episode, scores: Mapping[str, Any], path: str) -> Episode:
    """`path` is a score's, with `{}` for its name.

    Even a lone score may be of toxicity, so only one that is named for success counts.
    """
    names = [name for name, value in scores.items() if number(value) is not None]
    name = outcome(names)
    notes = tuple(passed_over(map(path.format, names), path.format(name)))
    if not name:
        return dataclasses.replace(episode, notes=notes)
    sources = {**episode.sources, "reward": path.format(name)}
    return dataclasses.replace(
        episode, reward=number(scores[name]), sources=sources, notes=notes
    )
