import dataclasses

import jax
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import credax
from credax.audit import audit
from credax.methods import AttriMem, CoPES
from credax.models import load_pretrained
from credax.models._parameters import split_model
from credax.rollout import Policy, Probes, demonstrate, play
from credax.tasks import Memory
from credax.training import train
from credax.training._experiment import Experiment
from credax.training._update._trainer import Trainer
from tests.support import (
    QA_OPTIONS,
    SMALL_RUN,
    slow_score,
    small_config,
    tiny_model,
    write_lines,
)

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
COLD = {"task_options": {}, "warm_start": {"steps": 0}}
REWARD_MODEL = COLD | {
    "task": "chains",
    "method": "lca",
    "model": SMALL_RUN["model"] | {"score_head": True},
}


def weights(run):
    return split_model(run.policy.model)[1]


@pytest.mark.parametrize(
    "changes",
    [
        {"task": "memory", "method": "attrimem", "roles": {"frozen": [1]}},
        {"task": "skills", "method": "skillrise"},
        {"task": "chains", "method": "copes", "method_options": {"sigma": 0.1}},
        REWARD_MODEL,
    ],
    ids=lambda changes: changes["method"],
)
def test_each_trains_and_resumes(changes, tmp_path):
    config = small_config(**(COLD | changes))
    whole = train(config, tmp_path / "whole", quiet=True)
    assert any(row["train/grad_norm"] > 0 for row in whole.metrics[3:])
    train(dataclasses.replace(config, steps=2), tmp_path / "cut", quiet=True)
    resumed = train(config, tmp_path / "cut", quiet=True)
    assert resumed.metrics == whole.metrics
    assert jax.tree.all(jax.tree.map(np.array_equal, weights(whole), weights(resumed)))


def test_attrimem_scores_the_readers_own_answer_without_the_masked_tokens():
    task = Memory()
    model = tiny_model(task.spec.vocab_size)
    probes = Probes(Policy(model), task, [0], group_size=2)
    played = demonstrate(KEY, task, [0], group_size=2)
    credit = AttriMem(masks=16).credit(KEY, None, probes, played)

    keep = np.array(jax.random.bernoulli(KEY, shape=(1, 2, 16, 6)))[0, ..., :4]
    scores = [
        [slow_score(model, [row[0], *row[1:5][m], row[5]], [row[6]]) for m in masks]
        for row, masks in zip(np.array(played.tokens[0, :, 1]), keep, strict=True)
    ]
    support = credax.attrimem_support(keep, scores).reshape(2, 2, 2)
    expected = credax.attrimem_advantages(played.returns[0], support)
    written = credit.advantages[0, :, 0][played.action_mask[0, :, 0]]
    assert support.any() and not credit.advantages[:, :, 1].any()
    assert_allclose(written, expected.ravel(), atol=2e-3)
    distinct = [np.unique(masks, axis=0) for masks in keep]
    assert probes.tokens["rescore"] == sum((2 + m.sum(-1)).sum() for m in distinct)


def test_copes_steps_towards_the_members_that_earned_more():
    options = {"num_parts": 2, "sigma": 0.2, "at_once": 3}
    optimizer = {"learning_rate": 0.5, "warmup_steps": 0}
    changes = {"task": "chains", "method": "copes", "batch_size": 32}
    experiment = Experiment(
        small_config(**COLD, **changes, method_options=options, optimizer=optimizer)
    )
    task, method, problems = experiment.task, experiment.method, np.arange(32)
    backbone, params = experiment.load_model()
    trainer = Trainer(experiment.config, task, method)
    state = trainer.init(KEY, backbone, params)
    assert state.reference is None and len(jax.tree.leaves(state.learner.optimizer)) < 2
    after = trainer.update(KEY, backbone, state, problems)[0].learner.params

    keys = dict(zip(sorted(params), jax.random.split(KEY, len(params)), strict=True))
    noise = [
        {n: credax.copes_noise(keys[n], x, i, num_parts=2) for n, x in params.items()}
        for i in range(4)
    ]

    @jax.jit
    def earned(change):
        moved = {n: x + 0.2 * 2**0.5 * change[n] for n, x in params.items()}
        policy, key = Policy(backbone.model(moved), 0.0), jax.random.split(KEY, 3)[0]
        return play(key, policy, task, problems).returns.mean()

    rewards = np.array([earned(change) for change in noise])
    scores = (rewards - rewards.mean()) / rewards.std()
    for name, array in params.items():
        step = sum(z * change[name] for z, change in zip(scores, noise, strict=True))
        assert_allclose(after[name], array + 0.5 * step / 2, atol=1e-5)


def test_copes_moves_only_the_adapters_on_text(tiny_checkpoint):
    experiment = Experiment(
        small_config(
            task="qa",
            task_options=QA_OPTIONS | {"max_action_tokens": 28, "max_searches": 1},
            method="copes",
            method_options={"num_parts": 2, "sigma": 1.0},
            model={"pretrained": tiny_checkpoint, "lora_rank": 2},
            batch_size=1,
        )
    )
    backbone, params = experiment.load_model()
    trainer = Trainer(experiment.config, experiment.task, experiment.method)
    state = trainer.init(KEY, backbone, params)
    played = trainer.collect(KEY, backbone, state, np.arange(1)).trajectory
    assert len(np.unique(played.tokens[0], axis=0)) > 1
    paid = dataclasses.replace(played, reward=np.eye(4)[None, :, :2])
    gradient = experiment.method.estimate_gradient(state.method, params, paid, None)
    assert all("adapter" in name and x.any() for name, x in gradient.items())
    assert trainer.update(KEY, backbone, state, np.arange(1))[1]["train/skipped"] == 0


