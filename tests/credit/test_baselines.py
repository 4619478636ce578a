"""The rules that verl lacks, beside slow loops in float64 and worked numbers."""

import itertools

import jax
import numpy as np
import pytest

import credax

LENGTHS = [3, 1, 4, 2, 4]
MASK = np.arange(4) < np.array(LENGTHS)[:, None]
TURNS = list(zip(*np.nonzero(MASK), strict=True))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def to_go(rewards, gamma):
    return sum(gamma**k * reward for k, reward in enumerate(rewards))


def z_score(value, pool, epsilon=1e-6):
    return (
        (value - np.mean(pool)) / (np.std(pool, ddof=1) + epsilon)
        if len(pool) > 1
        else 0
    )


def assert_turns(result, expected):
    np.testing.assert_allclose(
        result[MASK], [expected(i, t) for i, t in TURNS], atol=1e-5
    )


@pytest.mark.parametrize("count_turns", [False, True])
@pytest.mark.parametrize("divide_by_std", [False, True])
def test_gigpo(rng, divide_by_std, count_turns):
    rewards, states = rng.normal(size=(5, 4)) * MASK, rng.integers(0, 7, (5, 4))
    penalties = 0.1 * (rng.random((5, 4)) < 0.3) * count_turns

    def norm(value, pool):
        return z_score(value, pool) if divide_by_std else value - np.mean(pool)

    totals = rewards.sum(-1, keepdims=True) - penalties
    returns = {(i, t): to_go(rewards[i, t:], 0.95) - penalties[i, t] for i, t in TURNS}

    def expected(i, t):
        peers = [returns[turn] for turn in TURNS if states[turn] == states[i, t]]
        episodes = totals[MASK] if count_turns else totals[:, 0]
        return norm(totals[i, t], episodes) + 0.5 * norm(returns[i, t], peers)

    options = {"divide_by_std": divide_by_std, "count_turns": count_turns}
    result = credax.gigpo_advantages(
        rewards, states, MASK, weight=0.5, penalties=penalties, **options
    )
    assert_turns(result, expected)


@pytest.mark.parametrize("count_turns", [False, True])
def test_gigpo_gives_a_lone_episode_no_episode_term(count_turns):
    result = credax.gigpo_advantages(
        [[0, 0, 1]], [[1, 2, 3]], divide_by_std=True, count_turns=count_turns
    )
    np.testing.assert_array_equal(result, 0)


@pytest.mark.parametrize("pool", ["joint", "separate"])
def test_igpo_standardises_before_it_sums(rng, pool):
    outcomes, scores = rng.random(5), -rng.random((5, 5))
    final = {(i, t): t == LENGTHS[i] - 1 for i, t in TURNS}
    earned = {
        (i, t): outcomes[i]
        if final[i, t]
        else np.exp(scores[i, t + 1]) - np.exp(scores[i, t])
        for i, t in TURNS
    }

    def z(turn):
        peers = [earned[t] for t in TURNS if pool == "joint" or final[t] == final[turn]]
        return (earned[turn] - np.mean(peers)) / (np.sqrt(np.var(peers) + 1e-8) + 1e-6)

    result = credax.igpo_advantages(
        outcomes, credax.igpo_gains(scores), MASK, gamma=0.9, pool=pool
    )
    assert_turns(
        result, lambda i, t: to_go([z((i, k)) for k in range(t, LENGTHS[i])], 0.9)
    )


def test_mt_grpo(rng):
    outcomes, earned = rng.random(5), rng.random((5, 4))

    def expected(i, t):
        if LENGTHS[i] == 1:
            return z_score(outcomes[i] + earned[i, 0], outcomes + earned[:, 0], 1e-4)
        later = range(t, LENGTHS[i] - 1)
        terms = [2 * z_score(earned[i, k], earned[MASK[:, k], k], 1e-4) for k in later]
        return to_go([*terms, z_score(outcomes[i], outcomes, 1e-4)], 0.8)

    assert_turns(
        credax.mt_grpo_advantages(outcomes, earned, MASK, alpha=0.8, weight=2), expected
    )


