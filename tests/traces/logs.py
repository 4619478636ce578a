"""One run, as each kind of log would hold it."""

import json

from tests.support import FIXTURES

LOGS = FIXTURES / "logs"
QUESTION = "Which river runs through Tarn?"
QUERY, RESULT, REPLY = {"query": "Tarn"}, "Tarn lies on the Wend.", "It is the Wend."
CALL = 'search({"query": "Tarn"})'


def openai(**extra):
    function = {"name": "search", "arguments": json.dumps(QUERY)}
    return {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": QUESTION},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"function": function}],
            },
            {"role": "tool", "name": "search", "content": RESULT},
            {"role": "assistant", "content": REPLY},
        ]
    } | extra


def searches(*results, **extra):
    """A turn for each result, and then the reply."""
    record = openai(**extra)
    *head, call, seen, reply = record["messages"]
    turns = [x for text in results for x in (call, seen | {"content": text})]
    return record | {"messages": [*head, *turns, reply]}


ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": QUESTION}]},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "name": "search", "input": QUERY}],
        },
        {"role": "user", "content": [{"type": "tool_result", "content": RESULT}]},
        {"role": "assistant", "content": REPLY},
    ],
}
SHAREGPT = {
    "system": "Be brief.",
    "conversations": [
        {"from": "human", "value": QUESTION},
        {
            "from": "function_call",
            "value": json.dumps({"name": "search", "arguments": QUERY}),
        },
        {"from": "observation", "value": RESULT},
        {"from": "gpt", "value": REPLY},
    ],
}
RESPONSES = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
    {"type": "function_call", "name": "search", "arguments": json.dumps(QUERY)},
    {"type": "function_call_output", "output": RESULT},
    {"role": "assistant", "content": [{"type": "output_text", "text": REPLY}]},
]


def _parts(role, **part):
    return {"role": role, "parts": [part]}


_ASKED = _parts("user", type="text", content=QUESTION)
_CALLED = _parts("assistant", type="tool_call", name="search", arguments=QUERY)
_SEEN = _parts("tool", type="tool_call_response", response=RESULT)
_CONVENTION = [
    {
        "system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
        "input.messages": json.dumps([_ASKED]),
        "output.messages": json.dumps([_CALLED]),
    },
    {
        "input.messages": json.dumps([_ASKED, _CALLED, _SEEN]),
        "output.messages": json.dumps(
            [_parts("assistant", type="text", content=REPLY)]
        ),
    },
]
_HEAD = {"prompt.0.role": "system", "prompt.0.content": "Be brief."}
_HEAD |= {"prompt.1.role": "user", "prompt.1.content": QUESTION}
_NUMBERED = [
    _HEAD
    | {"completion.0.tool_calls.0.name": "search"}
    | {"completion.0.tool_calls.0.arguments": json.dumps(QUERY)},
    _HEAD
    | {"prompt.2.role": "assistant", "prompt.3.role": "tool"}
    | {"prompt.3.content": RESULT, "completion.0.content": REPLY},
]
_ANY_AGENT = [
    {
        "input.messages": json.dumps(openai()["messages"][:2]),
        "output": json.dumps([{"tool.name": "search", "tool.args": json.dumps(QUERY)}]),
    },
    {"operation.name": "execute_tool", "output": RESULT},
    {"output": REPLY},
]


def otlp(values, start, trace="t1", **ids):
    attributes = [
        {"key": f"gen_ai.{key}", "value": {"stringValue": x}}
        for key, x in values.items()
    ]
    span = {"traceId": trace, "startTimeUnixNano": str(start), "attributes": attributes}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span | ids]}]}]}


# A batch a line, out of order.
OTLP = [otlp(_CONVENTION[1], 100), otlp(_CONVENTION[0], 99)]
JAEGER = {
    "data": [
        {
            "spans": [
                {
                    "traceID": "t1",
                    "startTime": start,
                    "tags": [
                        {"key": f"gen_ai.{k}", "value": x} for k, x in tags.items()
                    ],
                }
                for start, tags in enumerate([{}, *_NUMBERED], 1)
            ]
        }
    ]
}
SDK = {
    "spans": [
        {
            "context": {"trace_id": 2**100},
            "start_time": f"2026-01-01T00:00:0{second}Z",
            "attributes": {f"gen_ai.{key}": x for key, x in values.items()},
        }
        for second, values in enumerate(_ANY_AGENT)
    ]
}
TEAM = {
    "question": QUESTION,
    "ground_truth": "Wend",
    "is_correct": False,
    "history": [
        {"role": "human", "content": QUESTION},
        {"role": "Planner (thought)", "content": "We need a map."},
        {"role": "Planner (-> Scout)", "content": "Look at the map."},
        {"role": "Scout", "content": "The map shows the Ouse."},
        {"role": "Planner (thought)", "content": "That settles it."},
        {"role": "Planner", "content": "FINAL ANSWER: Ouse"},
    ],
}
