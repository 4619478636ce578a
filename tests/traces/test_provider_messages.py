"""Each provider's messages give the same turns."""

import json

import pytest

from credax.traces import read_episodes

QUESTION, FOUND, REPLY = "Where is the atlas?", "atlas: shelf 4", "On shelf 4."
ARGUMENTS = {"title": "atlas"}
CALL = 'find({"title": "atlas"})'
USER = {"role": "user", "content": QUESTION}
CLOSING = {"role": "assistant", "content": REPLY}
THOUGHT = "<think>Hm.</think>"


def one(record):
    [episode] = read_episodes([record])
    assert (episode.kind, episode.prompt) == ("chat", QUESTION)
    return episode


def shown(episode):
    return [(turn.action, turn.observation, turn.calls) for turn in episode.turns]


def turns(*messages):
    return shown(one({"messages": [USER, *messages]}))


def said(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def test_responses_results_stay_with_their_calls():
    assert turns(
        {"type": "mcp_list_tools", "server_label": "library", "tools": []},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        said([{"type": "output_text", "text": "Looking."}], type="message"),
        {"type": "function_call", "call_id": "a", "name": "find", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "name": "sh", "input": "date"},
        {"type": "function_call_output", "call_id": "a", "output": FOUND},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Monday"},
        {"type": "reasoning", "summary": [], "encrypted_content": "AAAA"},
        CLOSING,
    ) == [
        (f"{THOUGHT}\nLooking.\nfind({{}})", FOUND, True),
        ("sh(date)", "Monday", True),
        (REPLY, "", False),
    ]


@pytest.mark.parametrize(
    ("kind", "fields", "output", "arguments", "result"),
    [
        ("local_shell", {"action": ARGUMENTS}, FOUND, ARGUMENTS, FOUND),
        ("apply_patch", {"operation": ARGUMENTS}, FOUND, ARGUMENTS, FOUND),
        (
            "computer",
            {"action": {"type": "click"}},
            {"type": "computer_screenshot", "image_url": "data:AAAA"},
            {"type": "click"},
            "[computer_screenshot]",
        ),
        (
            "file_search",
            {"queries": ["atlas"], "results": [{"file_id": "f", "text": FOUND}]},
            None,
            ["atlas"],
            FOUND,
        ),
        (
            "code_interpreter",
            {"code": "4", "outputs": [{"type": "logs", "logs": FOUND}]},
            None,
            4,
            FOUND,
        ),
        ("image_generation", {"result": "AAAA"}, None, {}, "[image]"),
        ("web_search", {"action": ARGUMENTS}, None, ARGUMENTS, ""),
    ],
)
def test_openais_own_tools(kind, fields, output, arguments, result):
    items = [{"type": f"{kind}_call", "call_id": "a", **fields}]
    if output:
        items.append({"type": f"{kind}_call_output", "call_id": "a", "output": output})
    call = f"{kind}_call({json.dumps(arguments)})"
    right = [(call, result, True), (REPLY, "", False)]
    assert turns(*items, CLOSING) == right
    assert turns(said([*items, text(REPLY)])) == right


@pytest.mark.parametrize(
    "message",
    [
        said(REPLY, reasoning="Hm."),
        said(REPLY, reasoning_content="Hm.", reasoning="Hm.", refusal=None),
        said(
            REPLY,
            reasoning_details=[
                {"type": "reasoning.summary", "summary": "Hm."},
                {"type": "reasoning.encrypted", "data": "AAAA"},
            ],
        ),
        said(REPLY, additional_kwargs={"reasoning_content": "Hm."}),
        said(None, reasoning="Hm.", refusal=REPLY),
        said([{"type": "reasoning", "content": "Hm."}, text(REPLY)]),
        said([{"type": "reasoning", "text": "Hm."}, text(REPLY)], reasoning="Hm."),
        said([{"type": "reasoning", "reasoning": "Hm."}, text(REPLY, refusal=False)]),
        said(
            [
                {"type": "reasoning", "reasoning": "AAAA", "redacted": True},
                {"type": "redacted_thinking", "data": "AAAA"},
                {"type": "thinking", "thinking": "Hm.", "signature": "AAAA"},
                {"type": "refusal", "refusal": REPLY},
            ]
        ),
    ],
)
def test_reasoning_is_thinking_and_a_refusal_is_speech(message):
    assert turns(message) == [(f"{THOUGHT}\n{REPLY}", "", False)]


@pytest.mark.parametrize(
    "call",
    [
        {"id": "a", "type": "custom", "custom": {"name": "find", "input": ARGUMENTS}},
        json.dumps({"id": "a", "function": {"name": "find", "arguments": ARGUMENTS}}),
    ],
)
def test_chat_completions_calls(call):
    result = {"role": "tool", "tool_call_id": "a", "content": FOUND}
    assert turns(said(None, tool_calls=[call]), result) == [(CALL, FOUND, True)]


@pytest.mark.parametrize(
    ("content", "result"),
    [
        (
            [{"type": "web_search_result", "title": "Maps", "encrypted_content": "A"}],
            '{"type": "web_search_result", "title": "Maps"}',
        ),
        ({"type": "code_execution_result", "stdout": FOUND, "content": []}, FOUND),
    ],
)
def test_a_reply_after_anthropics_server_tool_is_a_turn_of_its_own(content, result):
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "find", "input": ARGUMENTS},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": content},
        text("On "),
        text("shelf 4", citations=[{"cited_text": FOUND}]),
        text("."),
    ]
    assert turns(said(blocks)) == [(CALL, result, True), (REPLY, "", False)]


