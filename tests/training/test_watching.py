"""What a researcher sees of a run, and what it keeps."""

import dataclasses
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax.cli import main
from credax.data._records import file_name
from credax.rollout import Policy
from credax.tasks import Hops
from credax.traces import read_episodes
from credax.training import (
    Config,
    Experiment,
    Run,
    _train,
    load_run,
    make_evaluator,
    means,
    train,
)
from credax.training._advice import Advisor
from credax.training._update._backend import ENGINE, TRACED
from tests.support import FIXTURES, QA_OPTIONS, SMALL_RUN, read_groups, small_config

COLD = {"method": "grpo", "warm_start": {"steps": 0}}
COLD["task_options"] = {"max_hops": 1, "min_hops": 1, "max_searches": 1}
COLD["task_options"] |= {"num_entities": 3, "legal_only": True}


def kept(folder):
    return sorted(int(path.name) for path in (folder / "checkpoints").iterdir())


@pytest.fixture
def scripted(monkeypatch):
    """Held-out success by step, with the weights that each evaluation was given."""
    successes, weights = [0.2, 0.9, 0.4, 0.3, 0.5, 0.1], {}

    def evaluate(loop, params, section, when):
        weights[loop.step] = np.array(params["norm/weight"])
        return {"eval/success": successes[loop.step]}

    monkeypatch.setattr(_train._Training, "_evaluate", evaluate)
    return weights


def test_the_best_and_the_last_checkpoints_are_kept(tmp_path, scripted):
    often = {"eval": {"every": 1}, "checkpoint_every": 1, "keep_checkpoints": 2}
    train(small_config(**COLD, **often, steps=3), tmp_path, quiet=True)
    train(small_config(**COLD, **often, steps=5), tmp_path, quiet=True)
    assert kept(tmp_path) == [1, 4, 5]
    for name, step in {"best": 1, "last": 5, 4: 4}.items():
        run = load_run(tmp_path, checkpoint=name)
        assert run.step == run.metrics[-1]["step"] == step
        assert (run.policy.model.norm.weight[...] == scripted[step]).all()
    assert (scripted[1] != scripted[5]).any()
    with pytest.raises(ValueError, match=r"checkpoint.*best, last, 1, 4, 5"):
        load_run(tmp_path, checkpoint=2)


@pytest.mark.parametrize(("keep_best", "steps"), [(True, [1, 5]), (False, [5])])
def test_a_best_step_is_saved_between_checkpoints(tmp_path, scripted, keep_best, steps):
    changes = {"eval": {"every": 1}, "checkpoint_every": 50, "keep_best": keep_best}
    train(small_config(**COLD, **changes, steps=5), tmp_path, quiet=True)
    assert kept(tmp_path) == steps


def test_a_callback_gets_each_row_once_and_whole(tmp_path):
    rows = []
    for steps in (2, 4):
        config = small_config(**COLD, steps=steps)
        run = train(config, tmp_path, callback=rows.append, quiet=True)
    assert rows == run.metrics and "eval/success" in rows[2]


def test_saved_rewards_are_the_tasks_own(tmp_path):
    charged = {"loss": {"kl_reward_weight": 1.0}, "optimizer": {"learning_rate": 0.1}}
    train(small_config(**COLD, **charged, episodes_every=4), tmp_path, quiet=True)
    assert {x["reward"] for x in read_groups(tmp_path / "episodes")[-1]} <= {0, 1}


def test_saved_episodes_are_read_as_logs(tmp_path):
    train(small_config(**COLD, episodes_every=2), tmp_path, quiet=True)
    groups = read_groups(tmp_path / "episodes")
    assert [[x["step"] for x in group] for group in groups] == [
        [s] * 4 for s in (1, 2, 4)
    ]
    records = [record for group in groups for record in group]
    episodes = list(read_episodes(tmp_path / "episodes"))
    assert len({episode.task for episode in episodes}) == 3
    for episode, record in zip(episodes, records, strict=True):
        said = [x["content"] for x in record["messages"] if x["role"] == "assistant"]
        assert [turn.action for turn in episode.turns] == said
        assert episode.reward == record["reward"]
    for group in groups:  # GRPO's, worked out again.
        rewards = np.array([record["reward"] for record in group])
        expected = (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-6)
        credit = [record["turn_credit"][0]["credit"] for record in group]
        assert credit == pytest.approx(expected, abs=1e-3) and any(credit)


@pytest.mark.slow
def test_weights_and_biases_gets_the_rows_offline(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    for steps in (1, 2):
        train(
            small_config(**COLD, steps=steps), tmp_path / "run", wandb="p", quiet=True
        )
    wandb.teardown()
    files = list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert len(files) == 2 and len({file.name for file in files}) == 1
    assert all(b"train/tied_groups" in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        ({"tied_groups": 0.9, "success": 0.0}, "tied in 90% .* Try a warm start"),
        ({"tied_groups": 1.0, "success": 1.0}, "try harder problems"),
        ({"tied_groups": 1, "success": 0.75, "entropy": 1e-4}, "raise the temperature"),
        ({"replies_cut_off": 0.8}, "80% of the replies were cut off"),
        ({"malformed": 3.0, "turns": 4.0}, "75% of the actions were malformed"),
        ({"tied_groups": 0.5, "malformed": 1.0, "turns": 4.0}, None),
        ({"tied_groups": 1, "context_full": 1}, "context was full"),
        ({"tied_groups": 1, "calls": 2, "tool_errors": 2}, "calls of tools failed"),
        ({"retries": 0.25}, "began again 0.25 times"),
    ],
)
def test_advice_is_given_once_and_only_where_due(metrics, words):
    advisor, row = Advisor(Config()), {f"train/{k}": x for k, x in metrics.items()}
    said = [line for step in range(1, 50) for line in advisor.hear(step, row)]
    assert len(said) == bool(words)
    assert not words or re.search(words, said[0])


