"""`test_mesh.py` runs these tests in a process with 8 simulated devices."""

import dataclasses
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import Tokens
from credax._core.devices import split_weights
from credax.models import empty_cache, load_pretrained, sample, save_pretrained, score
from credax.models._parameters import split_model
from credax.models._pretrained import word_tokenizer
from credax.rollout._generators import _score_in_chunks
from credax.tasks import Chains
from credax.training import MeshConfig, load_run, train
from credax.training._experiment import Experiment, Stream
from credax.training._mesh import on_mesh
from credax.training._update._trainer import Trainer
from tests.support import slow_score, small_config, tiny_model
from tests.training.test_packed import compare_with_padded, small_packs  # noqa: F401

MESH = MeshConfig(data=2, fsdp=4)
QUICK = {"warm_start": {"steps": 4, "batch_size": 8}, "steps": 1}


def parts(array):
    return array.size // array.addressable_shards[0].data.size


def weights(run):
    return jax.device_get(jax.tree.leaves(run.policy))


def flops(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().cost_analysis()["flops"]


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "lapo", "micro_batch_size": 1},
        {"method": "sharp", "task": "crew", "task_options": {}, "roles": {"own": [0]}},
    ],
    ids=["rescoring", "replays"],
)
def test_an_update_equals_that_on_one_device(changes):
    config = small_config(loss={"entropy_weight": 0.1}, **changes)
    experiment = Experiment(config)
    trainer = Trainer(experiment.config, experiment.task, experiment.method)

    def update():
        backbone, params = experiment.load_model()
        state = trainer.init(jax.random.key(0), backbone, params)
        key, problems = experiment.inputs(Stream.TRAIN, experiment.task, 1, 4)
        return trainer.update(key, backbone, state, problems)

    alone, expected = update()
    with on_mesh(MESH):
        spread, metrics = update()
    assert expected["train/grad_norm"] > 0.01
    chex.assert_trees_all_close(*jax.device_get((metrics, expected)), atol=1e-5)
    # Adam's first moment is the gradient; its first step is only the sign of that.
    chex.assert_trees_all_close(*jax.device_get((spread, alone)), atol=1e-5)
    assert {parts(x) for x in jax.tree.leaves(spread) if x.ndim == 2} == {4}


@pytest.mark.parametrize("name", ["legal tokens", "lora", "own weights"])
def test_the_engine_equals_the_padded_pass(name, small_packs):  # noqa: F811
    with on_mesh(MESH):
        compare_with_padded(name, seeds=[0])


def test_each_device_samples_and_scores_only_its_share():
    model, rows = tiny_model(width=64, mlp_width=256), 64
    contexts = Tokens(jnp.ones((rows, 24), jnp.int32), jnp.full(rows, 8))
    keys = jax.random.split(jax.random.key(0), rows)

    def costs(model):
        return np.array(
            [
                flops(lambda m, x: sample(keys, m, x, max_tokens=4), model, contexts),
                flops(
                    _score_in_chunks, model, contexts, contexts, jnp.ones(rows, bool)
                ),
                flops(jax.grad(lambda m, x: m(x).sum()), model, contexts.ids),
            ]
        )

    alone = costs(model)
    with on_mesh(MESH):
        assert (alone / costs(split_weights(model)) > 7).all()
        assert parts(empty_cache(model, rows, 24).layers[0].keys) == 8


def test_the_prefix_tree_is_exact_on_weights_that_load_in_parts(tiny_checkpoint):
    contexts, targets = [[1, 2, 3] * 90, [1, 2, 4]], [[5, 6], [7]]
    alone, _ = load_pretrained(tiny_checkpoint)
    expected = [slow_score(alone, *x) for x in zip(contexts, targets, strict=True)]
    with on_mesh(MESH):
        model, _ = load_pretrained(tiny_checkpoint)
        assert {parts(x) for x in split_model(model)[1].values() if x.ndim == 2} == {4}
        np.testing.assert_allclose(score(model, contexts, targets), expected, atol=1e-4)


def test_a_checkpoint_opens_and_resumes_on_another_mesh(tmp_path):
    config = small_config(**QUICK, mesh={"data": 0, "fsdp": 4})
    first = train(config, tmp_path / "a", quiet=True)
    assert len(first.policy.model.norm.weight[...].devices()) == 8
    for mesh in (None, MeshConfig(fsdp=2)):
        other = mesh and dataclasses.replace(config, mesh=mesh)
        run = load_run(tmp_path / "a", config=other)
        assert parts(run.policy.model.embed_tokens.weight[...]) == (2 if mesh else 1)
        chex.assert_trees_all_equal(weights(run), weights(first))

    shutil.copytree(tmp_path / "a", tmp_path / "b")
    same = train(dataclasses.replace(config, steps=2), tmp_path / "a", quiet=True)
    moved = dataclasses.replace(config, steps=2, mesh=MeshConfig())
    run = train(moved, tmp_path / "b", quiet=True)
    chex.assert_trees_all_close(weights(run), weights(same), atol=1e-5)
    same.export(tmp_path / "model")
    exported, _ = load_pretrained(tmp_path / "model")
    chex.assert_trees_all_equal(
        jax.device_get(jax.tree.leaves(exported)), weights(same)
    )


def test_a_reward_model_judges_a_loaded_run(tmp_path):
    words = Chains().vocabulary
    judge = tiny_model(len(words), score_head=True)
    judge.score.weight[...] = jax.random.normal(jax.random.key(0), (1, 16))
    save_pretrained(judge, word_tokenizer(words), tmp_path)
    judged = {"method": "mt_grpo", "method_options": {"label": "useful"}}
    judged |= {"judge": "reward_model", "judge_options": {"model": str(tmp_path)}}
    config = small_config(
        task="chains", task_options={}, steps=0, warm_start={"steps": 0}, **judged
    )
    expected = train(config, tmp_path / "run", quiet=True).explain(4)[1].advantages
    run = load_run(tmp_path / "run", config=dataclasses.replace(config, mesh=MESH))
    assert expected.any()
    np.testing.assert_allclose(run.explain(4)[1].advantages, expected, atol=1e-5)


def test_episodes_that_the_devices_cannot_share_are_refused():
    config = small_config(batch_size=3, mesh={"data": 8})
    with pytest.raises(ValueError, match=r"8 devices must divide .* \(12\)"):
        Experiment(config).check()
