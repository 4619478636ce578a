"""What is chosen for the device, and what a stored run keeps."""

import dataclasses

import chex
import pytest

from credax._core.checks import InputError
from credax.models import load_pretrained, save_pretrained
from credax.training import ModelConfig, _model, load_run, train
from credax.training._experiment import Experiment
from credax.training._storage._migration import earlier_defaults, migrated
from credax.training._train import _Training
from tests.support import QA_OPTIONS, small_config


def pretend_gpu(monkeypatch, bfloat16=True):
    monkeypatch.setattr(_model, "on_accelerator", lambda: True)
    monkeypatch.setattr(_model, "computes_in_bfloat16", lambda: bfloat16)


def chosen(**options):
    shape = _model.for_device(ModelConfig(**options))
    return shape.dtype, shape.remat, shape.fused_attention


def text_config(checkpoint, **changes):
    task = {"task": "qa", "task_options": QA_OPTIONS | {"max_action_tokens": 32}}
    sizes = {"steps": 2, "batch_size": 1, "eval": {"every": 1, "episodes": 1}}
    start = {"model": {"pretrained": checkpoint}, "warm_start": {"steps": 0}}
    loss = {"method": "grpo", "loss": {"entropy_weight": 0.1}}
    return small_config(**(task | sizes | start | loss | changes))


def test_an_accelerator_gets_the_fast_settings_unasked(monkeypatch):
    assert chosen(pretrained="any") == ("float32", False, False)
    pretend_gpu(monkeypatch)
    assert chosen(pretrained="any") == ("bfloat16", True, True)
    assert chosen(pretrained="any", remat=False) == ("bfloat16", False, True)
    assert chosen(pretrained="any", dtype="float32") == ("float32", True, False)
    assert chosen() == ("float32", False, False)
    pretend_gpu(monkeypatch, bfloat16=False)
    assert chosen(pretrained="any") == ("float32", True, False)


@pytest.mark.slow
def test_a_run_keeps_its_dtype_on_another_device(
    tiny_checkpoint, tmp_path, monkeypatch
):
    config = text_config(tiny_checkpoint, steps=0)
    train(config, tmp_path / "old", quiet=True)
    pretend_gpu(monkeypatch)
    old, new = (train(config, tmp_path / name, quiet=True) for name in ("old", "new"))
    assert (old.config.model.dtype, new.config.model.dtype) == ("float32", "bfloat16")
    assert (
        load_run(tmp_path / "old", config=config).policy.model.config.dtype == "float32"
    )


@pytest.mark.slow
def test_an_evaluation_that_fails_loses_no_update(
    tiny_checkpoint, tmp_path, monkeypatch
):
    config, evaluate = text_config(tiny_checkpoint), _Training._evaluate
    whole = train(config, tmp_path / "whole", quiet=True)

    def fails_once_trained(loop, *given):
        if loop.step:
            raise InputError("the server is down")
        return evaluate(loop, *given)

    with (
        monkeypatch.context() as patch,
        pytest.raises(ValueError, match="the server is down"),
    ):
        patch.setattr(_Training, "_evaluate", fails_once_trained)
        train(config, tmp_path / "parts", quiet=True)
    assert load_run(tmp_path / "parts").step == 1
    resumed = train(config, tmp_path / "parts", quiet=True)
    assert resumed.metrics == whole.metrics and whole.metrics[1]["train/grad_norm"] > 0
    chex.assert_trees_all_equal(resumed.policy, whole.policy)


def test_frozen_embeddings_are_not_trained(tiny_checkpoint):
    config = text_config(
        tiny_checkpoint,
        model={"pretrained": tiny_checkpoint, "freeze_embeddings": True},
    )
    backbone, params = Experiment(config).load_model()
    assert list(backbone.frozen) == ["embed_tokens/weight"] and "norm/weight" in params
    with pytest.raises(ValueError, match=r"unset model\.freeze_embeddings"):
        Experiment(dataclasses.replace(config, method="copes")).check()


@pytest.mark.parametrize(
    ("model", "rates"),
    [
        (None, (3e-3, 3e-4, 1e-3)),
        ({"lora_rank": 2}, (1e-4, 1e-5, 1e-4)),
        ({}, (1e-5, 1e-6, 1e-5)),
    ],
)
def test_the_learning_rates_follow_the_model(model, rates, tiny_checkpoint):
    model = {} if model is None else model | {"pretrained": tiny_checkpoint}
    plain = Experiment(small_config(method="ppo", model=model))
    options = {"method": "ppo"}
    control = Experiment(
        small_config(method="shuffled", method_options=options, model=model)
    )
    optimizers = plain.config.warm_start.optimizer, plain.config.optimizer
    for critic in (plain.method, control.method._inner):
        assert tuple(x.learning_rate for x in (*optimizers, critic)) == rates


@pytest.mark.parametrize(
    ("changes", "loss"),
    [
        ({"method": "grpo"}, ("token_mean", "token")),
        ({"method": "dr_grpo"}, ("constant", "token")),
        (
            {"method": "taspo", "task_options": {"hint_rate": 0.5}},
            ("sequence_mean", "token"),
        ),
        (
            {"method": "dr_grpo", "loss": {"aggregation": "token_mean"}},
            ("token_mean", "token"),
        ),
        (
            {"method": "shuffled", "method_options": {"method": "dr_grpo"}},
            ("constant", "token"),
        ),
        (
            {"method": "sharp", "task": "crew", "task_options": {}},
            ("sequence_sum", "trace"),
        ),
    ],
)
def test_a_methods_name_selects_its_papers_loss(changes, loss):
    experiment = Experiment(small_config(**changes))
    experiment.check()
    assert (experiment.config.loss.aggregation, experiment.config.loss.ratio) == loss


def test_a_loss_of_its_own_takes_no_kl_in_the_reward():
    changes = {"task": "chains", "task_options": {}, "model": {"score_head": True}}
    config = small_config(method="lca", loss={"kl_reward_weight": 0.1}, **changes)
    with pytest.raises(InputError, match="has a loss of its own"):
        Experiment(config).check()


def test_an_oracle_of_format_1_keeps_the_label_that_it_read():
    stored = small_config(method="oracle", method_options={"label": "useful"})
    given = small_config(method="oracle")
    assert earlier_defaults(given, stored, 1)["method_options.label"] == "useful"
    assert not earlier_defaults(given, stored, 2)
    shuffled = {"method_options": {"method": "oracle", "options": {}}, "loss": {}}
    assert migrated(shuffled, 1)["method_options"]["options"] == {"label": "useful"}


@pytest.mark.slow
def test_a_tokenizer_may_end_with_an_image_token_that_the_model_lacks(
    tiny_checkpoint, tmp_path
):
    model, tokenizer = load_pretrained(tiny_checkpoint)
    tokenizer.add_tokens(["<image_soft_token>"], special_tokens=True)
    save_pretrained(model, tokenizer, tmp_path / "image")
    tokenizer.chat_template = f"<image_soft_token>{tokenizer.chat_template}"
    save_pretrained(model, tokenizer, tmp_path / "written")

    def metrics(name, folder):
        config = small_config(
            task="qa",
            task_options=QA_OPTIONS,
            model={"pretrained": str(folder)},
            warm_start={"steps": 0},
            eval={"every": 1, "episodes": 2},
            steps=1,
            batch_size=1,
        )
        return train(config, tmp_path / f"run-{name}", quiet=True).metrics

    assert metrics("image", tmp_path / "image") == metrics("plain", tiny_checkpoint)
    with pytest.raises(ValueError, match=f"{len(tokenizer)} token ids, but"):
        metrics("written", tmp_path / "written")
