import json
import shutil

import pytest

from credax.cli import main
from credax.traces import attribute
from tests.support import completion, stand_in, write_lines
from tests.traces.logs import LOGS, STORED, TEAM, openai, searches


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CREDAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def blame(source, server, **options):
    options |= {"method": "blame", "judge_url": server.url, "model": "m"}
    return attribute(source, quiet=True, **options)


def prompt_of(body):
    return body["messages"][0]["content"]


@pytest.mark.parametrize(("search", "calls"), [("bisect", 2), ("linear", 4)])
def test_blame_names_the_first_turn_that_the_judge_finds_wrong(search, calls):
    def judge(body):
        return completion("yes" if "Ouse" in body["messages"][0]["content"] else "no")

    with stand_in(judge) as server:
        options = {"judge_url": server.url, "model": search, "search": search}
        result = attribute([TEAM, openai(reward=1)], method="blame", **options)
    failed, succeeded = result
    assert failed["blame"] == {"index": 2, "agent": "Scout", "message": 3}
    assert len(server.requests) == 1 + calls
    assert succeeded["flags"] == ["the run succeeded"]
    summary = result.summary()
    assert next(iter(summary["agents"])) == "Scout"
    assert summary["blamed_by_quarter"] == [0, 1, 0, 0]


def test_a_local_judge_gets_a_prompt_that_fits(tiny_checkpoint):
    asked, *rest = TEAM["history"]
    history = [asked | {"content": "map " * 9000}, *rest]
    options = {"method": "blame", "max_tokens": 700, "model": tiny_checkpoint}
    [row] = attribute([TEAM | {"history": history}], **options)
    assert row["flags"] == ["shortened"] and 0 < row["kept"] < 0.05
    assert sum(turn["credit"] for turn in row["turns"]) == -1


def test_the_turn_that_the_judge_is_asked_about_is_whole():
    results = [f"{word} " * 500 for word in ("fog", "sun", "ice")]
    records = [searches(*results, reward=0), searches("x" * 9000, reward=0)]
    with stand_in(lambda body: completion("no")) as server:
        fits, huge = blame(records, server, max_tokens=1000, search="linear")
    prompts = sorted(
        map(prompt_of, server.requests[1:]), key=lambda x: x.split("\n")[-2]
    )
    for prompt, result in zip(prompts, results, strict=True):
        assert result.strip() in prompt and len(prompt) <= 3000
    assert fits["flags"] == ["shortened"]
    assert huge["flags"] == ["a turn is too long to score whole"]


def test_success_respects_the_scale_and_the_sign():
    with stand_in(lambda body: completion("no")) as server:
        for name in ("score_1_to_5.jsonl", "numeric_answers.jsonl"):
            assert all("blame" in row for row in blame(LOGS / name, server))
        graded = [openai(score=1), openai(score=5)]
        with pytest.raises(ValueError, match="--max_reward=NUMBER"):
            blame(graded, server, output="out.jsonl")
        for scale, blamed in [(5, [True, False]), (1, [False, False])]:
            rows = blame(graded, server, output="out.jsonl", max_reward=scale)
            assert ["blame" in row for row in rows] == blamed


def test_an_episode_whose_verdict_failed_is_not_done(tmp_path, capsys):
    def judge(body):
        short = body.get("max_completion_tokens", 0) < 99 and "Ouse" in prompt_of(body)
        return completion("Yes, unless", "length") if short else completion("no")

    write_lines(tmp_path / "log.jsonl", [TEAM, openai(reward=0)])
    with stand_in(judge) as server:
        command = ["attribute", "log.jsonl", "--method=blame", "--model=m"]
        command.append(f"--judge_options.url={server.url}")
        with pytest.raises(SystemExit, match="1"):
            main(command)
        out, err = capsys.readouterr()
        assert "Scored 1 of 2" in out and "Planner" not in out
        assert "raise judge_options.max_tokens" in err
        main([*command, "--judge_options.max_tokens=99"])
    [output] = tmp_path.glob("runs/*.jsonl")
    rows = list(map(json.loads, output.read_text().splitlines()))
    assert [row["blame"]["index"] for row in rows] == [4, 1]
    assert "already scored: 1" in capsys.readouterr().err


def test_a_failed_verdict_that_format_1_stored_is_asked_again(tmp_path):
    output = shutil.copy(STORED / "blame.jsonl", tmp_path)
    with stand_in(lambda body: completion("yes")) as server:
        rows = list(blame(STORED / "logs.jsonl", server, output=output, limit=3))
    assert all("Fog." in prompt_of(body) for body in server.requests[1:])
    assert [row.get("blame", {}).get("index") for row in rows] == [None, 0, 2]
    assert not rows[1]["flags"]