@pytest.mark.parametrize(
    "names",
    [
        "functionCall functionResponse executableCode codeExecutionResult inlineData",
        "function_call function_response executable_code code_execution_result "
        "inline_data",
    ],
)
def test_geminis_parts(names):
    call, response, code, ran, data = names.split()
    asking = {call: {"name": "find", "args": ARGUMENTS}, "text": None}
    contents = [
        {"parts": [{"text": QUESTION}]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, asking]},
        {"role": "user", "parts": [{response: {"name": "find", "response": {"n": 4}}}]},
    ]
    parts = [
        {code: {"language": "PYTHON", "code": "print(4)"}},
        {ran: {"outcome": "OUTCOME_OK", "output": "4"}},
        {data: {"mimeType": "image/png", "data": "AAAA"}},
        {"text": REPLY, "thoughtSignature": "AAAA"},
    ]
    reply = {"role": "model", "parts": parts}
    request = {"contents": contents, "systemInstruction": {"parts": [{"text": "Hi"}]}}
    candidates = {"candidates": [{"content": reply}]}
    for record in (
        request | {"contents": [*contents, reply]},
        request | candidates,
        {"request": request, "response": candidates},
    ):
        episode = one(record | {"gold": "shelf 4"})
        assert (episode.system, episode.gold) == ("Hi", ("shelf 4",))
        assert shown(episode) == [
            (f"{THOUGHT}\n{CALL}", '{"n": 4}', True),
            ("code_execution(print(4))", "4", True),
            (f"[image/png]\n{REPLY}", "", False),
        ]


@pytest.mark.parametrize("asked", [QUESTION, [USER]])
def test_a_responses_request_with_its_response(asked):
    output = [
        {"type": "mcp_call", "name": "find", "arguments": ARGUMENTS, "output": FOUND},
        said([{"type": "output_text", "text": REPLY}], type="message"),
    ]
    request = {"instructions": "Hi", "input": asked}
    response = {"object": "response", "output": output}
    for record in (request | response, {"request": request, "response": response}):
        episode = one(record | {"reward": 1})
        assert (episode.system, episode.reward) == ("Hi", 1)
        assert shown(episode) == [(CALL, FOUND, True), (REPLY, "", False)]


@pytest.mark.parametrize(
    "dump",
    [
        lambda kind, fields: {"type": kind.lower(), **fields},
        lambda kind, fields: {"type": f"{kind}MessageChunk", **fields},
        lambda kind, fields: {"type": kind.lower(), "data": fields},
        lambda kind, fields: {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "schema", "messages", f"{kind}Message"],
            "kwargs": fields,
        },
    ],
)
def test_langchain_holds_a_call_three_times_and_it_is_read_once(dump):
    raw = {"id": "a", "function": {"name": "find", "arguments": json.dumps(ARGUMENTS)}}
    calling = {
        "content": [{"type": "tool_use", "id": "a", "name": "find", "input": {}}],
        "tool_calls": [{"id": "a", "name": "find", "args": ARGUMENTS}],
        "additional_kwargs": {"tool_calls": [raw]},
    }
    messages = [
        dump("Human", {"content": QUESTION}),
        dump("AI", calling),
        dump("Tool", {"content": FOUND, "name": "find", "tool_call_id": "a"}),
        dump("AI", {"content": REPLY, "tool_calls": []}),
    ]
    assert shown(one(messages)) == [(CALL, FOUND, True), (REPLY, "", False)]


def test_the_ai_sdks_parts():
    named = {"toolCallId": "a", "toolName": "find"}
    output = {"type": "text", "value": FOUND}
    right = [(CALL, FOUND, True), (REPLY, "", False)]
    calling = said([{"type": "tool-call", "input": ARGUMENTS, **named}])
    result = [{"type": "tool-result", "output": output, **named}]
    assert turns(calling, {"role": "tool", "content": result}, CLOSING) == right
    both = {"type": "tool-find", "toolCallId": "a", "input": ARGUMENTS, "output": FOUND}
    parts = [{"type": "step-start"}, both, text(REPLY)]
    assert turns({"role": "assistant", "parts": parts}) == right
