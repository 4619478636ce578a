import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax.methods import GRPO
from credax.models import split_model
from credax.tasks import Hops
from credax.training import Trainer
from credax.training._experiment import Experiment
from credax.training._update._dynamic_sampling import _filled
from tests.support import small_config, small_qa, tiny_model

KEY = jax.random.key(0)
TASK = Hops(num_entities=4, max_hops=2, max_searches=2, legal_only=True, pool_size=12)


@dataclasses.dataclass(frozen=True)
class OddDiffer(GRPO):
    """The groups of even problems tie. Each draw costs one token of `draws`."""

    def collect(self, key, state, probes):
        played = probes.play(key)
        probes.spend("draws", 1)
        paid = played.problem % 2 * jnp.arange(probes.group_size)
        reward = jnp.zeros_like(played.reward).at[..., 0].set(paid)
        return dataclasses.replace(played, reward=reward)


def gathered(rounds, problems, kept=None, task=TASK):
    trainer = Trainer(small_config(dynamic_sampling=rounds), task, OddDiffer())
    backbone, params = split_model(tiny_model(task.spec.vocab_size, num_layers=1))
    state = trainer.init(KEY, backbone, params)
    if kept is not None:
        state = state._replace(pool=jnp.isin(jnp.arange(12), jnp.array(kept)))
    return trainer.gather(KEY, backbone, state, jnp.array(problems))


def test_tied_groups_are_replaced_and_the_metrics_are_the_first_draws():
    assert gathered(20, [1, 3, 5, 7]).metrics["tokens/draws"] == 1
    plain, found = gathered(0, [0, 1, 2, 4]), gathered(20, [0, 1, 2, 4])
    assert (found.trajectory.problem % 2 == 1).all()
    chex.assert_trees_all_equal(found.trajectory.tokens[1], plain.trajectory.tokens[1])
    assert found.metrics["train/replaced_groups"] == 0.75
    assert 1 < found.metrics["tokens/draws"] < 21
    assert found.metrics["tokens/play"] > found.trajectory.token_mask.sum()
    for name in ("success", "reward", "tied_groups", "turns"):
        assert found.metrics[f"train/{name}"] == plain.metrics[f"train/{name}"]


def test_fresh_problems_come_from_the_pool_until_the_rounds_run_out():
    found = gathered(3, [0, 2, 2, 0], kept=[0, 2])
    assert found.trajectory.problem[:, 0].tolist() == [0, 2, 2, 0]
    assert found.metrics["tokens/draws"] == 4
    assert found.metrics["train/replaced_groups"] == 0


def test_each_fresh_group_is_used_once_with_its_problem():
    trainer = Trainer(small_config(), TASK, OddDiffer())
    backbone, params = split_model(tiny_model(TASK.spec.vocab_size, num_layers=1))
    state = trainer.init(KEY, backbone, params)
    collect = jax.jit(lambda x: trainer.collect(KEY, backbone, state, jnp.array(x)))
    found = _filled(collect([0, 1, 2, 4]), collect([6, 9, 8, 5]))
    assert found.problems.tolist() == [9, 1, 5, 4]
    np.testing.assert_array_equal(found.trajectory.problem[:, 0], found.problems)


@pytest.mark.slow
def test_tied_groups_are_replaced_on_text(tokenizer):
    found = gathered(20, [0, 1, 0, 0], task=small_qa(tokenizer))
    assert (found.trajectory.problem % 2 == 1).all()
    assert found.metrics["train/replaced_groups"] == 0.75
    assert found.metrics["train/tied_groups"] == 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_sampling": -1}, "dynamic_sampling must be at least 0"),
        ({"method": "ppo", "group_size": 1}, "group_size for dynamic_sampling"),
        (
            {"method": "counterfactual_shapley", "method_options": {"buffer_size": 64}},
            "dynamic_sampling needs groups that are played afresh",
        ),
    ],
)
def test_what_cannot_be_sampled_again_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Experiment(small_config(**{"dynamic_sampling": 1} | options)).complete()


def test_a_method_that_forks_is_refused_on_several_processes(monkeypatch):
    experiment = Experiment(small_config(dynamic_sampling=1, method="difference"))
    experiment.complete()
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(ValueError, match="must fork each where it was played"):
        experiment.complete()
