import datetime
import json

import pyarrow
import pyarrow.parquet
import pytest

from credax.traces import read_episodes

QUESTION, RESULT = "Which shelf holds the atlas?", "atlas: shelf 4"
ARGUMENTS = '{"title": "atlas"}'
STEPS = [(f"find_book({ARGUMENTS})", RESULT, True), ("shelf 4", "", False)]
FUNCTION = {"name": "find_book", "arguments": ARGUMENTS}
CHAT = [
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "tool_calls": [{"id": "a", "function": FUNCTION}]},
    {"role": "tool", "content": RESULT, "tool_call_id": "a"},
    {"role": "assistant", "content": "shelf 4"},
]


def one(*records, **fields):
    [episode] = read_episodes(list(records), fields=fields)
    return episode


def steps(episode):
    return [(turn.action, turn.observation, turn.calls) for turn in episode.turns]


def at(second):
    return f"2026-01-01T00:00:{second:02}Z"


def span(second, attributes, parent=None, **more):
    return {
        "context": {"trace_id": "t", "span_id": str(second)},
        "parent_id": parent,
        "start_time": at(second),
        "attributes": attributes,
        **more,
    }


def gen_ai(shown, reply, operation="chat"):
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.input.messages": json.dumps(shown),
        "gen_ai.output.messages": json.dumps(reply),
    }


FIRST, SECOND = gen_ai(CHAT[:1], CHAT[1:2]), gen_ai(CHAT[:3], CHAT[3:])


@pytest.mark.parametrize("operation", ["invoke_workflow", "invoke_agent"])
def test_a_workflow_is_no_turn_and_reasoning_is_thinking(operation):
    parts = [{"type": "reasoning", "content": "Hm"}, {"type": "text", "content": "4"}]
    episode = one(
        span(0, gen_ai(CHAT[:1], CHAT[3:], operation)),
        span(1, FIRST),
        span(2, gen_ai(CHAT[:3], [{"role": "assistant", "parts": parts}])),
    )
    assert steps(episode) == [STEPS[0], ("<think>Hm</think>\n4", "", False)]


@pytest.mark.parametrize(
    "attributes", [{"http.route": "/"}, {"gen_ai.operation.name": "embeddings"}]
)
def test_a_services_other_work_gives_nothing(attributes):
    assert not list(read_episodes([span(0, attributes)]))


def test_a_trace_without_content_says_so():
    with pytest.raises(ValueError, match="without their content"):
        one(span(0, {"gen_ai.operation.name": "chat"}))


def test_a_call_that_two_layers_recorded_is_one_turn():
    episode = one(
        span(0, FIRST),
        span(1, {}, "0"),
        span(2, FIRST, "1"),
        span(3, SECOND, end_time=at(6)),
        span(4, SECOND, end_time=at(5)),
    )
    assert steps(episode) == STEPS


def test_a_call_that_was_made_again_is_a_turn_again():
    episode = one(*(span(n, FIRST, end_time=at(n + 1)) for n in (0, 2)))
    assert len(episode.turns) == 2


def test_a_model_that_a_tool_calls_does_not_replace_the_tools_caller():
    inner = gen_ai([{"role": "user", "content": "Sum up."}], [{"content": "Short."}])
    tool = {"gen_ai.operation.name": "execute_tool"}
    episode = one(span(0, FIRST), span(1, tool, "0"), span(2, inner, "1"))
    assert [turn.action for turn in episode.turns] == [STEPS[0][0], "Short."]


def nested(message):
    calls = [{"tool_call": call} for call in message.get("tool_calls", ())]
    return {"message": message | {"tool_calls": calls}}


def dotted(value, path=""):
    if not isinstance(value, dict | list):
        return {path[1:]: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: x for key, y in items for k, x in dotted(y, f"{path}.{key}").items()}


