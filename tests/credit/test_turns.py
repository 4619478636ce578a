import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import credax
from tests.credit.support import (
    LENGTHS,
    MASK,
    assert_turns,
    close,
    prefixes,
    to_go,
    z_score,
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


def test_capf_worked_numbers():
    calls = [[0, 0, 1, 1], [0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
    mask = prefixes([2, 4, 3, 2], 4)
    expected = [[0.5] * 4, [0.3, 0.3, 0.5, 0.5], [-0.5] * 4, [-0.5] * 4]
    close(credax.capf_advantages([1, 1, 0, 0], calls, mask), expected * mask)
    close(
        1 + credax.capf_advantages([1], [[0, 1, 0, 1, 0]]), [[0.64, 0.64, 0.8, 0.8, 1]]
    )
    close(credax.capf_advantages([1], [[0, 1, 0]], retention=0), [[-1, -1, 0]])


def test_spader_worked_numbers():
    found = [["a", "", "d"], ["ab", "bce", ""], ["a", "ab", ""]]
    hits = [[[entity in turn for entity in "abcde"] for turn in row] for row in found]
    mask, gold = prefixes([2, 3, 3], 3), prefixes(4, 5)
    costs = 0.01 * np.array([[1, 0, np.nan], [1, 2, 0], [1, 1, 0]])
    rewards = credax.spader_rewards([0.4, 6 / 7, 2 / 3], hits, mask, gold, costs)
    close(
        rewards, [[0.3828, 0.4, 0], [1.0007, 1.2450, 0.8571], [0.3828, 0.6154, 0.6667]]
    )
    close(
        credax.spader_advantages(rewards, mask),
        [[-1.0902, -1.2283, 0], [1.3252, 1.2211, 0.9503], [-0.2350, 0.0072, 0.4319]],
    )
    recall = credax.spader_rewards([0] * 3, hits, mask, gold, beta=0).sum(-1)
    close(recall, [0.25, 0.75, 0.5])
    close(credax.spader_rewards([1] * 3, hits, mask, 0 * gold, costs).sum(-1), 1)


def test_spader_pays_a_lone_survivor_unless_told_not_to():
    rewards, mask = np.full((5, 2), 0.5), prefixes([2, 1, 1, 1, 1], 2)
    close(credax.spader_advantages(rewards, mask)[0, 1], 2)
    assert credax.spader_advantages(rewards, mask, count_ended=False)[0, 1] == 0


def test_spader_takes_no_padding_row_for_a_rollout_that_has_ended():
    rewards, mask = np.array([[1.0], [3.0], [0.0]]), prefixes([1, 1, 0], 1)
    close(credax.spader_advantages(rewards, mask), [[-1], [1], [0]])


def slow_skillrise(rewards, rewrites, mask, malformed, standardise):
    position = np.cumsum(rewrites, -1) - rewrites
    out = np.zeros(rewards.shape)

    def score(trial, k, rewrite):
        pay = np.where(mask[trial], rewards[trial], 0)
        ahead = position[trial] - k
        return pay @ (np.where(ahead > 0, 0.6**ahead, 0) if rewrite else ahead == 0)

    for trial, turn in np.argwhere(mask):
        k, rewrite = position[trial, turn], rewrites[trial, turn]
        peers = np.flatnonzero((mask & (position == k) & (rewrites == rewrite)).any(-1))
        scores = [score(peer, k, rewrite) for peer in peers]
        lead = score(trial, k, rewrite) - np.mean(scores) * (len(peers) > 1)
        lead -= 0.05 * malformed[trial, turn]
        if standardise and np.ptp(scores) > 0:
            lead /= np.std(scores, ddof=1) + 1e-6
        out[trial, turn] = lead * (2 if rewrite else 1)
    return out


def test_skillrise_gives_the_worked_numbers():
    rewards = np.zeros((4, 5))
    rewards[:, ::2] = [[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    rewrites = np.tile(np.arange(5) % 2, (4, 1))
    got = credax.skillrise_advantages(rewards, rewrites)
    assert_allclose(got[:, ::2], rewards[:, ::2] - 0.5)
    curate = [[0.48, 0.3], [-0.48, -0.3], [0.12, -0.3], [-0.12, 0.3]]
    assert_allclose(got[:, 1::2], curate, atol=1e-6)
    scaled = [[1.1882, 0.866], [-1.1882, -0.866], [0.297, -0.866], [-0.297, 0.866]]
    got = credax.skillrise_advantages(rewards, rewrites, standardise=True)
    assert_allclose(got[:, 1::2], scaled, atol=1e-4)


@pytest.mark.parametrize("standardise", [False, True])
def test_skillrise_equals_loops_on_ragged_trials(standardise):
    rng = np.random.default_rng(0)
    rewrites, malformed, paid = rng.random((3, 20, 4, 7)) < 0.35
    mask = np.arange(7) < rng.integers(0, 8, (20, 4, 1))
    inputs = np.where(mask, paid, np.nan), rewrites, mask, malformed
    got = credax.skillrise_advantages(*inputs, weight=2, standardise=standardise)
    slow = [slow_skillrise(*each, standardise) for each in zip(*inputs, strict=True)]
    assert_allclose(got, slow, atol=1e-4)


def test_each_turns_tokens_are_counted_in_their_buckets(rng):
    tokens, turn = rng.integers(9, size=(2, 30)), rng.integers(-1, 3, size=(2, 30))
    tallies = credax.token_tallies(tokens, turn, max_turns=3, size=4)
    for row, t in np.ndindex(2, 3):
        expected = np.bincount(tokens[row, turn[row] == t] % 4, minlength=4)
        assert tallies[row, t].tolist() == expected.tolist()


def test_the_critic_is_a_ridge_regression_within_groups(rng):
    critic, rows, targets = credax.TallyCritic.empty(5), [], []
    for age in (1, 0):
        tallies, returns = rng.integers(3, size=(2, 4, 3, 5)), rng.random((2, 4))
        mask = np.arange(3) < np.array([[3, 1, 2, 0], [2, 2, 1, 1]])[..., None]
        for group, (size, turns) in enumerate([(3, 3), (4, 2)]):
            x = np.log1p((tallies * mask[..., None])[group, :size].cumsum(1))[:, :turns]
            y = returns[group, :size].repeat(turns)
            root = (0.5**age / turns) ** 0.5
            rows.append(root * (x - x.mean(0)).reshape(-1, 5))
            targets.append(root * (y - y.mean()))
        critic = critic.fitted(tallies, returns, mask, ridge=0.3, decay=0.5)
    x, y = np.vstack([*rows, 0.3**0.5 * np.eye(5)]), np.r_[*targets, np.zeros(5)]
    assert_allclose(critic.coefficients, np.linalg.lstsq(x, y)[0], atol=1e-5)


@pytest.mark.parametrize("tells", [True, False])
def test_it_credits_the_telling_turn_and_distrusts_noise(rng, tells):
    def batch():
        tokens, place = (
            rng.integers(10, size=(8, 8, 6)),
            rng.integers(6, size=(8, 8, 1)),
        )
        won = rng.random((8, 8)) < 0.5
        telling = (np.arange(6) == place) & won[..., None]
        tokens = np.where(telling & tells, 10, tokens)
        turn = np.broadcast_to(np.arange(6), tokens.shape)
        return tally(tokens, turn), won + rng.normal(0, 0.5, won.shape), telling

    tally = jax.jit(lambda *x: credax.token_tallies(*x, max_turns=6, size=128))
    critic, fit = credax.TallyCritic.empty(128), jax.jit(credax.TallyCritic.fitted)
    for _ in range(30):
        critic = fit(critic, *batch()[:2])
    tallies, returns, telling = batch()
    values = critic.values(tallies)
    advantages = np.asarray(credax.tally_advantages(returns, values))
    found = (advantages.argmax(-1) == telling.argmax(-1))[telling.any(-1)].mean()
    if tells:
        assert critic.trust > 0.7 and values.std() > 0.2 and found > 0.9
    else:
        assert critic.trust < 0.5 and values.std() < 0.02 and found < 0.5


def test_without_values_every_turn_gets_the_centred_return():
    advantages = credax.tally_advantages([3, 0, 0], np.zeros((3, 2)))
    assert advantages.tolist() == [[2, 2], [-1, -1], [-1, -1]]
