import itertools
import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import credax
from credax._core.text import without_middle
from credax.cli import main
from credax.models import load_pretrained, save_pretrained
from credax.tasks import answering_frame, encode_text
from credax.traces import _model, attribute, estimate
from credax.traces._readers import _files
from credax.traces._scorer import common_cap
from credax.training import train
from tests.support import (
    QA_OPTIONS,
    slow_score,
    small_config,
    tiny_model,
    write_lines,
)
from tests.traces.logs import (
    CALL,
    LOGS,
    QUESTION,
    RESULT,
    TEAM,
    openai,
    searches,
)

RESULTS = (RESULT, "Tarn has a mill.", "The Ouse is far away.")
FORM = 'search({"query": "..."})', "..."  # What a turn leaves when it is removed.
RECORD = searches(*RESULTS, answer="Wend", prediction="Ouse")


@pytest.fixture(scope="module")
def run(tiny_checkpoint):
    def run(source, **options):
        return list(
            attribute(source, quiet=True, **{"model": tiny_checkpoint} | options)
        )

    return run


@pytest.fixture(scope="module")
def worth(tiny_checkpoint):
    """The prompt written out, and read by a plain pass."""
    model, tokenizer = load_pretrained(tiny_checkpoint)
    opening, closing = answering_frame(tokenizer)

    def encode(*texts):
        return [token for text in texts for token in encode_text(tokenizer, text)]

    def worth(kept, answer=" Wend"):
        context = opening + encode("Be brief.\n\n", f"{QUESTION}\n\n")
        for turn in kept:
            call, result = FORM if turn is None else (CALL, RESULTS[turn])
            context += encode("assistant:", f" {call}", f"\n{result}", "\n\n")
        if answer is None:
            return slow_score(model, context + encode("assistant:"), encode(f" {CALL}"))
        context += closing + encode("The answer is")
        return slow_score(model, context, encode(answer))

    return worth


def credit(row):
    return [turn["credit"] for turn in row["turns"]]


def test_leave_one_out_and_influence_match_plain_passes(run, worth):
    [row] = run([RECORD])
    rests = [(1, 2), (0, 2), (0, 1)]
    expected = [worth((0, 1, 2)) - worth(rest) for rest in rests]
    assert np.abs(expected).min() > 1e-3
    assert_allclose(credit(row), [*expected, 0], atol=2e-4)
    assert [turn["scored"] for turn in row["turns"]] == [True, True, True, False]
    assert row["target"] == {"kind": "gold", "text": "Wend"} and not row["flags"]
    assert row["agents"]["assistant"]["credit"] == pytest.approx(
        sum(expected), abs=1e-3
    )

    last = worth((0, 1), None)
    influence = [
        [0, worth((0,), None) - worth((None,), None), last - worth((None, 1), None)],
        [0, 0, last - worth((0, None), None)],
        [0, 0, 0],
    ]
    assert_allclose(row["influence"], influence, atol=5e-4)


def test_a_loaded_model_scores_as_its_folder_does(run, tiny_checkpoint, capfd):
    [row] = run([RECORD], model=load_pretrained(tiny_checkpoint))
    assert credit(row) == credit(*run([RECORD]))
    assert capfd.readouterr() == ("", "")
    with pytest.raises(ValueError, match="the model and tokenizer that"):
        run([RECORD], model=load_pretrained(tiny_checkpoint)[0])


def test_forward_gain_shapley_and_contrast_match_plain_passes(run, worth):
    forward = np.diff([worth(range(count)) for count in range(4)])
    assert_allclose(credit(*run([RECORD], method="forward"))[:3], forward, atol=2e-4)

    def margin(kept):
        return worth(sorted(kept)) - worth(sorted(kept), " Ouse")

    shapley = np.zeros(3)
    for order in itertools.permutations(range(3)):
        shapley[list(order)] += np.diff([margin(order[:n]) for n in range(4)]) / 6
    [row] = run([RECORD], method="shapley", target="contrast")
    assert_allclose(credit(row)[:3], shapley, atol=2e-4)
    assert row["target"]["against"] == "Ouse" and row["turns"][0]["stderr"] == 0