def llm(count):
    shown, reply = list(map(nested, CHAT[:count])), [nested(CHAT[count])]
    return {
        "openinference": {"span": {"kind": "LLM"}},
        "llm": {"input_messages": shown, "output_messages": reply},
    }


def otlp(count):
    attributes = [
        {"key": key, "value": {"stringValue": value}}
        for key, value in dotted(llm(count)).items()
    ]
    fields = {"traceId": "t", "spanId": str(count), "startTimeUnixNano": str(count)}
    spans = [fields | {"attributes": attributes}]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def phoenix(count):
    return {
        "context.trace_id": "t",
        "context.span_id": str(count),
        "span_kind": "LLM",
        "start_time": 1767225600000 + count,
        "attributes.output.value": None,
        **{
            f"attributes.llm.{name}": [
                {f"message.{key}": value for key, value in x["message"].items()}
                for x in messages
            ]
            for name, messages in llm(count)["llm"].items()
        },
    }


@pytest.mark.parametrize("export", [otlp, phoenix, lambda n: span(n, llm(n))])
def test_openinference(export):
    episode = one(export(3), export(1))
    assert (episode.id, episode.prompt, steps(episode)) == ("t", QUESTION, STEPS)


def test_phoenix_as_parquet(tmp_path):
    rows = [phoenix(n) | {"start_time": datetime.datetime(2026, 1, n)} for n in (3, 1)]
    table = pyarrow.table({key: [row[key] for row in rows] for key in rows[0]})
    pyarrow.parquet.write_table(table, tmp_path / "spans.parquet")
    assert steps(*read_episodes(tmp_path)) == STEPS


def test_the_last_calls_result_is_its_tools_and_an_agent_names_its_calls():
    def kind(name):
        return {"openinference.span.kind": name}

    episode = one(
        span(0, kind("AGENT") | {"agent.name": "Scout"}),
        span(1, llm(1), "0"),
        span(2, kind("TOOL") | {"output.value": RESULT}, "0"),
    )
    assert (steps(episode), episode.turns[0].agent) == (STEPS[:1], "Scout")


def serialised(message):
    name = {"user": "Human", "assistant": "AI", "tool": "Tool"}[message["role"]]
    fields = {"content": ""} | {k: x for k, x in message.items() if k != "role"}
    path = ["langchain", "schema", "messages", f"{name}Message"]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": fields}


def langchain(count):
    generation = {"text": "", "message": serialised(CHAT[count])}
    shown = list(map(serialised, CHAT[:count]))
    return {"messages": [shown]}, {"generations": [[generation]]}


def openai(count):
    return {"messages": CHAT[:count]}, {"choices": [{"message": CHAT[count]}]}


def responses(count):
    items = [
        CHAT[0],
        {"type": "function_call", "call_id": "a", **FUNCTION},
        {"type": "function_call_output", "call_id": "a", "output": RESULT},
        CHAT[3],
    ]
    return {"input": items[:count]}, {"object": "response", "output": [items[count]]}


def gemini(count):
    parts = [
        {"text": QUESTION},
        {"function_call": {"name": "find_book", "args": json.loads(ARGUMENTS)}},
        {"function_response": {"name": "find_book", "response": RESULT}},
        {"text": "shelf 4"},
    ]
    chat = [
        {"role": "model" if n % 2 else "user", "parts": [part]}
        for n, part in enumerate(parts)
    ]
    return {"contents": chat[:count]}, {"candidates": [{"content": chat[count]}]}


def with_tools(count):
    offer = {"role": "tool", "content": {"type": "function", "function": FUNCTION}}
    return [*CHAT[:count], offer], CHAT[count]


def encoded(count):
    return tuple(json.dumps(json.dumps(side)) for side in openai(count))


def run(second, kind, inputs=None, outputs=None, **more):
    return {
        "id": str(second),
        "trace_id": "0",
        "parent_run_id": "0" if second else None,
        "run_type": kind,
        "start_time": at(second),
        "tags": [],
        "inputs": inputs,
        "outputs": outputs,
        **more,
    }


