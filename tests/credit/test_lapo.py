import jax
import numpy as np
import pytest

from credax import grpo_advantages, lapo_advantages, lapo_process_credit

REWARDS = [1, 0, 0.5]
GAINS = np.array([[2, 0.1, 0], [-0.4, 0, 0], [1, 0, 0]])
ELIGIBLE = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 0]], bool)
TURNS = np.array([[1, 1, 1], [1, 1, 0], [1, 1, 1]], bool)


def slow_process(gains, eligible):
    g = gains[eligible]
    b = np.tanh(g / (np.median(abs(g[abs(g) > 1e-6])) + 1e-6))
    z = (b - b.mean()) / (b.std() + 1e-6)
    result = np.zeros_like(gains)
    result[eligible] = np.where(g * z > 0, z, 0)
    return result


@pytest.mark.parametrize("rule", [lapo_advantages, jax.jit(lapo_advantages)])
def test_worked_example(rule):
    expected = [[1.8335, 1.2247, 1.2247], [-1.9455, -1.2247, 0], [0.5189, 0, 0]]
    gains = np.where(ELIGIBLE, GAINS, np.nan)
    np.testing.assert_allclose(
        rule(REWARDS, gains, ELIGIBLE, TURNS), expected, atol=1e-4
    )


def test_worked_example_without_the_gate():
    expected = [[1.2176, -0.2821, 0], [-1.4414, 0, 0], [1.0379, -0.5320, 0]]
    actual = lapo_process_credit(GAINS, ELIGIBLE, gate=False)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_random_groups_match_a_slow_reference_and_keep_the_sign():
    rng = np.random.default_rng(0)
    gains = rng.normal(size=(20, 5, 4)) * (rng.random((20, 5, 4)) < 0.8)
    eligible = rng.random(gains.shape) < 0.7
    credit = lapo_process_credit(gains, eligible)
    np.testing.assert_allclose(
        credit, list(map(slow_process, gains, eligible)), atol=1e-4
    )
    assert (credit * gains >= 0).all()
    assert not credit[~eligible | (gains == 0)].any()
    np.testing.assert_allclose(
        lapo_process_credit(30 * gains, eligible), credit, atol=1e-4
    )
    assert not np.allclose(lapo_process_credit(gains + 1, eligible), credit, atol=0.1)


@pytest.mark.parametrize(
    ("gains", "eligible", "weight"),
    [
        (GAINS, ELIGIBLE, 0.0),
        (np.full((3, 3), 0.7), ELIGIBLE, 0.5),
        (GAINS, np.arange(9).reshape(3, 3) == 0, 0.5),
        (GAINS, np.zeros((3, 3), bool), 0.5),
        (np.full((3, 3), np.inf), ELIGIBLE, 0.5),
    ],
    ids=["no weight", "equal gains", "one eligible", "none eligible", "not finite"],
)
def test_cases_that_reduce_to_grpo(gains, eligible, weight):
    actual = jax.jit(lapo_advantages)(REWARDS, gains, eligible, weight=weight)
    np.testing.assert_allclose(
        actual.T, [grpo_advantages(REWARDS, ddof=0)] * 3, atol=1e-6
    )


def test_tied_rewards_still_give_a_signal():
    actual = lapo_advantages([0.7] * 3, GAINS, ELIGIBLE)
    np.testing.assert_allclose(actual, 0.5 * slow_process(GAINS, ELIGIBLE), atol=1e-5)


def test_a_rollout_without_turns_changes_nothing():
    def padded(array, value):
        return np.concatenate([array, np.full_like(array[:1], value)])

    actual = lapo_advantages(
        [*REWARDS, np.nan],
        padded(GAINS, 9),
        padded(ELIGIBLE, True),
        padded(TURNS, False),
    )
    expected = padded(lapo_advantages(REWARDS, GAINS, ELIGIBLE, TURNS), 0)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_bad_shapes_name_the_argument():
    with pytest.raises(ValueError, match="gains must have the shape of rewards"):
        lapo_advantages([1, 0], GAINS, ELIGIBLE)
    with pytest.raises(ValueError, match=r"eligible must have shape \(3, 3\)"):
        lapo_advantages(REWARDS, GAINS, ELIGIBLE[0])
