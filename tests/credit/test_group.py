import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import grpo_advantages, rloo_advantages

RULES = [grpo_advantages, rloo_advantages]


def slow_grpo(rewards):
    return (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-6)


def slow_rloo(rewards):
    return [r - np.delete(rewards, i).mean() for i, r in enumerate(rewards)]


def test_worked_numbers():
    np.testing.assert_allclose(
        grpo_advantages([1, 0, 0, 0]), [1.5, -0.5, -0.5, -0.5], 1e-5
    )
    np.testing.assert_allclose(grpo_advantages([True, False], ddof=0), [1, -1], 1e-5)
    np.testing.assert_allclose(rloo_advantages([1, 0, 0.5]), [0.75, -0.75, 0])


@pytest.mark.parametrize(
    ("rule", "slow"), list(zip(RULES, [slow_grpo, slow_rloo], strict=True))
)
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.vmap])
def test_batches_with_nan_padding_match_a_slow_reference(rule, slow, transform):
    rng = np.random.default_rng(0)
    rewards, mask = rng.normal(size=(3, 4, 6)), rng.random((3, 4, 6)) < 0.7
    mask[..., 2:4] = True
    expected = np.zeros_like(rewards)
    for group in np.ndindex(3, 4):
        expected[group][mask[group]] = slow(rewards[group][mask[group]])
    actual = transform(rule)(np.where(mask, rewards, np.nan), mask)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert not actual[~mask].any()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_ties_lone_rollouts_and_empty_groups_give_exactly_zero(rule, transform):
    rewards = jnp.array([[0.7] * 7, [3.0] + [9.0] * 6, [1.0] * 7])
    mask = jnp.array([[True] * 7, [True] + [False] * 6, [False] * 7])
    np.testing.assert_array_equal(transform(rule)(rewards, mask), 0)
    np.testing.assert_array_equal(transform(rule)(jnp.array([5.0])), 0)


def test_near_ties_match_float64():
    rewards = np.float32(100) + np.float32([0, 1e-4, 2e-4, 0, 5e-4])
    np.testing.assert_allclose(
        grpo_advantages(rewards), slow_grpo(rewards.astype(float)), 1e-4
    )


@pytest.mark.parametrize("rule", RULES)
def test_bfloat16_rewards_give_float32_advantages(rule):
    result = rule(jnp.array([1, 0, 0.25], jnp.bfloat16))
    assert result.dtype == jnp.float32
    np.testing.assert_array_equal(result, rule([1, 0, 0.25]))


def test_bad_shapes_name_the_argument():
    with pytest.raises(ValueError, match=r"rewards must have shape \[..., G\]"):
        grpo_advantages(1.0)
    with pytest.raises(ValueError, match=r"mask must have shape \(2,\)"):
        rloo_advantages([1, 2], [True])
