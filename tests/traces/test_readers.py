import dataclasses
import gzip
import json
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from credax.traces import Turn, read_episodes
from credax.traces._readers import _files
from credax.traces._targets import choose_target
from tests.support import FIXTURES, data_folder, write_lines
from tests.traces import logs
from tests.traces.logs import CALL, LOGS, QUESTION, REPLY, RESULT, openai, searches


def one(*records, **options):
    [episode] = read_episodes(list(records), **options)
    return episode


def read(path):
    errors = []
    return list(read_episodes(path, on_error=errors.append)), list(map(str, errors))


@pytest.mark.parametrize(
    "records",
    [
        [openai()],
        [openai()["messages"]],
        [{"messages": json.dumps(openai()["messages"])}],
        [{"model": "m", "results": [{"trace": openai()}]}],
        [logs.ANTHROPIC],
        [logs.SHAREGPT],
        [logs.RESPONSES],
        logs.OTLP,
        [logs.JAEGER],
        [logs.SDK],
    ],
)
def test_every_form_of_one_run_gives_the_same_turns(records, tmp_path):
    [episode] = read_episodes(write_lines(tmp_path / "log.jsonl", records))
    assert (episode.system, episode.prompt) == ("Be brief.", QUESTION)
    assert [dataclasses.replace(turn, message=None) for turn in episode.turns] == [
        Turn(agent="assistant", action=CALL, observation=RESULT, calls=True),
        Turn(agent="assistant", action=REPLY),
    ]


def test_a_teams_turns_keep_the_logs_numbers_and_names():
    episode = one(logs.TEAM)
    assert [turn.agent for turn in episode.turns][:3] == ["Planner", "Planner", "Scout"]
    assert [turn.message for turn in episode.turns] == list(range(1, 6))
    assert (episode.gold, episode.reward) == (("Wend",), 0)
    named = [{"role": "user", "name": name, "content": "x"} for name in "AB"]
    assert [turn.agent for turn in one({"history": named}).turns] == ["A", "B"]


@pytest.mark.parametrize(
    "starts",
    [
        ("9.75", "10.25", "11.5"),
        ("2026-01-01T00:00:01Z", "2026-01-01T00:00:01.500Z", "2026-01-01T00:00:05Z"),
    ],
)
def test_spans_are_ordered_by_time_however_many_decimals_it_has(starts):
    spans = [logs.otlp({"completion.0.content": x}, x, spanId=x) for x in starts]
    assert tuple(turn.action for turn in one(*spans[::-1]).turns) == starts


def test_a_span_belongs_to_the_nearest_agent_above_it():
    reply = {"completion.0.content": "x"}
    episode = one(
        logs.otlp({"agent.name": "Lead"}, 1, spanId="a"),
        logs.otlp({"agent.name": "Scout"}, 2, spanId="b", parentSpanId="a"),
        logs.otlp(reply, 3, spanId="c", parentSpanId="b"),
        logs.otlp(reply, 4, spanId="d", parentSpanId="a"),
        logs.otlp({}, 5, trace="a health check"),
    )
    assert [turn.agent for turn in episode.turns] == ["Scout", "Lead"]


@pytest.mark.parametrize(
    "rollout",
    [
        "<search>a</search><information>b</information><answer>c</answer>",
        "<search>a</search><information>b<answer>c</answer><|im_end|>\n<|endoftext|>",
        "<search>a</search><|begin_of_documents|>b<|end_of_documents|><answer>c</answer>",
        "<|im_start|>user\nUse <information> and <answer> x </answer>.<|im_end|>\n"
        "<|im_start|>assistant\n<search>a</search><information>b</information>"
        "<answer>c</answer>",
        "Use <information>, and <answer> Beijing </answer>. Question: what?\n"
        "<search>a</search><information>b</information><answer>c</answer>",
    ],
)
def test_a_tagged_rollout_is_cut_at_its_results(rollout):
    episode = one({"solution_string": rollout, "golden_answers": "['Hyde' \"O'Neil\"]"})
    assert [(turn.action, turn.observation) for turn in episode.turns] == [
        ("<search>a</search>", "b"),
        ("<answer>c</answer>", ""),
    ]
    assert episode.gold == ("Hyde", "O'Neil")


