import dataclasses
import json
import shutil
from pathlib import Path

import chex
import filelock
import jax
import numpy as np
import pytest
import torch
import transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from credax.methods import GRPO
from credax.training import load_run, train
from credax.training._experiment import Experiment
from credax.training._storage._checkpoints import Checkpoints
from credax.training._storage._workdir import Workdir, default_workdir
from credax.training._update import _backend
from tests.support import FIXTURES, QA_OPTIONS, small_config

pytestmark = pytest.mark.slow

NO_WARM_START = {"warm_start": {"steps": 0}, "task_options": {}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(small_config(), tmp_path_factory.mktemp("run"), quiet=True)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.workdir, tmp_path / "copy")


def assert_same_run(a, b):
    chex.assert_trees_all_equal(jax.tree.leaves(a.policy), jax.tree.leaves(b.policy))
    assert (a.workdir / "metrics.jsonl").read_bytes() == (
        b.workdir / "metrics.jsonl"
    ).read_bytes()


def test_the_work_folder(finished):
    rows = finished.metrics
    assert [row["step"] for row in rows] == [0, 1, 2, 3, 4]
    assert [row["step"] for row in rows if "eval/success" in row] == [0, 2, 4]
    assert rows[0]["eval/answered"] > rows[0]["before_warm_start/answered"]
    assert not any("second" in name for row in rows for name in row)
    config = json.loads((finished.workdir / "config.json").read_text())
    assert config["method_options"] == {
        "weight": 0.5,
        "gate": True,
        "direction": "backward",
    }
    run = json.loads((finished.workdir / "run.json").read_text())
    assert run["format_version"] == 2 and run["versions"][0]["jax"] == jax.__version__

    board = EventAccumulator(str(finished.workdir / "tensorboard")).Reload()
    logged = [event.value for event in board.Scalars("eval/success")]
    assert logged == pytest.approx([row["eval/success"] for row in rows[::2]])
    assert len(board.Scalars("seconds/update")) == 4