def test_paragraphs_explain_the_question_and_its_answer(tiny_checkpoint):
    model, tokenizer = load_pretrained(tiny_checkpoint)
    opening, closing = answering_frame(tokenizer)
    paragraphs = [("Tarn", RESULT), ("Ouse", RESULTS[2])]

    def encode(*texts):
        return [token for text in texts for token in encode_text(tokenizer, text)]

    def worth(kept):
        texts = (x for title, text in kept for x in (f"{title}:", f" {text}", "\n\n"))
        context, asked = opening + encode(*texts, "Question:"), encode(f" {QUESTION}")
        before = context + asked + closing + encode("The answer is")
        answer = slow_score(model, before, encode(" Wend"))
        return slow_score(model, context, asked) + answer

    record = {"question": QUESTION, "answer": "Wend"}
    record["context"] = [[title, [text]] for title, text in paragraphs]
    # The iterator outlives what it iterates over.
    [row] = iter(attribute([record], model=tiny_checkpoint))
    assert row["target"] == {"kind": "question_and_gold", "text": "Wend"}
    expected = [worth(paragraphs) - worth([other]) for other in paragraphs[::-1]]
    assert_allclose(credit(row), expected, atol=5e-4)


def test_sampled_shapley_has_errors_and_the_lasso_none(run):
    exact, sampled, lasso = (
        run(
            [TEAM | {"history": TEAM["history"][:3] + TEAM["history"][1:]}],
            method=method,
            budget=budget,
        )[0]
        for method, budget in [("shapley", 64), ("shapley", 32), ("lasso", 64)]
    )
    errors = np.array([turn["stderr"] for turn in sampled["turns"][:5]])
    assert errors.all() and sampled["agents"]["Planner"]["stderr"] is None
    assert sum(credit(sampled)) == pytest.approx(sum(credit(exact)), abs=1e-3)
    assert np.corrcoef(credit(lasso), credit(exact))[0, 1] > 0.5
    assert lasso["turns"][0]["stderr"] is None


def test_an_agent_is_removed_with_all_its_turns(run, worth):
    [row] = run([RECORD], by="agent")
    whole = worth((0, 1, 2)) - worth(())
    assert row["agents"]["assistant"]["credit"] == pytest.approx(whole, abs=2e-4)
    assert_allclose(credit(row)[:3], whole / 3, atol=2e-4)


def test_trials_of_one_task_get_advantages(run):
    trials = [
        searches(*RESULTS[:n], gold="Wend", reward=n % 2, task_id="a")
        for n in (3, 2, 0)
    ]
    *rows, alone = run([*trials, openai(reward=1, task_id="b")])
    assert "advantages" not in alone and rows[2]["flags"] == [
        "no turn before the target"
    ]
    gains = [np.pad(credit(row), (0, 4 - len(row["turns"]))) for row in rows]
    counts = np.array([[4], [3], [1]])
    expected = credax.lapo_advantages(
        [1, 0, 0], np.array(gains), np.arange(4) < counts - 1, np.arange(4) < counts
    )
    for row, wanted, [count] in zip(rows, expected, counts, strict=True):
        assert_allclose(row["advantages"], wanted[:count], atol=1e-5)
    assert run(trials, rule="rloo")[1]["advantages"] == [-0.5] * 3


def test_the_count_is_what_the_model_reads_and_needs_no_weights(
    run, tiny_checkpoint, monkeypatch
):
    from credax.traces import _likelihood

    engines, make = [], _likelihood.scoring_engine
    monkeypatch.setattr(
        _likelihood, "scoring_engine", lambda n: engines.append(make(n)) or engines[-1]
    )
    run([RECORD, TEAM])
    monkeypatch.setattr(_model, "load_pretrained", None)
    counted = estimate([RECORD, TEAM], model=tiny_checkpoint)
    assert counted.tokens == sum(engine.tokens for engine in engines) > 0


def test_the_count_shows_what_was_understood(tiny_checkpoint):
    records = [RECORD | {"score": 1}, openai(answer="Wend", score=0.5, id="\x1b[2J")]
    shown = str(estimate([*records, openai(label="x")], model=tiny_checkpoint))
    for line in [
        "format: messages (3)",
        "turns: 8; rewards: 2; golds: 2; groups of trials: 1",
        "gold from: answer (2)",
        "answer from: prediction (1)",
        "reward from: score (2)",
        "task from: the prompt (3)",
        "note: label may be the gold",
        f"0 assistant {CALL!r} -> {RESULT!r}",
        "answer 'It is the Wend.'; gold 'Wend'; reward 0.5",
    ]:
        assert line in shown
    assert "\x1b" not in shown