@pytest.mark.slow
def test_the_console_says_when_nothing_can_be_learnt(tiny_checkpoint, tmp_path, capsys):
    run = {"task": "qa", "task_options": QA_OPTIONS | {"max_action_tokens": 28}}
    run |= {"model": {"pretrained": tiny_checkpoint}, "steps": 3, "batch_size": 1}
    train(small_config(**COLD | run), tmp_path)
    said = capsys.readouterr().err
    assert "tied in 100%" in said and "replies were cut off" in said


@pytest.mark.parametrize(
    "backend", [TRACED, pytest.param(ENGINE, marks=pytest.mark.slow)]
)
def test_a_mini_batch_is_a_step_on_its_own_problems(backend, monkeypatch):
    """With a rate of 0 the weights stay, so each part is as a batch of its own."""
    monkeypatch.setattr(Experiment, "backend", backend)
    key, still = jax.random.key(0), {"optimizer": {"learning_rate": 0.0}}

    def parts(**changes):
        experiment = Experiment(small_config(**COLD, **still, **changes))
        (backbone, params), trainer = experiment.load_model(), experiment.trainer()
        return trainer, backbone, trainer.init(key, backbone, params)

    trainer, backbone, state = parts(mini_batch_size=2)
    experience = trainer.gather(key, backbone, state, jnp.arange(4))
    whole, _, _ = parts(batch_size=2)
    norms = []
    for half in (slice(2), slice(2, 4)):
        played = whole.collect(key, backbone, state, jnp.arange(2))
        played = played._replace(trajectory=experience.trajectory[half])
        batch = whole.assign(key, backbone, state, played).batch
        gradients = whole.learner.gradients(backbone, state.learner.params, batch)[0]
        norms.append(np.sqrt(sum(np.square(x).sum() for x in gradients.values())))
    after, metrics = trainer.learn(key, backbone, state, experience)
    assert metrics["train/grad_norm"] == pytest.approx(np.mean(norms), rel=1e-4)
    assert norms[0] != norms[1]
    counts = [x for x in jax.tree.leaves(after.learner.optimizer) if x.ndim == 0]
    assert counts and all(count == 2 for count in counts)


def test_a_mini_batch_must_divide_the_batch():
    with pytest.raises(ValueError, match=r"mini_batch_size \(3\) must divide"):
        dataclasses.replace(Config(), mini_batch_size=3)


def test_a_run_ends_with_an_episode_that_has_credit(tmp_path, monkeypatch, capsys):
    def tied(run, problems):
        trajectory, credit = explain(run, problems)
        return trajectory, jax.tree.map(jnp.zeros_like, credit)

    explain = Run.explain
    monkeypatch.setattr(Run, "explain", tied)
    (tmp_path / "cold.py").write_text(
        f"def get_config():\n    return {SMALL_RUN | COLD!r}\n"
    )
    main(["train", f"--config={tmp_path}/cold.py", f"--workdir={tmp_path}/run"])
    shown = capsys.readouterr().out.partition("so this is from update 1.")[2]
    assert re.search(r"[+-][01]\.[1-9]\d", shown)


def test_a_config_for_other_machines_is_printed(capsys):
    main(["train", "--print_config", "--config.mesh.fsdp=64", "--distributed"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["mesh"]["fsdp"] == 64 and printed["model"]["dtype"] == "auto"


@pytest.mark.slow
def test_a_model_is_evaluated_with_no_run(
    tiny_checkpoint, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    lines = (FIXTURES / "dev.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "one.jsonl").write_text(lines[0])
    (tmp_path / "rest.jsonl").write_text("".join(lines[1:]))
    options = QA_OPTIONS | {"eval_files": ["one.jsonl", "rest.jsonl"]}
    config = {"task": "qa", "task_options": options}
    config["model"] = {"pretrained": tiny_checkpoint}
    (tmp_path / "qa.py").write_text(f"def get_config():\n    return {config!r}\n")
    main(["eval", "--config=qa.py", "--show=1", "--config.group_size=2"])
    said = capsys.readouterr().out
    assert "success/one (n=1)" in said and f"success/rest (n={len(lines) - 1})" in said
    assert "mean_success" in said and "Prompt:" in said
    assert not (tmp_path / "runs").exists()


def test_a_small_file_gets_its_share_of_the_episodes():
    @dataclasses.dataclass(frozen=True)
    class Files(Hops):
        @property
        def held_out(self):
            return self

        def kind(self, problem):
            return "small" if problem < 3 else "large"

    experiment = Experiment(small_config(**COLD, eval={"episodes": 8}))
    experiment.task = Files(**COLD["task_options"], pool_size=300)
    backbone, params = experiment.load_model()
    results = make_evaluator(experiment)(Policy(backbone.model(params)))
    assert len(results["success"]) == 8 and len(results["success/small"]) == 3
    macro = (results["success/small"].mean() + results["success/large"].mean()) / 2
    assert means(results)["mean_success"] == pytest.approx(macro)


def test_files_are_named_as_briefly_as_tells_them_apart():
    files = ("data/nq/test.jsonl", "data/musique/test.jsonl.gz")
    assert file_name(f"{files[1]}, line 3", files) == "musique_test"
    assert file_name("a.json, line 1", ("a.json", "b.json")) == "a"
    assert file_name("a.jsonl, line 1", ("a.json", "a.jsonl")) == "2_a"
    assert file_name("a.json, line 1", ("a.json",)) == ""
