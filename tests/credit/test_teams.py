import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import credax

NAN = float("nan")


def close(actual, expected):
    assert_allclose(actual, expected, atol=2e-4)


SHARP = (
    [1, 1, 0, 0],
    [[0, 1], [0, NAN], [1, 0], [0, 0]],
    [[1, 1, 1], [1, 1, 0], [1, 1, 1], [1, 1, 1]],
    [[1, 1, 0.5], [1, 1, NAN], [1, 0, 1], [1, 1, 1]],
)


def test_sharp_gives_the_worked_numbers_whatever_an_absent_worker_holds():
    expected = [
        [0.7001, 0.9558, 1.4142],
        [1.2603, 0.9558, 0],
        [-0.9802, -1.3714, -0.7071],
        [-0.9802, -0.5403, -0.7071],
    ]
    close(credax.sharp_advantages(*SHARP), expected)
    batched = [jnp.array([x] * 2) for x in SHARP]
    close(jax.jit(credax.sharp_advantages)(*batched), [expected] * 2)


def test_sharp_without_credit_is_grpo_and_can_pool_its_workers():
    plain = credax.sharp_advantages(
        SHARP[0], np.zeros((4, 2)), worker_weight=0, planner_weight=0
    )
    close(plain.T, [[1, 1, -1, -1]] * 3)
    rewards = np.array([1.9, 0.95, 1.9, -0.9, 0.1, 0.1, 0.1])
    pooled = credax.sharp_advantages(*SHARP, pool_workers=True)[:, 1:]
    present = np.array(SHARP[2], bool)[:, 1:]
    close(pooled[present], (rewards - rewards.mean()) / rewards.std())


def test_ccpo_gives_the_worked_numbers_and_then_moves_its_history():
    history = credax.CCPOHistory(jnp.array([0.1, 0.6, 0.5]), jnp.full(3, 0.25), 10)
    joint, solo = jnp.array([1, 1, 0, 0]), jnp.array([0, 1, 1, 0])
    advantages, after = jax.jit(credax.ccpo_advantages)(joint, solo, history)
    close(advantages[:, 0], [1.3293, -0.1155, -1.0983, -0.1155])
    close(advantages[:, 1], [0.1215, 1.2187, -0.1215, -1.2187])
    close([after.mean[0], after.variance[0], after.samples], [0.099, 0.2525, 14])
    as_voter = jax.tree.map(lambda x: x[:1] if jnp.ndim(x) else x, history)
    voter = credax.ccpo_voting_advantages(joint, solo[:, None], as_voter)[0]
    close(voter, advantages[:, :1])


def test_ccpo_warms_up_on_raw_outcomes_and_zeroes_what_was_cut_off():
    cut = [[0, 1], [0, 0], [0, 0]]
    advantages, history = credax.ccpo_advantages([1, 1, 0], [1, 0, 1], truncated=cut)
    close(advantages.T, credax.grpo_advantages([[0, 1, -1], [0, 1, 0]]))
    close(history.mean, [0, 2 / 3, 2 / 3])
    with pytest.raises(ValueError, match="2 series"):
        credax.ccpo_voting_advantages([1], [[1, 0]], history)


def test_ccpos_bonus_only_scales_the_shared_reward():
    for signs in itertools.product((-1, 1), repeat=4):
        joint, solo = np.array([1, -1, signs[0], 1]), np.array([*signs[1:], -1])
        shared = joint - joint.mean()
        thinker, solver = credax.ccpo_bonus_advantages(joint, solo).T
        close([thinker, solver], [shared * (1.1 if solo.sum() else 1), shared])
        close(
            credax.ccpo_bonus_advantages(joint, solo, graded=True)[:, 0], 1.1 * shared
        )
    paired = credax.ccpo_bonus_advantages([1, 1], [1, -1], paired=True)
    close(paired[:, 0], [-0.1, 0.1])


def test_sepo_gives_the_worked_numbers_and_ignores_even_overclaiming():
    joint, own = [1, 1, -1, -1], np.array([0.7, 0.5, 0.8, 0.3])
    rewards = np.array(
        [[1.0167, 0.9637, -1.0527, -0.9669], [0.9833, 1.0363, -0.9473, -1.0331]]
    )
    advantages = credax.sepo_advantages(joint, own, [0.6, 0.3, 0.9, 0.5])
    close(advantages.T, rewards - rewards.mean(-1, keepdims=True))
    close(credax.sepo_advantages(joint, own, 1 - own).T, [joint] * 2)


