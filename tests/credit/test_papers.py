"""Each paper's rule, on worked numbers and on the properties that define it."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax

close = functools.partial(np.testing.assert_allclose, atol=2e-4)


def prefixes(lengths, width):
    return np.arange(width) < np.array(lengths)[..., None]


def graph(size, *pairs):
    edges = np.zeros((size, size), bool)
    edges[tuple(zip(*pairs, strict=True))] = True
    return edges


def test_iapo_worked_numbers():
    given = (
        [10, 20, 30, 40],
        graph(4, (0, 1), (0, 2), (2, 3), (3, 0), (1, 1)),  # The last two do not count.
        graph(4, (1, 2)),
        [0, 0, 0, 0],  # The failed edge implies an error.
        [1, 0, 0, 0],
    )
    rule = functools.partial(credax.iapo_advantages, [1, 0], *([x, x] for x in given))
    close(rule()[0], [1.3231, 0.7488, 1.3231, 0.8025])
    close(-rule()[1], [0.8852, 1.4594, 0.8852, 0.8852])
    close(rule(beta=0)[0], [1.3090, 0.7940, 1.3090, 0.7940])
    close(rule(beta=0, clip=0), [[1] * 4, [-1] * 4])


def test_iapo_keeps_each_episodes_sign_and_total(rng):
    lengths = rng.integers(1, 30, (20, 5)) * prefixes(rng.integers(1, 6, 20), 5)
    rewards, evidence = rng.normal(size=20), rng.random((2, 20, 5, 5)) < 0.4
    got = credax.iapo_advantages(rewards, lengths, *evidence, beta=0)
    weights = np.ma.array(
        got / credax.grpo_advantages(rewards, ddof=0)[:, None], mask=lengths == 0
    )
    close((weights * lengths).sum(-1), lengths.sum(-1))
    assert weights.min() > 0 and 1.5 < (weights.max(-1) / weights.min(-1)).max() < 1.65
    close(credax.iapo_advantages(rewards, 7 * lengths, *evidence, beta=0), got)


def test_taspo_worked_numbers_and_fallbacks():
    plain = np.full((3, 3), -2.0)
    guided = plain + np.array([[0.5, 0.7, 9], [0, -np.inf, 9], [-0.3, -0.3, 9]])
    shifts = credax.taspo_shifts(guided, plain, prefixes([2] * 3, 3))
    close(shifts, [0.6, 0, -0.3])
    unparsed = shifts.at[1].set(jnp.nan)
    got = credax.taspo_advantages(
        [1, 0, 1, 0], [shifts, shifts + 5, unparsed, unparsed]
    )
    close(got[:2], [[1.1590, 0.9672, 0.8738], [-0.8410, -1.0328, -1.1262]])
    close(got[2:], [[1] * 3, [-1] * 3])


def test_taspo_keeps_the_mean_and_the_order(rng):
    rewards, shifts = rng.normal(size=20), np.sort(rng.normal(size=(20, 5)))
    outcome = credax.grpo_advantages(rewards, ddof=0)[:, None]
    got = credax.taspo_advantages(rewards, shifts)
    close(got.mean(-1, keepdims=True), outcome)
    assert (np.diff(got) >= 0).all() and abs(got / outcome - 1).max() <= 0.4 * 4 / 5


PROVER = [1, 0, 0, 1, 0, 0, 0, 0], prefixes([6, 3, 3, 5, 3, 3, 3, 3], 6)
FEW, MANY = prefixes([2, 6], 8)


def test_prover_worked_numbers():
    got = credax.prover_advantages(*PROVER, [1, 2], FEW, MANY)
    close(got[3], [0.75, 1.25, 1.25, 0.75, 0.75, 0])
    close(got[:2], [[0.75] * 6, [-0.25] * 3 + [0] * 3])
    groups = [PROVER[0], [1] * 4 + [0] * 4, [0] * 8, [0, 1, 1, 0, 0, 0, 0, 1]]
    assert credax.prover_source(groups, [PROVER[1]] * 4).tolist() == [3, -1, -1, 1]


@pytest.mark.parametrize(
    ("segment", "before", "after", "options"),
    [
        ([1, 2], MANY, FEW, {}),
        ([3, 4], FEW, MANY, {}),
        ([2, 1], FEW, MANY, {}),
        ([0, 2], FEW, MANY, {"max_turns": 2}),
        ([-1, 1], FEW * np.nan, MANY, {}),
    ],
)
def test_prover_pays_nothing_for_a_bad_segment(segment, before, after, options):
    got = jax.jit(credax.prover_advantages)(*PROVER, segment, before, after, **options)
    close(got, PROVER[1] * (np.array(PROVER[0]) - 0.25)[:, None])


def test_provers_clipped_bonus_is_biased_upwards():
    counts = np.array(list(itertools.product(range(9), repeat=2)))
    chance = [math.comb(8, a) * math.comb(8, b) / 2**16 for a, b in counts]
    given = (np.broadcast_to(x, (81, *np.shape(x))) for x in (*PROVER, [1, 1]))
    got = credax.prover_advantages(*given, *prefixes(counts.T, 8))
    close(np.dot(chance, got[:, 3, 1] - 0.75), 0.0982)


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


def test_abseeker_worked_numbers():
    close(
        credax.abseeker_weights([0, 0.2, 1, 1.8, 2]), [0.2384, 0.336, 1, 1.664, 1.7616]
    )
    scores = np.array([[1.8, 1, 2], [1, 1.8, 0], [0.2, 0, np.nan]])
    rule = functools.partial(credax.abseeker_advantages, turn_mask=~np.isnan(scores))
    close(
        rule(scores),
        [[1.1422, 0.3588, 1.3077], [0.2173, 0.7416, -1.2439], [-1.2997, -1.2439, 0]],
    )
    close(
        rule(scores, pool="scaled_separate"),
        [[1.1932, 0.0589, 1.4142], [-0.0442, 1.0017, -0.7071], [-1.9445, -0.7071, 0]],
    )
    close(rule(3 * scores + 1, pool="separate"), rule(scores, pool="separate"))
    close(credax.abseeker_advantages([[2], [0]], pool="scaled_separate"), [[1], [-1]])


def test_scribe_worked_numbers_and_routing():
    grades = np.array([[3, 3, 2], [1, 0, np.nan], [3, 3, 2], [3, 1, np.nan]])
    rewards = credax.scribe_rewards([1, 1, 0, 0], grades, ~np.isnan(grades))
    close(rewards, [0.9667, 0.75, 0.2667, 0.2])
    close(credax.grpo_advantages(rewards, ddof=0), [1.3044, 0.6328, -0.8653, -1.072])
    close(credax.scribe_rewards(1, [3], [False]), 0.7)

    subgoals = [[1, 2], [0, 0], [-1, -2], [np.nan, 1]]
    skills = [[np.nan, 2], [50, 0], [0, 0.1], [0, 0]]
    route = functools.partial(credax.scribe_route, subgoals, skills, [1, 1, 1, 0])
    assert route([0, 1, 1, 1]).tolist() == [2, 1, 3, -1]
    assert route([0] * 4).tolist() == [-1] * 4


def test_s3r1_worked_numbers():
    retrieved = [
        [[3, 9], [7, 3]],
        [[7, 3], [3, 3]],
        [[3, 5], [7, 7]],
        [[1, 2], [-1, -1]],
    ]
    gains = credax.s3r1_recall_gains(
        retrieved, [[3, 7, -1]] * 4, prefixes([2, 2, 1, 2], 2)
    )
    close(gains, [[0.5, 0.5], [1, 0], [0.5, 0], [0, 0]])
    rewards = (gains.sum(-1) + np.array([1, 0, 0, 0])) / 2
    close(credax.grpo_advantages(rewards, ddof=0), [1.5213, 0.169, -0.5071, -1.1832])
    close(credax.s3r1_recall_gains([[-1]], [-1]), [0])
    kept = credax.s3r1_keep([1, 1, 0.2, 1], [1, 0, 1, 1], prefixes([3, 0, 1, 8], 8))
    assert kept.tolist() == [True, False, False, False]


def test_searchart_worked_numbers(rng):
    edges = graph(6, (0, 1), (2, 0), (1, 3), (2, 3), (3, 4), (4, 5))
    order = rng.permutation(6)
    got = jax.jit(credax.searchart_measures)(
        np.array([edges, edges[order][:, order], edges, edges]),
        np.array([0, order.argmin(), 4, 0]),
        np.array([[2, 2, 2], [4, 1, 1], [0, 6, 0], [0, 0, 0]]),
        np.array([np.arange(6) < 5, order < 5, [1, 1, 0, 0, 1, 0], [0] * 6]),
    )
    close(got[:3], [[3, 3, 0, 0], [2, 2, 1, 0], [2, 2, 2 / 3, 0]])
    close(got[3:], [[0, 0.7071, 0, 0], [0.6667, 0.5, 0, 0]])

    weak, strong = prefixes([8, 6, 4, 0, 0, 0], 8), prefixes([2, 2, 1, 1, 0, 1], 2)
    kept = credax.searchart_keep([1, 0, 0, 0, 0, 1], weak, strong)
    assert kept.tolist() == [False, False, True, True, False, False]


@pytest.mark.parametrize("paired", [False, True])
def test_counterfactual_shapley_is_exact_over_all_coalitions(paired, rng):
    subsets = np.array(list(itertools.product([0, 1], repeat=3)))
    size_chance = np.array([0, 0.4046, 0.4046, 0.1907])
    chance = [size_chance[k] / math.comb(3, k) for k in subsets.sum(-1)][1:]

    def estimate(losses):
        padded = np.pad(subsets[1:, None], [(0, 0), (0, 0), (1, 0)], constant_values=1)
        others = losses[::-1][1:, None] if paired else None
        mask = [[0, 1, 1, 1]] * 7
        return np.array(chance) @ credax.counterfactual_shapley(
            padded, losses[1:, None], mask, others
        )

    both_ends = np.array([0, 0.5, 0, 0.5, 0.5, 0.75, 0.5, 0.75])
    close(estimate(both_ends), [0, 0.375, 0, 0.375])
    losses = np.r_[0, rng.normal(size=7)]
    exact = credax.shapley(lambda z: jnp.asarray(losses)[z @ jnp.array([4, 2, 1])], 3)
    close(estimate(losses)[1:], exact.values, atol=5e-4)


def test_counterfactual_coalitions_have_the_chances_that_the_estimate_assumes():
    mask = np.array([[1, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0]], bool)
    drawn = np.asarray(
        credax.counterfactual_coalitions(jax.random.key(0), mask, 20_000)
    )
    close(
        np.bincount(drawn[0].sum(-1)) / 20_000, [0, 0.4046, 0.4046, 0.1907], atol=0.01
    )
    assert (drawn[1:] == mask[1:, None]).all() and not drawn[0, :, 1].any()
    values = credax.counterfactual_shapley(drawn, drawn @ np.array([1, 2, 3, 0]), mask)
    close(values, [[1, 0, 3, 0], [0, 2, 0, 0], [0] * 4], atol=0.08)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