def observation(second, kind, asked=None, output=None):
    fields = {"id": str(second), "traceId": "t", "type": kind, "startTime": at(second)}
    return fields | {"input": asked, "output": output}


PAYLOADS = [langchain, openai, responses, gemini, with_tools, encoded]


@pytest.mark.parametrize("payload", PAYLOADS)
def test_langsmith_runs_in_a_list_or_a_tree(payload):
    root = run(0, "chain", *payload(3))
    calls = [run(n, "llm", *payload(n)) for n in (3, 1)]
    for episode in (one(*calls, root), one(root | {"child_runs": calls})):
        assert (episode.format, episode.prompt) == ("LangSmith", QUESTION)
        assert steps(episode) == STEPS


def test_langsmiths_failed_call_is_no_turn_and_its_tool_returns_a_message():
    episode = one(
        run(1, "llm", *openai(1)),
        run(2, "tool", {}, {"output": serialised(CHAT[2])}),
        run(3, "llm", openai(3)[0], {"generations": [[]]}, error="Timeout"),
    )
    assert steps(episode) == STEPS[:1]


def test_langsmiths_feedback_and_example():
    stats = {"correctness": {"n": 1, "avg": 1.0}, "toxicity": {"n": 1, "avg": 0.25}}
    root = run(0, "chain", feedback_stats=stats, reference_example_id="e")
    runs = run(1, "llm", *openai(1)), root
    episode = one(*runs)
    assert (episode.reward, episode.task) == (1, "e")
    assert one(*runs, reward=episode.notes[0].rpartition("=")[2]).reward == 0.25


def test_a_prompt_that_grows_is_not_repeated_as_a_result():
    def call(second, prompt, text):
        generation = {"text": text, "type": "Generation"}
        return run(
            second, "llm", {"prompts": [prompt]}, {"generations": [[generation]]}
        )

    episode = one(
        call(1, QUESTION, "Action: find"),
        run(2, "tool", {}, {"output": RESULT}),
        call(3, f"{QUESTION}\nAction: find\nObservation: {RESULT}", "shelf 4"),
    )
    assert steps(episode) == [("Action: find", RESULT, True), STEPS[1]]


@pytest.mark.parametrize("payload", PAYLOADS)
def test_langfuse_as_a_download_a_fetched_trace_or_a_table(payload):
    rows = [observation(0, "SPAN", *payload(3))]
    rows += [observation(n, "GENERATION", *payload(n)) for n in (3, 1)]
    for episode in (
        one({"trace": {"id": "t"}, "observations": rows}),
        one({"id": "t", "observations": rows}),
        one({"data": rows}),
        one(*rows),
    ):
        assert (episode.format, episode.id) == ("Langfuse", "t")
        assert (episode.prompt, steps(episode)) == (QUESTION, STEPS)


@pytest.mark.parametrize(("name", "reward"), [("accuracy", 1), ("toxicity", None)])
def test_a_langfuse_score_is_the_reward_if_it_is_named_for_success(name, reward):
    trace = {
        "trace": {"id": "t", "scores": [{"name": name, "value": 1}]},
        "observations": [observation(1, "GENERATION", *openai(1))],
    }
    assert one(trace).reward == reward
    assert one(trace, reward=f"scores.{name}").reward == 1


def test_a_langfuse_trace_without_its_observations():
    row = {"id": "t", "timestamp": at(0), "htmlPath": "/t", "observations": ["1"]}
    assert steps(one(row | {"output": {"messages": CHAT}})) == STEPS
    with pytest.raises(ValueError, match="without its observations"):
        one(row | {"output": "shelf 4"})


def test_a_chat_with_tags_and_a_time_is_no_span():
    record = {"messages": CHAT, "tags": ["a"], "start_time": at(0), "trace_id": "t"}
    assert one(record).format == "messages"
