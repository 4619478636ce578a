"""`test_mesh.py` runs these tests in a process with 8 simulated devices."""

import dataclasses
import re
import shutil
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import Tokens
from credax._core import replicas
from credax._core.devices import Accelerators, replicated, split_weights, supposing
from credax.models import (
    Engine,
    empty_cache,
    load_pretrained,
    sample,
    save_pretrained,
    score,
)
from credax.models._engine import _engine, _layerwise, _pool
from credax.models._hf._pretrained import word_tokenizer
from credax.models._parameters import split_model
from credax.rollout import demonstrate
from credax.rollout._generators import _score_in_chunks
from credax.tasks import Chains
from credax.training import MeshConfig, load_run, train
from credax.training._experiment import Experiment, Stream
from credax.training._mesh import on_mesh
from credax.training._update._batches import Batch
from credax.training._update._learner import PackedLearner
from credax.training._update._objectives import imitation_loss, token_weights
from credax.training._update._trainer import Trainer
from tests.support import SMALL_HOPS, slow_score, small_config, tiny_model
from tests.training.test_packed import compare_with_padded, small_packs  # noqa: F401

MESH = MeshConfig(data=2, fsdp=4)
WHOLE = MeshConfig(data=8, fsdp=1)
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
    with on_mesh(WHOLE if name == "legal tokens" else MESH):
        compare_with_padded(name, seeds=[0])


@pytest.fixture
def programs(monkeypatch):
    """Of the engine's calls: each device's FLOPs and waves, and the collectives."""
    found, costs = types.SimpleNamespace(flops={}, collectives=0, waves={}), {}

    def watch(module, name, static):
        real = getattr(module, name)

        def watched(*given):
            arrays = [
                x for x in jax.tree.leaves(given[static:]) if isinstance(x, jax.Array)
            ]
            devices = set().union(*(x.devices() for x in arrays))
            kind = name, len(devices), given[:static], str([x.shape for x in arrays])
            if kind not in costs:
                compiled = real.lower(*given).compile()
                words = re.findall(
                    r"all-\w+\(|collective-|reduce-scatter", compiled.as_text()
                )
                costs[kind] = compiled.cost_analysis().get("flops", 0), len(words)
            for device in devices:
                found.flops[device] = found.flops.get(device, 0) + costs[kind][0]
            found.collectives += costs[kind][1]
            return real(*given)

        monkeypatch.setattr(module, name, watched)

    for name, static in [
        ("in_pool", 1),
        ("_run", 2),
        ("_forward", 3),
        ("_backward", 0),
    ]:
        watch(_layerwise, name, static)
    watch(replicas, "_sum", 0)
    real = _pool.Pool._in_steps

    def counted(pool, *given):
        found.waves[pool] = found.waves.get(pool, 0) + 1
        return real(pool, *given)

    monkeypatch.setattr(_pool.Pool, "_in_steps", counted)
    return found


GROUPS = np.random.default_rng(0).integers(32, size=(64, 17)).repeat(8, 0)
KEYS = np.asarray(jax.random.key_data(jax.random.split(jax.random.key(0), 512)))


@pytest.mark.parametrize("mesh", [WHOLE, MESH], ids=["whole", "sharded"])
def test_each_device_has_its_own_pool_and_groups(programs, mesh):
    def measure(model):
        programs.flops.clear(), programs.waves.clear()
        engine = Engine(2**14)
        written = engine.sample(KEYS, model, list(GROUPS), np.full(512, 3))
        slots = max(pool.size for pool in engine._pools)
        costs = [max(programs.flops.values()), slots, max(programs.waves.values())]
        # A later turn finds its start, though few rows are left and in another order.
        before, later = engine.tokens, np.c_[GROUPS, written[0].ids][::-7]
        engine.sample(KEYS[::7], model, list(later), np.full(len(later), 1))
        assert engine.tokens - before == len(later)
        return written, before, np.array(costs)

    expected, tokens, alone = measure(model := tiny_model(num_layers=1))
    with on_mesh(mesh):
        written, spread_tokens, spread = measure(split_weights(model))
    chex.assert_trees_all_close(written, expected, atol=1e-5)
    assert (alone / spread >= [7, 8, 8]).all() and spread_tokens < 1.01 * tokens
    assert not programs.collectives


def test_weights_that_fit_no_device_stay_sharded(programs, monkeypatch):
    def run(model):
        return Engine(256).sample(KEYS[:16], model, list(GROUPS[:16]), np.full(16, 2))

    expected = run(model := tiny_model(num_layers=1))
    monkeypatch.setattr(_engine, "_WHOLE_SHARE", 0)
    with on_mesh(MESH):
        chex.assert_trees_all_close(run(split_weights(model)), expected, atol=1e-5)
    assert programs.collectives


def test_gradients_are_reduced_once_however_many_packs_there_are(programs, monkeypatch):
    backbone, params = split_model(tiny_model(SMALL_HOPS.spec.vocab_size, num_layers=1))
    played = demonstrate(jax.random.key(0), SMALL_HOPS, np.arange(96))
    batch = Batch.of(played, weights=token_weights(played, SMALL_HOPS.spec))
    learner = PackedLearner(SMALL_HOPS, imitation_loss, micro_batch_size=1)
    expected = learner.gradients(backbone, params, batch)[0]
    alone = programs.flops.popitem()[1]
    with on_mesh(WHOLE):
        gradients = learner.gradients(backbone, split_weights(params), batch)[0]
    chex.assert_trees_all_close(*jax.device_get((gradients, expected)), atol=1e-5)
    assert alone / max(programs.flops.values()) >= 7
    assert programs.collectives == len(params)


def test_a_run_on_accelerators_takes_them_all_and_shards_only_if_it_must():
    def chosen(memory, **changes):
        config = small_config(
            batch_size=4, model={"width": 512, "mlp_width": 4096}, **changes
        )
        with supposing(Accelerators(8, memory)):
            (experiment := Experiment(config)).check()
            return dataclasses.astuple(
                experiment.config.mesh
            ), experiment.footprint().peak

    mesh, peak = chosen(10**12)
    assert mesh == (8, 1) and chosen(peak)[0] == (4, 2)
    assert chosen(10**12, group_size=3)[0] == (6, 1)
    assert chosen(10**12, mesh={"fsdp": 4})[0] == (2, 4)
    with pytest.raises(ValueError, match=r"needs about .* on each device.*lora_rank"):
        chosen(peak // 20)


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
    unnamed = dataclasses.replace(config, steps=2, mesh=MeshConfig())
    same = train(unnamed, tmp_path / "a", quiet=True)
    assert same.config.mesh == MESH
    moved = dataclasses.replace(unnamed, mesh=MeshConfig(data=1, fsdp=1))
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


def test_arrays_that_lie_right_are_not_copied():
    with on_mesh(MeshConfig(data=4, fsdp=2)):
        for lay_out in (split_weights, replicated):
            once = lay_out(jnp.ones((4, 4)))
            assert lay_out(once) is once
        assert not split_weights(once).is_fully_replicated