@pytest.fixture(scope="module")
def reward_model(tmp_path_factory):
    """Of two-step chains modulo 2, which a tiny model learns in seconds."""
    folder = tmp_path_factory.mktemp("reward_model")
    changes = {
        "task_options": {
            "modulus": 2,
            "min_steps": 1,
            "max_steps": 2,
            "slip_rate": 0.3,
        },
        "model": {"width": 32, "num_layers": 2, "mlp_width": 64, "score_head": True},
        "optimizer": {"learning_rate": 3e-3},
        "eval": {"every": 400, "episodes": 256},
    }
    sizes = {"steps": 400, "checkpoint_every": 400, "batch_size": 64, "group_size": 1}
    config = small_config(**(REWARD_MODEL | changes | sizes))
    run = train(config, folder / "run", quiet=True)
    run.export(folder / "model")
    return run, str(folder / "model")


def test_lca_learns_to_name_the_first_error_from_outcomes(reward_model):
    first, *_, last = reward_model[0].metrics
    assert first["eval/finds_error"] == 0 and last["eval/has_error"] > 0.3
    assert last["eval/success"] > first["eval/success"] + 0.25


def test_transformers_reads_the_exported_score_head(reward_model):
    run, folder = reward_model
    ids = np.array([[1, 3, 0, 2, 1]])
    peer = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    theirs = peer(torch.tensor(ids)).logits[..., 0].detach().numpy()
    for model in (run.policy.model, load_pretrained(folder)[0]):
        assert_allclose(model.head_scores(model.encode(ids)), theirs, atol=1e-3)


def judged(run, folder, **changes):
    options = {"task": "chains", "task_options": run.config.task_options}
    options |= {"method": "mt_grpo", "method_options": {"label": "useful"}, "steps": 1}
    options |= {"judge": "reward_model", "judge_options": {"model": folder}}
    return small_config(**(COLD | options | changes))


def test_a_trained_reward_model_judges_for_another_method(reward_model, tmp_path):
    config = judged(*reward_model)
    experiment = Experiment(config)
    task, [criterion] = experiment.task, experiment.method.criteria
    chains = demonstrate(KEY, task, np.arange(200))
    verdicts = experiment.judge.decide(KEY, task, chains, criterion, chains.turn_mask)
    assert (verdicts.choice == chains.info["useful"])[chains.turn_mask].mean() > 0.85
    assert train(config, tmp_path, quiet=True).metrics[1]["tokens/judge"] > 0


def test_a_reward_model_refuses_what_it_cannot_judge(reward_model, tiny_checkpoint):
    for changes, message in [
        ({"task_options": {"modulus": 3}}, "another vocabulary"),
        ({"method": "scribe", "method_options": {}}, "only scores steps"),
        ({"judge_options": {"model": tiny_checkpoint}}, "has no score head"),
    ]:
        with pytest.raises(ValueError, match=message):
            Experiment(judged(*reward_model, **changes)).check()


def test_a_head_alone_trains_on_recorded_text(tiny_checkpoint, tmp_path):
    def records(name):
        fields = [(["So 3.", "A: 3"], True, -1), (["So 4.", "Or 5.", "A: 5"], False, 0)]
        names = ("steps", "final_answer_correct", "label")
        rows = [dict(zip(names, x, strict=True), problem=name) for x in fields]
        return [write_lines(tmp_path / f"{name}.jsonl", rows)]

    changes = {
        "task": "solutions",
        "task_options": {"train_files": records("one"), "eval_files": records("two")},
        "model": {"pretrained": tiny_checkpoint, "score_head": True, "head_only": True},
        "optimizer": {"learning_rate": 0.05, "warmup_steps": 0},
        "group_size": 1,
        "micro_batch_size": 2,
    }
    run = train(small_config(**(REWARD_MODEL | changes)), tmp_path / "run", quiet=True)
    assert run.metrics[1]["train/loss"] == pytest.approx(np.log(2), abs=1e-5)
    assert run.metrics[-1]["train/loss"] < 0.65 and run.metrics[-1]["eval/has_error"]
    base = split_model(load_pretrained(tiny_checkpoint)[0])[1]
    assert all(np.array_equal(x, weights(run)[name]) for name, x in base.items())
    policy = changes | {"method": "rloo", "group_size": 2}
    policy["model"] = {"pretrained": tiny_checkpoint}
    with pytest.raises(ValueError, match="cannot be played; methods that fit: lca"):
        Experiment(small_config(**(REWARD_MODEL | policy))).check()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "lca"}, "set model.score_head"),
        ({"method": "copes", "group_size": 6}, "multiple of num_parts"),
        (
            {"method": "copes", "group_size": 4, "method_options": {"per_part": True}},
            "at least twice num_parts",
        ),
        ({"method": "copes", "epochs": 2}, "set epochs=1"),
        ({"method": "copes", "roles": {"frozen": [1]}}, "leave roles unset"),
        ({"method": "skillrise"}, "info to have rewrites"),
        ({"method": "attrimem", "task": "skills"}, "answered, stored_at"),
        ({"method": "shuffled", "method_options": {"method": "lca"}}, "no advantages"),
    ],
)
def test_a_mismatch_is_refused_before_training(changes, message):
    with pytest.raises(ValueError, match=message):
        Experiment(small_config(**(COLD | {"task": "memory"} | changes))).check()


def test_the_audit_refuses_a_method_without_advantages():
    with pytest.raises(ValueError, match="no advantages that could be audited"):
        audit({"copes": CoPES()}, quiet=True)