def test_message_rewards_give_the_worked_numbers():
    speakers, labels = [0, 0, 0, 0, 1, 1, 2, 2, 0], [1, 1, 0, -1, 0, 0, 1, -1, NAN]
    rewards, left = credax.message_rewards(
        [0.5, 0.35, -0.05, 2], speakers, labels, np.arange(9) < 8
    )
    close(rewards, [1 / 3, 1 / 3, 0, -1 / 6, 0.175, 0.175, 0.025, -0.075, 0])
    close(left, [0, 0, 0, 2])


def test_message_rewards_conserve_and_bound_each_share():
    rng = np.random.default_rng(0)
    shares, speakers = rng.normal(size=(200, 3)), rng.integers(3, size=(200, 6))
    labels, mask = rng.integers(-1, 2, (200, 6)), rng.random((200, 6)) < 0.8
    rewards, left = jax.jit(credax.message_rewards)(shares, speakers, labels, mask)
    for agent in range(3):
        own = np.where(speakers == agent, rewards, 0)
        close(own.sum(-1) + left[:, agent], shares[:, agent])
        assert (abs(own) <= 2 * abs(shares[:, agent, None]) + 1e-6).all()


@pytest.mark.parametrize("search", ["bisect", "linear"])
@pytest.mark.parametrize("size", [1, 5, 8])
def test_the_first_error_is_found_at_every_place_and_length(search, size):
    error, length = np.mgrid[: size + 1, : size + 1]
    turns = np.arange(size)
    found = credax.first_error(
        turns < error[..., None], turns < length[..., None], search=search
    )
    assert_array_equal(found, np.minimum(error, length - 1))


def test_a_repair_can_hide_the_first_error_from_bisection():
    verdicts = [0, 1, 1, 1, 1, 0, 0, 0]
    assert credax.first_error(verdicts) == 5
    assert credax.first_error(verdicts, search="linear") == 0
    assert not credax.blame_labels(-1, [1, 1]).any()


def test_dpo_matches_its_formula_and_ignores_masked_pairs():
    def total(chosen):
        return credax.dpo_loss(chosen, [1.0, NAN], [True, False], beta=0.5).sum()

    loss, slope = jax.value_and_grad(total)(jnp.array([3.0, NAN]))
    close(loss, np.log1p(np.exp(-1)))
    close(slope, [-0.5 / (1 + np.e), 0])


def test_a_trace_is_clipped_whole_by_its_summed_ratio():
    def loss(new, advantage):
        terms = credax.clipped_surrogate(
            new, jnp.zeros(3), jnp.full(3, advantage), [1, 1, 0], ratio="trace"
        )
        return terms.sum()

    new = jnp.array([0.1, 0.1, 5.0])
    close(jax.grad(loss)(new, 1.0), [0, 0, 0])
    close(jax.grad(loss)(new, -1.0), [np.exp(0.2), np.exp(0.2), 0])


def test_routing_gives_the_worked_numbers():
    logits = jnp.array([1.0, 0, -1])
    probs, without = credax.routing_probabilities(logits)
    close(probs, [0.6486, 0.2492, 0.1022])
    close(without, [[0, 0.7195, 0.2805], [0.8618, 0, 0.1382], [0.7195, 0.2805, 0]])
    for signal, expected in {
        "removal": [-0.7528, 0.4591, -0.1029],
        "simple": [0.5648, 0.3328, 0.3338],
        "winner": [0, 1, 0],
    }.items():
        rewards = credax.routing_rewards(
            1, 1, probs, without, jax.nn.sigmoid(logits), signal=signal
        )
        close(rewards, expected)


def test_the_removal_signal_is_unbiased_for_any_prediction():
    probs, without = credax.routing_probabilities([1.0, 0, -1])
    for predicted in np.random.default_rng(0).normal(size=(3, 3)):
        each = [
            credax.routing_rewards(reward, chosen, probs, without, predicted)
            for chosen, reward in enumerate([0, 1, 1])
        ]
        close(probs @ np.array(each), [-0.6486, 0.2131, 0.0709])
    sure = credax.routing_probabilities([200.0, 0], exploration=0)
    assert np.isfinite(credax.routing_rewards(1, 0, *sure, [0.5, 0.5])).all()