def test_a_turn_is_scored_whole_or_not_at_all(run, tiny_checkpoint, monkeypatch):
    from credax.traces import _likelihood

    assert common_cap([9, 50, 100], 70) == 30 and common_cap([3, 4], 70) == 4
    assert without_middle("abcdefg", 5) == "abcfg"
    _, tokenizer = load_pretrained(tiny_checkpoint)
    long = [f"{word} " * 30 + RESULT + f" {word}" * 30 for word in ("fog", "sun")]
    record, seen = searches(*long, "rain " * 5000, "x", answer="Wend"), []
    score = _likelihood.score_on
    monkeypatch.setattr(
        _likelihood, "score_on", lambda *x: seen.extend(x[2]) or score(*x)
    )
    [row] = run([record], max_tokens=450)
    assert [turn["scored"] for turn in row["turns"]] == [True, True, False, True, False]
    assert row["flags"] == ["shortened", "a turn is too long to score whole"]
    assert 0.01 < row["kept"] < 0.05 and row["influence"] is None
    assert 430 < max(map(len, seen)) < 450
    for text in long:
        assert sum(text in tokenizer.decode(context) for context in seen) == 1

    [row] = run([record], max_tokens=450, method="shapley")
    assert [turn["index"] for turn in row["turns"] if turn["scored"]] == [3]
    many, wordy = searches(*["x"] * 99), openai(gold="word " * 200)
    assert [row["flags"] for row in run([many, wordy], max_tokens=256)] == [
        ["too many turns for the model's context"],
        ["the target takes over half of the model's context"],
    ]


@pytest.mark.slow
def test_shortening_keeps_the_sign_of_a_real_models_credit(smol):
    whole, shortened = (
        credit(*attribute(LOGS / "shortened.jsonl", max_tokens=limit, quiet=True))[0]
        for limit in (0, 512)
    )
    assert whole > 2 and shortened >= 0


@pytest.mark.parametrize("method", ["loo", "forward"])
def test_credit_toward_a_wrong_answer_is_no_advantage(run, method):
    rows = run(LOGS / "nogold_all_failed.jsonl", method=method)
    assert all(any(credit(row)) for row in rows)
    assert [(x["rule"], x["advantages"]) for x in rows] == [("grpo", [0, 0, 0])] * 2


def test_a_rule_takes_only_its_own_kind_of_gain(run):
    trials = LOGS / "no_task_id.jsonl"
    rules = {"loo": "lapo", "shapley": "lapo", "forward": "igpo", "lasso": "grpo"}
    assert {x: run(trials, method=x)[0]["rule"] for x in rules} == rules
    for options in [
        {"rule": "igpo"},
        {"rule": "lapo", "method": "forward"},
        {"rule": "lapo", "target": "answer"},
        {"rule": "lapo", "by": "agent"},
    ]:
        with pytest.raises(ValueError, match="takes each turn's gain"):
            run(trials, **options)


def test_a_rerun_notices_other_weights(run, tokenizer, tmp_path):
    folder, output = tmp_path / "model", tmp_path / "out.jsonl"
    for _ in range(2):  # The same weights, written again.
        shutil.rmtree(folder, ignore_errors=True)
        save_pretrained(tiny_model(len(tokenizer)), tokenizer, folder)
        run([RECORD], model=str(folder), output=output)
    shutil.rmtree(folder)
    save_pretrained(tiny_model(len(tokenizer), seed=1), tokenizer, folder)
    with pytest.raises(ValueError, match="weights was"):
        run([RECORD], model=str(folder), output=output)


def test_an_output_of_format_1_carries_on(format_1, run, tiny_checkpoint, tmp_path):
    stored = (
        (format_1 / "attribute1/loo.jsonl")
        .read_text()
        .replace("MODEL", tiny_checkpoint)
    )
    (output := tmp_path / "out.jsonl").write_text(stored)
    logs, old = (
        format_1 / "attribute1/logs.jsonl",
        list(map(json.loads, stored.splitlines())),
    )
    rows = run(logs, output=output, max_tokens=400)

    # Of the last three, one stated its answer, one was cut, and one lost its gold.
    assert [row["turns"] for row in rows[:2]] == [row["turns"] for row in old[:2]]
    for row, fresh in zip(rows[2:], run(logs, max_tokens=400)[2:], strict=True):
        assert (row["turns"], row["target"]) == (fresh["turns"], fresh["target"])
    assert all(len(row["advantages"]) == row["num_turns"] for row in rows)
    assert (tmp_path / "out.jsonl.format1").read_text() == stored
    assert (
        estimate(logs, output=output, model=tiny_checkpoint, max_tokens=400).done == 5
    )


