import json

import pytest

from credax.traces import read_episodes
from credax.traces._targets import Unusable, choose_target
from tests.traces.logs import CALL, LOGS, REPLY, TEAM, openai, searches

THANKS = [("user", "Gracias."), ("assistant", "De nada, hasta luego.")]


def target_of(record, name="auto"):
    [episode] = read_episodes([record])
    return choose_target(episode, name)


def ending(*said, **extra):
    """A search that finds the Wend, and then these messages."""
    closing = [{"role": role, "content": text} for role, text in said]
    return {"messages": openai()["messages"][:-1] + closing} | extra


def call(name, result="ok", **arguments):
    made = json.dumps({"name": name, "arguments": arguments})
    return ("function_call", made), ("tool", result)


@pytest.mark.parametrize(
    ("record", "name", "expected"),
    [
        (openai(answer="Wend"), "auto", ("gold", "Wend", [0], "", "")),
        (openai(), "auto", ("answer", REPLY, [0], "assistant", "")),
        (TEAM, "answer", ("answer", "Ouse", [0, 1, 2, 3], "", "")),
        (TEAM, "contrast", ("contrast", "Wend", [0, 1, 2, 3], "", "Ouse")),
        (searches("a", "b"), "last_call", ("last_call", CALL, [0], "assistant", "")),
        (TEAM, "turn:-2", ("turn:-2", "That settles it.", [0, 1, 2], "Planner", "")),
        (
            ending(*call("finish", message="Wend")),
            "auto",
            ("answer", "Wend", [0], "", ""),
        ),
        (
            ending(("assistant", REPLY), *THANKS),
            "auto",
            ("answer", REPLY, [0], "assistant", ""),
        ),
        (
            ending(
                ("assistant", "It lies on the Wend."),
                THANKS[0],
                *call("close"),
                THANKS[1],
            ),
            "auto",
            ("answer", "It lies on the Wend.", [0], "assistant", ""),
        ),
        (
            ending(
                ("assistant", "Tarn lies on it."),
                ("user", "No."),
                ("assistant", "Wend"),
            ),
            "auto",
            ("answer", "Wend", [0, 1], "assistant", ""),
        ),
        (openai(), "gold", "no gold answer"),
        (openai(), "last_call", "no turn before the target"),
        (openai(), "turn:2", "no such turn"),
        (openai(answer="Wend", prediction="the wend"), "contrast", "answer is right"),
        (ending(), "auto", "no final answer"),
        (ending(("assistant", "<think>The Wend, or")), "auto", "no final answer"),
    ],
)
def test_targets(record, name, expected):
    if isinstance(expected, str):
        with pytest.raises(Unusable, match=expected):
            target_of(record, name)
    else:
        target = target_of(record, name)
        assert target._replace(turns=list(target.turns)) == expected


@pytest.mark.parametrize(
    ("said", "scored"),
    [
        ([("assistant", REPLY), *THANKS], [0]),
        ([("assistant", "It is the Ouse."), *THANKS], [0]),
        ([("assistant", REPLY), ("user", "Close it"), *call("close")], [0, 2]),
        ([*call("final_answer", a="Ouse")], [0]),
        ([*call("respond", text="Wend")], [0]),
        ([*call("send", "Sent: It is the Wend.", text="It is:\nWend.")], [0]),
        (
            [
                *call("wiki", "The Wend flows north by two mills.", title="Wend"),
                *call("close"),
            ],
            [0, 1, 2],
        ),
        ([*call("tell", "Noted: Wend", x="wend."), *call("close"), THANKS[1]], [0, 2]),
        (
            [("assistant", "Which Tarn?"), ("user", "Ours"), ("assistant", REPLY)],
            [0, 1],
        ),
    ],
)
def test_a_turn_that_states_the_answer_is_not_scored(said, scored):
    assert list(target_of(ending(*said, gold="the Wend")).turns) == scored


def test_a_call_that_mentions_the_answer_is_scored_for_its_result():
    said = [
        *call("search", "The Wend is ninety miles long.", q="Wend length"),
        ("assistant", REPLY),
    ]
    turn = target_of(ending(*said, gold="Wend")).turns[1]
    assert turn.action == 'search({"q": " length"})'
    assert turn.observation == "The Wend is ninety miles long."
    offered = target_of(openai(gold="Tarn"))  # As in the question.
    assert offered.turns[0].action == CALL


def test_a_teammates_finding_is_evidence_and_the_authors_repeat_is_not():
    history = [*TEAM["history"]]
    history[4] = history[4] | {"content": "So it is the Ouse."}
    assert list(target_of(TEAM | {"history": history}, "answer").turns) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "answers"),
    {
        "answer_in_thinking": ["It reads 7.", "It reads 7.", "7"],
        "courtesy_answer": [
            "Thanks for waiting, the mill stands on the Essle.",
            "It is the Essle, let me know if you need more.",
            "Hello, Goodbye was sung by the Beatles.",
        ],
    }.items(),
)
def test_the_answer_is_what_was_said(name, answers):
    episodes = read_episodes(LOGS / f"{name}.jsonl")
    assert [choose_target(x, "answer").text for x in episodes] == answers


def test_no_name_of_a_tool_earns_credit_for_the_answer():
    for episode in read_episodes(LOGS / "reply_then_call.jsonl"):
        assert 1 not in choose_target(episode, "gold").turns