def test_rerun_chances_match_a_bisection_and_spend_the_budget():
    rng = np.random.default_rng(0)
    norms, errors, costs = rng.exponential(size=(3, 50, 7))
    errors[:, 0] = 0
    budget = rng.uniform(0, 9, 50) * (np.arange(50) > 0)
    merit, low, high = norms * np.sqrt(errors / costs), np.zeros(50), np.full(50, 1e9)
    for _ in range(100):
        scale = (low + high) / 2
        over = (np.minimum(scale[:, None] * merit, 1) * costs).sum(-1) > budget
        low, high = np.where(over, low, scale), np.where(over, scale, high)
    probs = jax.jit(credax.rerun_probabilities)(norms, errors, costs, budget)
    close(probs, np.minimum(low[:, None] * merit, 1))
    assert (probs[:, 1:] == 1).all(-1).any() and not probs[0].any()


def test_a_rerun_removes_the_bias_of_an_estimate():
    both = credax.rerun_estimates([3.0, 3.0], [1.0, NAN], [True, False], [0.25, 0.25])
    close(both @ np.array([0.25, 0.75]), 1)


def test_dac_pays_by_its_table_and_carries_the_score_over_idle_turns():
    answered, correct = [1, 1, 0], [1, 0, 0]
    rewards = credax.dac_generator_rewards([1, 0], [answered] * 2, [correct] * 2)
    assert rewards.tolist() == [[1, 0, 0], [1, 0, 1]]
    turns = credax.dac_searcher_rewards(
        [1, 1, 0, 1, 1, 0], [1, 1, 0, 0, 1, 0], [0, 1, 0, 1, 1, 0]
    )
    assert turns.tolist() == [0, 1, 0, -1, 1, 0]


def test_hard_positives_add_what_there_is_to_sufficient_evidence_alone():
    added = credax.dac_hard_positives([[4, 5, 6, -1]] * 2, [[5]] * 2, [True, False])
    assert added.tolist() == [[True, False, True, False], [False] * 4]


def test_ilr_gives_the_worked_numbers_and_ignores_padding():
    rewards = [[0.2, 0.5, 0.9, 0.4, NAN], [0.1, 0.3, 0.2, 0.6, NAN]]
    shifted, clipped = jax.jit(credax.ilr_rewards)(rewards, ~np.isnan(rewards))
    close(shifted, [[0, 0.9, 1.9, 0.6, 0], [-0.4714, 0.0143, -0.2286, 0.7429, 0]])
    assert np.argwhere(clipped).tolist() == [[0, 2]]
    lone = credax.ilr_rewards([[0.2, 0.5], [NAN, NAN]], [[1, 1], [0, 0]])[0]
    close(lone, [[0.2, 0.5], [0, 0]])


def test_ilr_changes_nothing_for_rewards_of_0_or_1():
    rewards = np.random.default_rng(0).integers(2, size=(200, 3, 4))
    shifted = credax.ilr_rewards(rewards)[0]
    close(*(credax.grpo_advantages(x, ddof=0) for x in (shifted, rewards)))
    assert abs(shifted - rewards).max() <= 1


def test_c3_gives_the_worked_numbers():
    leaves = [1, 1, 0, 1, 0, 0, 1, 0]
    reasoner, actor = credax.c3_advantages(leaves, (2, 4)).T
    close(reasoner, [0.5] * 4 + [-0.5] * 4)
    close(3 * actor, [1, 1, -3, 1, -1, -1, 3, -1])
    for baseline in ("others", "mean"):
        scaled = credax.c3_advantages(
            leaves, (2, 4), baseline=baseline, standardise=True
        )
        close(scaled[:4].T, [[1] * 4, [0.5774, 0.5774, -1.7321, 0.5774]])
    pooled = credax.c3_advantages(leaves, (2, 4), baseline="pooled")
    close(pooled[:, 1], credax.rloo_advantages(leaves))


def test_c3_with_a_critic_subtracts_the_siblings_scores():
    leaves, values = [1, 0, 0], [[0.9, 5], [0.5, 5], [0.1, 5]]
    assisted = credax.c3_advantages(leaves, (3, 1), values, variant="assisted")
    close(assisted.T, [[0.7, -0.5, -0.7], [0, 0, 0]])
    close(
        credax.c3_advantages(leaves, (3, 1), values, variant="value")[:, 0],
        [0.6, 0, -0.6],
    )
    with pytest.raises(ValueError, match="multiply to the 3"):
        credax.c3_advantages(leaves, (2, 2))