def test_a_questions_turns_are_its_paragraphs():
    record = json.loads((FIXTURES / "train.json").read_bytes())[0]
    episode = next(read_episodes(FIXTURES / "train.json"))
    assert [turn.agent for turn in episode.turns] == [x[0] for x in record["context"]]
    assert (episode.prompt, episode.gold) == (record["question"], (record["answer"],))


def test_a_decompositions_turns_are_its_innermost_steps():
    ages = [{"question": "Age of Ash?", "answer": 4}, {"question": "Of Elm?"}]
    steps = [
        {"question": "Which mills?", "answer": ["Ash", "Elm"], "decomposition": []}
    ]
    steps.append({"question": "Ages?", "answer": {"Ash": 4}, "decomposition": ages})
    record = {"question": "Old?", "answer": {"Ash": False, "Elm": [True, 9]}}
    episode = one(record | {"decomposition": steps})
    assert (episode.prompt, episode.gold) == ("Old?", ("Ash: no; Elm: yes, 9",))
    actions = ["Which mills? Ash, Elm", "Age of Ash? 4", "Of Elm?"]
    assert [turn.action for turn in episode.turns] == actions
    with pytest.raises(ValueError, match="needs a 'question'"):
        one(record | {"decomposition": ["Which mills?"]})


def test_fields_can_be_named():
    said = [{"who": "user", "said": "Hi"}, {"who": "ai", "said": 42}]
    record = {"run": {"log": said}, "labels": [{"answer": 7.0}], "pay": " 0.5"}
    fields = {"messages": "run.log", "gold": "labels.0.answer", "reward": "pay"}
    episode = one(record, fields=fields | {"agent": "who", "content": "said"})
    assert (episode.gold, episode.reward, episode.turns[0].action) == (
        ("7",),
        0.5,
        "42",
    )
    with pytest.raises(ValueError, match=r"nor any format .* in \['run', "):
        one(record)
    with pytest.raises(ValueError, match="did you mean 'gold'"):
        one(record, fields={"gould": "x"})
    with pytest.raises(ValueError, match="no record has 'lable'"):
        one(openai(), fields={"gold": "lable"})
    assert one(openai(score="good")).notes == (
        "score is not a number, so it is not the reward",
    )
    with pytest.raises(ValueError, match="the reward must be a number"):
        one(openai(score="good"), fields={"reward": "score"})


def test_other_ways_to_hold_messages_give_the_same_turns():
    messages, plain = openai()["messages"], one(openai())
    kinds = {"user": "human", "assistant": "ai"}
    wrapped = [
        {"type": kinds.get(m["role"], m["role"]), "data": m | {"role": None}}
        for m in messages
    ]
    for record in (wrapped, {"prompt": messages[:2], "completion": messages[2:]}):
        assert one(record).turns == plain.turns and one(record).prompt == QUESTION
    both = {"question": "Q", "answer": "Wend", "a": [openai()], "b": [messages]}
    assert [(x.task, x.gold) for x in read_episodes([both])] == [("Q", ("Wend",))] * 2


