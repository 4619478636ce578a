"""Langfuse's traces with their observations, or a table of observations alone."""

import dataclasses
from typing import Any

from credax._core.checks import InputError
from credax.traces._episode import Episode
from credax.traces._readers._blocks import listed
from credax.traces._readers._fields import first, follow
from credax.traces._readers._format import Format, Record
from credax.traces._readers._messages import (
    Message,
    episode_of,
    read_messages,
    without_history,
)
from credax.traces._readers._payloads import (
    decoded,
    request_messages,
    response_messages,
    result_messages,
)
from credax.traces._readers._tracing._openinference import llm_messages
from credax.traces._readers._tracing._spans import rewarded, under
from credax.traces._readers._tracing._steps import Step, read_steps, tool_step, word

_TYPES = (
    "GENERATION SPAN EVENT AGENT TOOL CHAIN RETRIEVER EVALUATOR EMBEDDING GUARDRAIL"
)
# The API's spelling, and that of the SDK and of the export to blob storage.
_TRACE = "traceId trace_id"
_CALL = "tool_call_id toolCallId tool_use_id tool_id"
_START = "startTime start_time"


def _is_observation(record: Any) -> bool:
    return follow(record, "type") in _TYPES.split() and bool(word(record, _START))


def _is_trace(record: Record) -> bool:
    is_row = "timestamp" in record and record.keys() & {"htmlPath", "bookmarked"}
    return bool(is_row or _observations(record))


def _observations(record: Record) -> list[Record]:
    """A list of traces gives only their ids."""
    given = listed(first(record, "observations trace.observations"))
    return list(filter(_is_observation, given))


def _trace(record: Record) -> list[Record]:
    """Returns the trace with its scores by name, for the user to choose from."""
    trace = record["trace"] if isinstance(record.get("trace"), dict) else record
    observations = _observations(record)
    inner = [x["id"] for x in observations if _parent(x)]
    scores = {
        score["name"]: score.get("value")
        for score in listed(record.get("scores") or trace.get("scores"))
        if isinstance(score, dict)
        and word(score, "observationId observation_id") not in inner
        and word(score, "dataType data_type") != "CATEGORICAL"
    }
    metadata = decoded(trace.get("metadata"))
    return [
        trace | {"observations": observations, "scores": scores, "metadata": metadata}
    ]


def _read_trace(trace: Record) -> Episode | None:
    name = word(trace, "id")
    if trace["observations"]:
        episode = read_steps(name, _steps(trace["observations"]))
    elif chat := follow(decoded(trace.get("output")), "messages"):  # LangGraph's.
        messages = _own_messages(chat, trace.get("input"))
        episode = dataclasses.replace(episode_of(messages, "spans"), id=name)
    else:
        raise InputError(f"trace {name} was exported without its observations")
    return episode and rewarded(episode, trace["scores"], "scores.{}")


def _own_messages(chat: Any, request: Any) -> list[Message]:
    """A thread's state holds its earlier runs too. This one starts at its input."""
    messages = read_messages(chat)
    asked = [(x.role, x.text) for x in request_messages(request)[-1:]]
    ends = (n for n, x in enumerate(messages, 1) if (x.role, x.text) in asked)
    end = max(ends, default=0)
    return [*without_history(messages[:end]), *messages[end:]]


def _parent(observation: Record) -> str:
    return word(observation, "parentObservationId parent_observation_id")


def _steps(observations: list[Record]) -> list[Step]:
    """Earlier clients record a tool's run as a plain span, under the tool's name."""
    steps = list(map(_step, observations))
    calls = (x for step in steps for message in step.output for x in message.written)
    tools = {call.partition("(")[0] for call in calls}
    return [
        _step(x | {"type": "TOOL"})
        if x["type"] == "SPAN" and word(x, "name") in tools
        else step
        for x, step in zip(observations, steps, strict=True)
    ]


def _step(observation: Record) -> Step:
    step = Step(
        id=word(observation, "id"),
        parent=_parent(observation),
        start=word(observation, _START),
        end=word(observation, "endTime end_time"),
    )
    asked, output = observation.get("input"), observation.get("output")
    match observation["type"]:
        case "AGENT":
            name = word(observation, "name")
            return dataclasses.replace(step, kind="agent", agent=name)
        case "TOOL":
            error = first(observation, "statusMessage status_message")
            call = word(decoded(observation.get("metadata")), _CALL)
            result = result_messages(error if output is None else output, call)
            return tool_step(step, word(observation, "name"), decoded(asked), result)
        case "GENERATION":
            # What came through OpenInference keeps its messages in that one shape.
            values = under(observation, "metadata.attributes")
            return dataclasses.replace(
                step,
                kind="model",
                shown=llm_messages(values, "input") or request_messages(asked),
                output=llm_messages(values, "output") or response_messages(output),
            )
    return step


LANGFUSE_TRACES = Format(
    name="Langfuse", recognises=_is_trace, unpack=_trace, read=_read_trace
)
LANGFUSE_ROWS = Format(
    name="Langfuse",
    recognises=lambda record: _is_observation(record) and word(record, _TRACE),
    episode_key=lambda row: word(row, _TRACE),
    read=lambda rows: read_steps(word(rows[0], _TRACE), _steps(rows)),
)