def test_two_steps_and_two_more_equal_four(finished, tmp_path):
    train(small_config(steps=2), tmp_path, quiet=True)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "train/loss": 1}\n{"step": 4, "tra')
    assert_same_run(train(small_config(), tmp_path, quiet=True), finished)


def test_a_finished_run_is_left_as_it_is(finished, copy):
    assert_same_run(train(small_config(), copy, quiet=True), finished)


def test_a_loaded_run_evaluates_as_it_did(finished):
    run = load_run(finished.workdir)
    assert run.step == 4
    assert_same_run(run, finished)
    assert run.evaluate()["success"].mean() == pytest.approx(
        run.metrics[-1]["eval/success"]
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed was 0, now 1"),
        ({"method": "grpo"}, "method was 'lapo', now 'grpo'"),
        ({"method_options": {"weight": 1}}, r"method_options.weight was 0.5, now 1.0"),
        ({"loss": {"dual_clip": 3}}, r"loss.dual_clip was None, now 3.0"),
        ({"steps": 3}, "is at step 4, past steps=3"),
    ],
)
def test_another_config_is_refused_and_loses_nothing(copy, changes, message):
    def contents():
        return {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(ValueError, match=message):
        train(small_config(**changes), copy, quiet=True)
    assert contents() == before


def test_an_option_added_since_the_run_began_must_have_its_default(copy):
    stored = json.loads((copy / "config.json").read_text())
    del stored["method_options"]["gate"], stored["epochs"]
    (copy / "config.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match="gate was True, now False"):
        train(small_config(method_options={"gate": False}), copy)
    assert train(small_config(), copy).step == 4


def test_a_log_that_lost_rows_is_refused(copy):
    (copy / "metrics.jsonl").write_text('{"step": 0}\n')
    with pytest.raises(ValueError, match="lacks some of steps 0 to 4"):
        train(small_config(steps=6), copy)


def test_folders_that_cannot_be_used(copy):
    with (
        filelock.FileLock(copy / ".lock"),
        pytest.raises(ValueError, match="another run"),
    ):
        train(small_config(), copy)
    (copy / "checkpoints/4/format/metadata").write_text('{"version": 99}')
    with pytest.raises(ValueError, match="format version 99"):
        load_run(copy)
    (copy / "config.json").unlink()
    with pytest.raises(ValueError, match=r"would replace, and no config\.json"):
        train(small_config(), copy)


def test_a_damaged_checkpoint_is_named(copy):
    for data in copy.glob("checkpoints/4/state/**/d/*"):
        data.write_bytes(b"")
    with pytest.raises(ValueError, match="cannot read checkpoint"):
        load_run(copy)


def test_a_work_folder_of_format_1_opens_and_carries_on(format_1, tmp_path):
    folder = shutil.copytree(format_1 / "format1", tmp_path / "run")
    run = load_run(folder)
    tokens, expected = json.loads((folder / "logits.json").read_text())
    np.testing.assert_allclose(
        run.policy.model(np.array([tokens]))[0, -1], expected, atol=1e-4
    )
    longer = train(dataclasses.replace(run.config, steps=3), folder, quiet=True)
    assert longer.metrics[:3] == run.metrics and longer.step == 3


def test_a_default_folder_is_found_again_after_options_were_added(
    format_1, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stored = Workdir(format_1 / "format1")
    config = stored.read_config()
    older = Path(f"runs/hops-{config.method}-seed{config.seed}-abcdef")
    shutil.copytree(stored.path, older)
    assert train(config, quiet=True).workdir == older
    experiment = Experiment(dataclasses.replace(config, temperature=2.0))
    completed = experiment.config, experiment.with_default_options()
    assert default_workdir(experiment.config, *completed) != older


def test_a_critic_is_checkpointed_and_resumed(tmp_path):
    config = small_config(method="ppo")
    whole = train(config, tmp_path / "whole", quiet=True)
    train(dataclasses.replace(config, steps=2), tmp_path / "halves", quiet=True)
    assert train(config, tmp_path / "halves", quiet=True).metrics == whole.metrics
    assert load_run(tmp_path / "halves").explain()[1].evidence["value"].any()


def test_the_warm_start_is_shared_between_methods_but_not_configs(
    finished, tmp_path, capsys
):
    other = train(small_config(method="shapley", steps=1), tmp_path / "a")
    assert "60 of 60 steps found" in capsys.readouterr().err
    assert other.metrics[0] == finished.metrics[0]
    train(small_config(steps=0, seed=5), tmp_path / "b")
    assert "steps found" not in capsys.readouterr().err


def test_a_stored_warm_start_gives_the_same_run_and_compiles_one_update(
    finished, tmp_path, caplog
):
    _backend._slot.cache_clear()  # Or it would compile nothing.
    with jax.log_compiles():
        again = train(small_config(), tmp_path, quiet=True)
    for stage in ("collect", "assign", "_learn"):
        assert caplog.text.count(f"Finished XLA compilation of jit({stage})") == 1
    assert_same_run(again, finished)


def test_a_team_learns_to_pass_a_message(tmp_path):
    config = small_config(
        task="tests.support:Relay",
        method="rloo",
        steps=150,
        batch_size=16,
        checkpoint_every=999,
        optimizer={"learning_rate": 0.01},
        loss={"kl_weight": 0, "entropy_weight": 0.02},
        eval={"every": 999, "episodes": 256},
        **NO_WARM_START,
    )
    rows = train(config, tmp_path, quiet=True).metrics
    # Without the message, 0.5 is the best possible.
    assert rows[0]["eval/success"] < 0.4 and rows[-1]["eval/success"] > 0.8


def test_a_method_that_collects_its_own_rollouts_and_keeps_state(tmp_path):
    config = small_config(
        task="tests.support:Forgetful",
        method="tests.support:BestAndWorst",
        **NO_WARM_START,
    )
    straight = train(config, tmp_path / "a", quiet=True)
    assert [row["method/steps"] for row in straight.metrics[1:]] == [0, 1, 2, 3]
    assert straight.metrics[1]["method/kept"] == 4 * 2
    assert straight.metrics[1]["tokens/play"] == 4 * 8 * 11
    train(dataclasses.replace(config, steps=2), tmp_path / "b", quiet=True)
    assert_same_run(train(config, tmp_path / "b", quiet=True), straight)


def test_updates_that_are_not_finite_are_skipped(tmp_path):
    run = train(
        small_config(method="tests.support:Poisoned", steps=8), tmp_path, quiet=True
    )
    skipped = [row["train/skipped"] for row in run.metrics[1:]]
    assert 0 < sum(skipped) < 8
    assert [row["train/grad_norm"] is None for row in run.metrics[1:]] == skipped
    assert run.metrics[-1]["method/state"] == skipped[:-1].count(0)
    chex.assert_tree_all_finite(load_run(tmp_path).policy)


def test_a_run_whose_updates_are_never_finite_stops(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(
        Checkpoints, "begin_save", lambda self, step, state, *_: saved.append(state)
    )
    config = small_config(
        method="tests.support:Poisoned", method_options={"rate": 1}, steps=30
    )
    with pytest.raises(ValueError, match="stopped at step 10: 10 updates in a row"):
        train(config, tmp_path, cache_dir=tmp_path / "cache", quiet=True)
    assert len(saved) > 5
    chex.assert_tree_all_finite(saved)


def test_the_update_is_traced_once(tmp_path, monkeypatch):
    traces, credit = [], GRPO.credit
    monkeypatch.setattr(GRPO, "credit", lambda *args: traces.append(1) or credit(*args))
    train(small_config(method="grpo"), tmp_path, quiet=True)
    assert len(traces) == 1


def test_a_policy_from_scratch_exports_with_its_words(finished, tmp_path):
    finished.export(tmp_path)
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path).encode("ask e1 hop2")
    assert finished.task.decode(ids) == "ask e1 hop2"
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = finished.policy.model(np.array([ids]))
    np.testing.assert_allclose(
        peer(torch.tensor([ids])).logits.detach(), expected, atol=1e-4
    )
    with pytest.raises(ValueError, match="is not empty"):
        finished.export(tmp_path)


def test_a_text_run_resumes_across_an_epoch_and_notices_changed_inputs(
    tiny_checkpoint, tmp_path
):
    data = shutil.copy(FIXTURES / "train.json", tmp_path)
    config = small_config(
        task="qa",
        task_options=QA_OPTIONS | {"train_files": [data]},
        model={"pretrained": tiny_checkpoint, "lora_rank": 2},
        warm_start={"steps": 2, "batch_size": 2},
        loss={"entropy_weight": 0.1},
        eval={"every": 1, "episodes": 99},
        steps=2,
        batch_size=2,
        group_size=2,
        micro_batch_size=2,
    )
    straight = train(config, tmp_path / "a", quiet=True)
    assert straight.metrics[-1]["eval/episodes"] == 2
    assert straight.metrics[-1]["train/kl"] > 0
    train(dataclasses.replace(config, steps=1), tmp_path / "b", quiet=True)
    assert_same_run(train(config, tmp_path / "b", quiet=True), straight)

    (tmp_path / "train.json").write_bytes(
        (FIXTURES / "train.json").read_bytes().replace(b"1887", b"1888")
    )
    with pytest.raises(ValueError, match="the data changed since the run"):
        train(config, tmp_path / "b", quiet=True)
    (tmp_path / "train.json").unlink()
    load_run(tmp_path / "b").export(tmp_path / "model")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "model").chat_template