def test_thoughts_and_hosted_tools_keep_their_text():
    found = {"type": "city", "name": "Tarn"}
    episode = one(
        [
            {"role": "user", "content": [{"type": "image_url", "image_url": "x"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            {"type": "mcp_call", "name": "find", "arguments": "{}", "output": found},
            {"type": "web_search_call", "action": logs.QUERY},
            {"role": "assistant", "content": REPLY, "reasoning_content": "So"},
        ]
    )
    assert episode.prompt == "[image_url]"
    assert [(turn.action, turn.observation) for turn in episode.turns] == [
        ("<think>Hm</think>\nfind({})", json.dumps(found)),
        ('web_search_call({"query": "Tarn"})', ""),
        (f"<think>So</think>\n{REPLY}", ""),
    ]
    assert choose_target(episode, "answer").text == REPLY


def test_a_hint_leads_to_the_right_reading_or_is_not_given():
    messages = openai()["messages"]
    renamed = [{"who": m["role"], "said": m["content"]} for m in messages[1::3]]
    for record, expected in [
        ({"run": {"log": messages}}, one(messages)),
        ({"messages": renamed}, one(messages[1::3])),
    ]:
        with pytest.raises(ValueError, match="use --fields=") as refusal:
            one(record)
        pairs = str(refusal.value).partition("--fields=")[2].split(",")
        assert one(record, fields=dict(x.split("=") for x in pairs)) == expected
    steps = [{"source": "user", "message": "Hi"}, {"source": "agent", "calls": []}]
    for record in ({"log": steps}, {"messages": steps}, {"log": messages[2:]}):
        with pytest.raises(ValueError) as refusal:
            one(record)
        assert "--fields" not in str(refusal.value)


def test_a_gold_answer_is_taken_or_its_field_is_named():
    *taken, label = read_episodes(LOGS / "gold_dict.jsonl")
    assert [episode.gold for episode in taken] == [("Essle",)] * 4
    assert label.notes == ("label may be the gold; if it is, use --fields=gold=label",)
    assert one(openai(gold={"rivers": 2})).notes == (
        "gold is not text, so it is not the gold",
    )


def test_a_field_that_the_reward_contradicts_is_not_the_gold():
    [episode] = read_episodes(LOGS / "own_answer_field.jsonl")
    assert episode.gold == ("Essle",)
    failed = one(openai(answer="Wend", reward=0))
    assert not failed.gold and "answer is not the gold" in failed.notes[0]
    assert not one(openai(answer="Wend", score=1, max_score=5)).gold
    assert "meta.truth may be" in one(openai(meta={"truth": "Wend"})).notes[0]
    for record in (openai(answer="Wend", reward=1), openai(answer="Ouse", reward=0)):
        assert one(record).gold == (record["answer"],)


def test_trials_are_grouped_only_when_they_are_of_one_task():
    def count(source, **options):
        tasks = [episode.task for episode in read_episodes(source, **options)]
        assert all(tasks)
        return len(set(tasks))

    def dialogue(*said, **extra):
        roles = ["user", "assistant"] * len(said)
        texts = [text for x in said for text in (x, "Go on.")]
        messages = [
            {"role": r, "content": x} for r, x in zip(roles, texts, strict=True)
        ]
        return {"messages": messages} | extra

    assert count(LOGS / "no_task_id.jsonl") == 1
    assert count(two := LOGS / "same_task_id_two_benchmarks.jsonl") == 2
    assert count(two, fields={"task": "task_id"}) == 1
    assert count([openai(gold="Wend"), openai(gold="Ouse")]) == 2
    assert count([openai(task_id=1), openai(task_id=2)]) == 2
    assert count([openai(answer="Wend", reward=n) for n in (0, 1)]) == 1
    assert count([dialogue("Hi", "Book it"), dialogue("Hi", "Cancel it")]) == 2
    assert (
        count([dialogue(x, "Go", gold="yes") for x in ("Is 7 prime?", "Is 9 odd?")])
        == 2
    )
    assert count([dialogue(x, "Book it", task_id=3) for x in ("Hi", "Hello")]) == 1


def test_every_way_to_save_a_log_gives_the_same_episodes(tmp_path):
    records = [openai(id=str(n), reward=n, answer="Wend") for n in range(3)]
    lines = [json.dumps(record) for record in records]
    loose = [x | {"reward": str(x["reward"]), "more": None} for x in records]
    texts = {
        "windows.jsonl": "\ufeff" + "\r\n\r\n".join(lines),
        "array.json": "[\n" + ",\n".join(lines) + "\n]",
        "pretty.json": json.dumps(records, indent=2),
        "flat.json": "\n".join(json.dumps(x, indent=0) for x in records),
        "flat.jsonl": "\n".join(json.dumps(x, indent=0) for x in records),
        "loose.json": json.dumps(loose),
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "zipped.JSONL.GZ").write_bytes(gzip.compress("\n".join(lines).encode()))
    table = pyarrow.Table.from_pylist(records)
    pyarrow.parquet.write_table(table, tmp_path / "table.parquet")
    (tmp_path / "notes.txt").write_text("no log")
    assert list(read_episodes(tmp_path)) == list(read_episodes(records)) * 8


def test_a_bad_record_is_reported_with_its_line_and_the_rest_are_kept(tmp_path):
    good = json.dumps(openai()).encode()
    bad = {
        good[:30]: "not valid JSON",
        b'{"messages": [{"role": "user"},': "not valid JSON",
        b'{"messages": "\xff"}': "not UTF-8",
        b'{"messages": [{"content": "x"}]}': "message 0 has no role",
        b'{"messages": [{"role": "user"}]}': "no message has text",
        b'{"a":' * 65 + b"1" + b"}" * 65: "limit of 64 levels",
        b"[" * 100_000 + b"]" * 100_000: "not readable",
        json.dumps(searches(*["x"] * 1000)).encode(): "1,001 turns are past",
        json.dumps({"messages": "[" * 100_000}).encode(): "",
        b"Loading the model...": "not valid JSON",
        b"caf\xe9": "not UTF-8",
    }
    path = tmp_path / "log.jsonl"
    path.write_bytes(b"\n".join([good, *(x for line in bad for x in (line, good))]))
    episodes, errors = read(path)
    assert len(episodes) == len(bad) + 1
    for number, (error, cause) in enumerate(zip(errors, bad.values(), strict=True), 1):
        assert error.startswith(f"{path}, line {2 * number}:") and cause in error


@pytest.mark.parametrize(
    "junk", [b"Traceback:\n", b'{"messages": [\n', b"\xef\xbb\xbf"]
)
def test_junk_between_the_first_lines_takes_no_record_with_it(junk, tmp_path):
    good = json.dumps(openai()).encode() + b"\n"
    (path := tmp_path / "log.jsonl").write_bytes(junk + good + junk + good)
    episodes, errors = read(path)
    assert (len(episodes), len(errors)) == (2, 2 * junk.count(b"\n"))


def test_a_huge_value_and_a_cut_archive_keep_what_came_before(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "log.jsonl", [openai(), openai(more="x" * 5000)])
    monkeypatch.setattr(_files, "MAX_BYTES", 4000)
    [_], [error] = read(path)
    assert "line 2 is past the limit of 4,000 bytes" in error
    text = "".join(json.dumps(openai(id=str(3**n))) + "\n" for n in range(900))
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(text.encode())[:-5000])
    episodes, [error] = read(tmp_path / "cut.jsonl.gz")
    assert len(episodes) > 700 and "cannot read" in error


@pytest.mark.slow
def test_ten_times_the_lines_take_no_more_memory(tmp_path):
    def peak(count):
        path = write_lines(tmp_path / "log.jsonl", [searches("x" * 2000)] * count)
        tracemalloc.start()
        assert sum(1 for _ in read_episodes(path)) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(100) * 2 > peak(1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "count"),
    {
        "hotpotqa": 537,
        "2wikimultihopqa": 545,
        "musique": 310,
        "fanoutqa": 241,
        "who_and_when": 136,
        "tau_bench": 160,
        "agentprocessbench": 195,
        "r1_searcher": 1208,
        "search_r1": 678,
        "anthropic_blocks": 141,
        "sharegpt": 233,
        "otel_any_agent": 7,
        "otel_kagent": 4,
    }.items(),
)
def test_no_episode_of_the_public_logs_is_lost(folder, count):
    episodes = list(read_episodes(data_folder() / folder))
    assert len(episodes) == count
    assert all(episode.prompt and episode.turns for episode in episodes)
