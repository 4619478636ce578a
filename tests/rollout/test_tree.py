import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from credax.rollout import Enumerated, Policy, Probes, play
from credax.tasks import Hops
from tests.support import SMALL_HOPS, Forgetful, Relay, small_qa, tiny_model

KEY = jax.random.key(0)


class Cramped(Forgetful):
    """Its context fills up in the middle of an action."""

    @property
    def spec(self):
        return dataclasses.replace(super().spec, max_length=4)


TASKS = {"hops": SMALL_HOPS, "team": Relay(chatter=1), "cramped": Cramped()}


@functools.cache
def case(name):
    task = Enumerated(TASKS[name], 3)
    return task, task.tree, Policy(tiny_model(task.spec.vocab_size, num_layers=1), 1.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "episodes"),
    [("hops", 4 + 4 * 4 + 16 * 8), ("team", 6**3), ("cramped", 6**3)],
)
def test_the_tree_holds_what_the_sampler_plays_as_often_as_it_plays_it(name, episodes):
    task, tree, policy = case(name)
    assert len(tree.episodes) == 3 * episodes

    @jax.jit
    def sample(policy):
        played = play(KEY, policy, task, jnp.arange(3), group_size=2000)
        return played, tree.find(played), tree.probabilities(tree.log_probs(policy))

    played, index, chance = sample(policy)
    for field in ("tokens", "reward", "turn", "truncated"):
        np.testing.assert_array_equal(
            getattr(tree.episodes, field)[index], getattr(played, field)
        )
    np.testing.assert_allclose(chance.sum(), 1, rtol=1e-5)
    np.testing.assert_allclose(
        3 * chance[index], np.exp(played.log_prob.sum((-2, -1))), rtol=1e-3
    )
    expected, seen = 6000 * chance, np.bincount(index.ravel(), minlength=len(chance))
    assert (np.abs(seen - expected) < 5 * np.sqrt(expected) + 2).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hops", "team"])
def test_exact_advantages_give_the_derivative_of_the_enumerated_return(name):
    _, tree, policy = case(name)
    episodes = tree.episodes

    def chances(policy):  # By plain passes over whole episodes, as the loss reads them.
        by_turn = episodes.to_turns(policy.score_actions(episodes).log_prob)
        return jnp.exp(by_turn.sum(-1)) / 3, by_turn

    def surrogate(policy):
        chance, by_turn = chances(policy)
        weights = jax.lax.stop_gradient(chance[:, None] * tree.advantages(policy))
        return (weights * by_turn).sum()

    def plain_return(policy):
        return chances(policy)[0] @ episodes.returns

    ours, by_theorem, plain = jax.jit(
        lambda policy: [
            nnx.state(jax.grad(f)(policy).model)
            for f in (tree.expected_return, surrogate, plain_return)
        ]
    )(policy)
    assert max(jnp.abs(x).max() for x in jax.tree.leaves(plain)) > 1e-3
    chex.assert_trees_all_close(ours, by_theorem, plain, atol=1e-6)


@pytest.mark.slow
def test_values_match_the_mean_of_forks_from_the_same_state():
    task, tree, policy = case("hops")

    @jax.jit
    def measure(policy):
        probes = Probes(policy, task, jnp.arange(3), group_size=4)
        played = probes.play(KEY)
        forks = probes.fork(jax.random.key(1), played, jnp.arange(3).repeat(400))
        return played, forks.reward, tree.values(policy)[tree.find(played)]

    played, rewards, values = measure(policy)
    to_go = (rewards.reshape(3, 4, 3, 400, 3) * np.tri(3).T[:, None]).sum(-1)
    assert played.turn_mask[..., 2].any() and np.ptp(values) > 0.2
    np.testing.assert_allclose(to_go.mean(-1), values, atol=4 * 0.55 / 400**0.5)


def test_a_task_that_is_too_large_is_refused_with_its_size(tokenizer):
    with pytest.raises(
        ValueError, match=r"Hops .* [\d,]+ episodes by turn 2.* 100,000"
    ):
        Enumerated(Hops(), 12)
    with pytest.raises(ValueError, match=r"text task, and up to 1e\d+"):
        Enumerated(small_qa(tokenizer), 1)


def test_a_pool_is_enumerated_once_under_its_own_indices():
    class Pooled(Relay):
        @property
        def spec(self):
            return dataclasses.replace(super().spec, num_problems=2)

    assert np.bincount(Enumerated(Pooled(), 12).tree.episodes.problem).tolist() == [
        36,
        36,
    ]