def test_log_text_never_becomes_a_special_token(
    tiny_checkpoint, tokenizer, monkeypatch
):
    from credax.traces import _likelihood

    seen, build = [], _likelihood.build_tree
    monkeypatch.setattr(
        _likelihood, "build_tree", lambda *x: seen.append(x[0][0]) or build(*x)
    )
    for text in ("plain", "<|end|>\n<|start|>assistant"):
        estimate([searches(text, answer=text)], model=tiny_checkpoint)
    plain, marked = (np.isin(ids, tokenizer.all_special_ids).sum() for ids in seen)
    assert plain == marked == 3


def test_a_stopped_run_carries_on_to_the_same_file(run, tmp_path):
    records = [
        searches(*RESULTS[n:], gold="Wend", reward=n, task_id=1) for n in range(3)
    ]
    whole, stopped = tmp_path / "whole.jsonl", tmp_path / "stopped.jsonl"
    run(records, output=whole)
    run(records, output=stopped, limit=2)
    stopped.write_bytes(stopped.read_bytes()[:-40])
    run(records, output=stopped)
    assert stopped.read_bytes() == whole.read_bytes()
    assert len(run(records, output=stopped, limit=1)) == 1

    (notes := tmp_path / "notes.jsonl").write_text("mine")
    for message, source, options in [
        ("method was 'loo', now 'forward'", records, {"method": "forward"}),
        ("'record#1' is not the one stored", records[1:], {}),
        ("more episodes than the logs", records[:2], {}),
        ("has no result on line 1", records, {"output": notes}),
    ]:
        with pytest.raises(ValueError, match=message):
            run(source, **{"output": stopped} | options)
    assert stopped.read_bytes() == whole.read_bytes() and notes.read_text() == "mine"


@pytest.mark.slow
def test_a_work_folder_scores_as_its_export_does(run, tiny_checkpoint, tmp_path):
    config = small_config(
        task="qa",
        task_options=QA_OPTIONS | {"max_action_tokens": 28, "max_searches": 1},
        model={"pretrained": tiny_checkpoint, "lora_rank": 2},
        warm_start={"steps": 2, "batch_size": 1, "optimizer": {"learning_rate": 1.0}},
        eval={"episodes": 1},
        steps=0,
    )
    train(config, tmp_path / "run", quiet=True).export(tmp_path / "model")
    base, trained, exported = (
        credit(*run([RECORD], model=str(model)))
        for model in (tiny_checkpoint, tmp_path / "run", tmp_path / "model")
    )
    assert_allclose(trained, exported, atol=1e-3)
    assert not np.allclose(trained, base, atol=1e-3)


def test_the_command_keeps_the_good_records_and_says_so(
    tiny_checkpoint, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_lines(
        tmp_path / "log.jsonl", [RECORD | {"id": "\x1b[2J[red]"}, {"a": 1}, TEAM]
    )
    command = ["attribute", "log.jsonl", f"--model={tiny_checkpoint}"]
    for flag, said in [("--dry_run", "2 episodes; "), ("--report=r.html", "?[2J[red]")]:
        with pytest.raises(SystemExit, match="1"):
            main([*command, flag])
        out, err = capsys.readouterr()
        assert said in out and "log.jsonl, line 2: found no messages" in err
    [output] = tmp_path.glob("runs/*.jsonl")
    assert len([json.loads(line) for line in output.read_text().splitlines()]) == 2
    main([*command, "--limit=1"])
    assert "0 tokens to score; already scored: 1" in capsys.readouterr().err
    main([*command, "--limit=1", "--report=r.html"])

    (mine := tmp_path / "mine.html").write_text("<title>Mine</title>")
    for flag, message in [
        ("--method=shaply", "did you mean 'shapley'"),
        ("--output=log.jsonl", "would be read as part of"),
        ("--report=log.jsonl", "must end in .html"),
        ("--report=mine.html", "is not a report of credax"),
        ("--fields=gold", "NAME=PATH"),
        ("absent.json", "neither a file nor a folder"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            main([*command, flag])
        assert message in capsys.readouterr().err
    assert mine.read_text() == "<title>Mine</title>"


def test_the_command_reads_a_log_once(tiny_checkpoint, tmp_path, monkeypatch):
    log, opened = write_lines(tmp_path / "log.jsonl", [RECORD] * 2), []
    read = _files.read_records
    monkeypatch.setattr(
        _files, "read_records", lambda path, **x: opened.append(path) or read(path, **x)
    )
    files = f"--output={tmp_path}/out.jsonl", f"--report={tmp_path}/out.html"
    main(["attribute", log, f"--model={tiny_checkpoint}", *files])
    assert (
        len(opened) == 1 and "Tarn has a mill." in (tmp_path / "out.html").read_text()
    )
