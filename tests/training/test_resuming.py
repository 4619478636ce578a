"""What may change when a run resumes, and what an earlier format's run keeps."""

import dataclasses
import json
import shutil

import pytest

from credax._core.code import code_digest
from credax.training import load_run, train
from tests.support import small_config, write_lines
from tests.tasks.tools.support import APPENDS, add, calls, says, says_answer


def records(count):
    script = [calls(("add", {"a": 2})), says("3")]
    return [
        {"prompt": f"Add {n}.", "answer": 3, "demonstration": script}
        for n in range(count)
    ]


@pytest.fixture
def config(tiny_checkpoint, tmp_path):
    options = {"tools": [add], "reward": says_answer, "chat_template": APPENDS}
    options |= {"max_turns": 2, "max_action_tokens": 80, "result_tokens": 16}
    options["train_files"] = [write_lines(tmp_path / "train.jsonl", records(10))]
    return small_config(
        task="tools",
        task_options=options,
        method="grpo",
        model={"pretrained": tiny_checkpoint},
        warm_start={"steps": 0},
        steps=0,
        batch_size=1,
        group_size=2,
    )


def with_options(config, **options):
    return dataclasses.replace(config, task_options=config.task_options | options)


def prompts(task):
    return {example.record["prompt"] for example in task._examples}


@pytest.mark.slow
def test_patience_may_change_and_a_reward_only_on_request(config, tmp_path):
    train(config, folder := tmp_path / "run", quiet=True)
    patient = dataclasses.replace(
        with_options(config, timeout=99.0, concurrency=1),
        micro_batch_size=1,
        model=dataclasses.replace(config.model, remat=True),
        eval=dataclasses.replace(config.eval, batch_size=1),
    )
    train(patient, folder, quiet=True)

    stored = json.loads((folder / "run.json").read_text())
    assert stored["source"]["the reward"] == code_digest(says_answer)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(says_answer, "__code__", (lambda answer, record: 1).__code__)
        with pytest.raises(
            ValueError, match=r"the reward changed .*--accept_changed_code"
        ):
            train(config, folder, quiet=True)
        train(config, folder, quiet=True, accept_changed_code=True)
        train(config, folder, quiet=True)
    accepted = json.loads((folder / "run.json").read_text())["accepted_changes"]
    assert accepted == [{"after_step": 0, "changed": ["the reward"]}]

    del stored["source"]
    stored["code"] = {"the reward": "8a4bda10101c6c93"}  # As 0.1.0 wrote it.
    (folder / "run.json").write_text(json.dumps(stored))
    train(config, folder, quiet=True)
    assert "the reward" in json.loads((folder / "run.json").read_text())["source"]


@pytest.mark.slow
def test_no_edit_of_the_data_brings_a_trained_prompt_into_evaluation(config, tmp_path):
    trained = prompts(train(config, tmp_path / "run", quiet=True).task)
    for edited in (records(11), records(300), records(300)[5:]):
        write_lines(tmp_path / "train.jsonl", edited)
        assert not trained & prompts(load_run(tmp_path / "run").task.held_out)
    write_lines(tmp_path / "train.jsonl", [{"prompt": x} for x in trained])
    with pytest.raises(ValueError, match="what it held out is not known"):
        load_run(tmp_path / "run").evaluate()


@pytest.mark.slow
def test_a_run_that_named_its_dtype_has_a_default_folder_of_its_own(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    plain = small_config(steps=0, warm_start={"steps": 0})
    narrow = dataclasses.replace(plain.model, dtype="bfloat16")
    first = train(dataclasses.replace(plain, model=narrow), quiet=True)
    assert train(plain, quiet=True).workdir != first.workdir


@pytest.mark.slow
def test_a_run_of_format_1_keeps_its_split_and_its_rates(config, tmp_path):
    rate = dataclasses.replace(config.optimizer, learning_rate=3e-4)
    then = dataclasses.replace(with_options(config, held_out_share=0), optimizer=rate)
    old = train(then, folder := tmp_path / "run", quiet=True)
    for name, edit in [
        ("run.json", lambda x: x.update(format_version=1)),
        ("config.json", lambda x: x["task_options"].pop("held_out_share")),
    ]:
        edit(stored := json.loads((folder / name).read_text()))
        (folder / name).write_text(json.dumps(stored))

    assert prompts(load_run(folder, config=config).task) == prompts(old.task)
    for _ in range(2):
        resumed = train(config, folder, quiet=True)
        assert resumed.config.optimizer.learning_rate == 3e-4
        assert (
            prompts(resumed.task) == prompts(old.task) and len(prompts(old.task)) == 9
        )
    write_lines(tmp_path / "train.jsonl", records(11))
    with pytest.raises(ValueError, match="what it held out is not known"):
        load_run(folder).evaluate()


@pytest.mark.slow
def test_a_run_of_format_1_keeps_its_loss_in_its_default_folder(
    format_1, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "runs" / "hops-dr_grpo-seed0-abcdef"
    shutil.copytree(format_1 / "format1", folder)
    stored = json.loads((folder / "config.json").read_text())
    stored |= {"method": "dr_grpo", "method_options": {}}
    (folder / "config.json").write_text(json.dumps(stored))
    del stored["loss"]["aggregation"]
    run = train(small_config(**stored), quiet=True)
    assert (run.workdir.name, run.config.loss.aggregation) == (
        folder.name,
        "token_mean",
    )


@pytest.mark.slow
def test_a_warm_start_with_a_tool_down_is_neither_learnt_nor_kept(
    config, tmp_path, capsys
):
    down = set()

    def add(a: int):
        if down:
            raise ConnectionError(down.pop())
        return a + 1

    start = dataclasses.replace(config.warm_start, steps=2, batch_size=2)
    config = dataclasses.replace(with_options(config, tools=[add]), warm_start=start)
    down.update(range(99))
    with pytest.raises(ValueError, match="failed in each of the last 4 demonstrations"):
        train(config, tmp_path / "a", cache_dir=tmp_path)
    for name, failures, said in [
        ("b", [1], "left out 1 demonstrations"),
        ("c", [], ""),
        ("d", [], "2 of 2 steps found"),
    ]:
        down.clear()
        down.update(failures)
        train(config, tmp_path / name, cache_dir=tmp_path)
        err = capsys.readouterr().err
        assert said in err and ("steps found" in err) == (name == "d")


def test_a_prompt_that_is_too_long_is_named(config, tmp_path):
    write_lines(tmp_path / "train.jsonl", [*records(10), {"prompt": "long " * 9000}])
    with pytest.raises(ValueError, match=r"longest prompt .*train.jsonl, line 11\)"):
        train(config, tmp_path / "run")


@pytest.mark.slow
def test_only_a_run_of_0_1_0_may_carry_on_with_other_data(config, tmp_path):
    train(config, folder := tmp_path / "run", quiet=True)
    write_lines(tmp_path / "train.jsonl", records(11))
    with pytest.raises(ValueError, match="the data changed"):
        train(config, folder, quiet=True, accept_changed_code=True)
    stored = json.loads((folder / "run.json").read_text())
    stored["code"] = stored.pop("source")
    (folder / "run.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=r"the data changed.*--accept_changed_code"):
        train(config, folder, quiet=True)
    train(config, folder, quiet=True, accept_changed_code=True)
    accepted = json.loads((folder / "run.json").read_text())["accepted_changes"]
    assert accepted == [{"after_step": 0, "changed": ["the data"]}]