def test_monte_carlo_steps_and_their_missing_values():
    continuations = [[1, 0, np.nan], [5, 5, 5], [1, 1, 0.25], [5, 5, 5], [5, 5, 5]]
    played = np.array([[1, 1, 0], [0, 0, 0], [1, 1, 1], [0, 0, 0], [0, 0, 0]])
    # V = 0.5, then 0 for want of any, 0.75, and the episode's own returns 3 and 1.
    result = credax.monte_carlo_advantages(
        [0.25, 0, 0, 2, 1], continuations, None, played
    )
    assert result.tolist() == [-0.25, 0.75, 2.25, 0, 0]


def test_coma_renormalises_over_legal_actions_and_has_mean_zero():
    q, probs, legal = [[1, 4, np.nan]], [[0.1, 0.3, 0.6]], [[1, 1, 0]]
    low, high, unknown = (
        credax.coma_advantages(q, probs, [action], legal=legal)[0]
        for action in (0, 1, 3)
    )
    np.testing.assert_allclose([low, high], [-2.25, 0.75], rtol=1e-6)
    assert np.isnan(unknown)


def test_turn_rloo(rng):
    rewards = rng.normal(size=(5, 4))

    def returns(i, t):
        return to_go(rewards[i, min(t, LENGTHS[i] - 1) : LENGTHS[i]], 0.9)

    def expected(i, t):
        return returns(i, t) - np.mean([returns(j, t) for j in range(5) if j != i])

    traced = jax.jit(credax.turn_rloo_advantages)(rewards, MASK, gamma=0.9)
    assert_turns(traced, expected)


def test_turn_rloo_is_rloo_when_only_the_last_turn_is_paid(rng):
    outcomes, rewards = rng.random(5), np.zeros((5, 4))
    rewards[range(5), np.array(LENGTHS) - 1] = outcomes
    expected = credax.rloo_advantages(outcomes)
    assert_turns(credax.turn_rloo_advantages(rewards, MASK), lambda i, t: expected[i])


def test_turn_rloo_is_unbiased_when_the_policy_chooses_when_to_stop():
    """Enumerates every group of three. Each turn goes on with its own probability."""
    go_on, pay, bonus = np.array([0.6, 0.3, 0.5]), [0.4, 0.2, 0.1], [0.1, 1.0, 0.3]
    episodes = [[0], [1, 0], [1, 1, 0], [1, 1, 1]]
    mask, rewards, scores = np.zeros((3, 4, 3))
    chance = np.ones(4)
    for index, actions in enumerate(episodes):
        for t, action in enumerate(actions):
            mask[index, t], scores[index, t] = 1, action - go_on[t]
            rewards[index, t] = pay[t] if action else bonus[t]
            chance[index] *= go_on[t] if action else 1 - go_on[t]
    truth = (chance * rewards.sum(-1)) @ scores

    groups = np.array(list(itertools.product(range(4), repeat=3)))

    def expected_gradient(advantages):
        return chance[groups].prod(-1) @ (advantages * scores[groups]).mean(1)

    ours = credax.turn_rloo_advantages(rewards[groups], mask[groups])
    np.testing.assert_allclose(expected_gradient(ours), truth, atol=1e-6)
    centred = credax.rloo_advantages(rewards[groups].mT, mask[groups].mT).mT
    summed = credax.returns_to_go(centred, mask[groups])
    assert np.abs(expected_gradient(summed) - truth).max() > 0.01


def test_observation_tokens_leave_returns_and_gae_unchanged(rng):
    rewards, values = rng.normal(size=(2, 5))
    mask = np.array([0, 1, 1, 0, 0, 1, 0, 1, 1, 0], bool)
    spread = np.full((2, 10), np.nan)
    spread[:, mask] = rewards, values
    returns = [to_go(rewards[t:], 0.9) for t in range(5)]
    np.testing.assert_allclose(
        credax.returns_to_go(spread[0], mask, gamma=0.9)[mask], returns, atol=1e-6
    )
    result = credax.gae(*spread, mask, gamma=0.9, final_value=2)
    targets = returns + 2 * 0.9 ** np.arange(5, 0, -1)
    np.testing.assert_allclose(result.targets[mask], targets, atol=1e-6)
    np.testing.assert_allclose(result.advantages[mask], targets - values, atol=1e-6)
