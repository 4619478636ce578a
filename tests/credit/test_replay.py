import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax.credit._replay import _success_curve as module
from credax.credit._replay._replay_buffer import Draw, ReplayBuffer
from tests.credit.support import (
    close,
    prefixes,
)

FRESH = Draw(jnp.zeros(2, bool), jnp.zeros(2, int), jnp.ones(2))


KEY = jax.random.key(0)


def filled():
    buffer = ReplayBuffer.empty(jnp.zeros(3, int), 2)
    return buffer.record(FRESH, jnp.array([10, 11]), jnp.array([[0.1, -2], [0, 0]]))


def test_priority_is_the_largest_mean_square_and_the_least_is_ousted():
    buffer = filled()
    np.testing.assert_allclose(buffer.priority, [4**0.3 + 0.01, 0.01, 0], rtol=1e-4)
    again = FRESH._replace(repeated=jnp.array([False, True]))
    buffer = buffer.record(again, jnp.array([12, 10]), jnp.array([[1.0, 0], [0, 1]]))
    mean_square = (0.99 * 4 + 1) / 1.99
    expected = [mean_square**0.3 + 0.01, 0.00999, 1.01]
    np.testing.assert_allclose(buffer.priority, expected, rtol=1e-4)
    buffer = buffer.record(again, jnp.array([13, 10]), jnp.ones((2, 2)))
    assert buffer.episodes.tolist() == [10, 13, 12]


def test_draws_follow_priority_and_hold_one_of_each_kind():
    buffer = filled()._replace(priority=jnp.array([3.0, 1, 0]))
    keys = jax.random.split(jax.random.key(0), 2000)
    draws = jax.device_get(jax.jit(jax.vmap(lambda key: buffer.draw(key, 8)))(keys))
    assert draws.repeated[:, -1].all() and not draws.repeated[:, 0].any()
    np.testing.assert_allclose(
        np.bincount(draws.slots.ravel()) / 16000, [0.75, 0.25], atol=0.02
    )
    weights = np.unique(draws.weights[draws.repeated & (draws.slots == 0)])
    np.testing.assert_allclose(weights, [3**-0.4, 1], rtol=1e-4)
    empty = ReplayBuffer.empty(jnp.zeros(3, int), 2).draw(keys[0], 8)
    assert not empty.repeated.any() and (empty.weights == 1).all()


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


def test_the_draws_follow_the_enumerated_posterior():
    won, played, outcome = np.array([3, 1, 0]), np.array([4, 2, 3]), 0
    levels, moves = module._LEVELS.astype(float), np.exp(module._transitions(3))
    np.testing.assert_allclose(moves.sum(-1), 1, atol=1e-6)
    paths = np.array(list(itertools.product(range(len(levels)), repeat=3)))
    chances = levels[paths]
    steps = moves[:, paths[:, 0], paths[:, 1]] * moves[:, paths[:, 1], paths[:, 2]]
    weights = (module._KINDS[:, 0] @ steps) * (1 - chances[:, -1])
    weights *= (chances**won * (1 - chances) ** (played - won)).prod(-1)
    weights /= weights.sum()
    falls = np.rint(-100 * np.diff(chances, append=outcome))
    blamed = np.where(falls.max(-1) >= 20, falls.argmax(-1), 3)

    curve = credax.success_curve(KEY, won, played, samples=40_000)
    np.testing.assert_allclose(curve.chance, [*(weights @ chances), 0], atol=0.01)
    np.testing.assert_allclose(
        [*curve.blame, curve.no_single_step], np.bincount(blamed, weights), atol=0.01
    )
    np.testing.assert_allclose(curve.credit, np.diff(curve.chance), atol=1e-5)


def test_padding_changes_nothing_and_gets_nothing():
    won = np.array([[5, 0, 0, np.nan], [0, 0, 0, 0]])
    mask = np.array([[1, 1, 1, 0], [1, 1, 1, 1]], bool)
    padded = jax.jit(credax.success_curve)(KEY, won, np.full((2, 4), 6), 0.0, mask)
    alone = credax.success_curve(KEY, [5, 0, 0], [6, 6, 6])
    np.testing.assert_allclose(padded.blame[0, :3], alone.blame, atol=0.05)
    assert padded.blame[0, 3] == padded.credit[0, 3] == 0 and padded.next_turns[0] < 3
    assert padded.no_single_step[1] > 0.95  # It was hopeless from the start.


def test_the_next_replays_lie_where_the_fall_may_be():
    won, played = np.zeros((2, 16))
    played[[0, 5, 9, 15]], won[[0, 5]] = 12, 11
    turns = credax.success_curve(KEY, won, played, next_replays=3).next_turns
    assert all(5 < turn < 9 for turn in turns)


@pytest.mark.slow
def test_stated_probabilities_hold_for_runs_unlike_the_prior():
    rng, runs, places = np.random.default_rng(0), 200, np.arange(12)
    first, second = np.sort([rng.choice(11, 2, False) for _ in range(runs)]).T[
        ..., None
    ]
    middle = rng.choice([0.25, 0.65], (runs, 1))
    twice = np.where(places <= first, 0.9, np.where(places <= second, middle, 0.0))
    truths = {
        "two falls": (twice, np.where(middle < 0.45, first, second)[:, 0]),
        "gradual": (np.tile(0.9 * (1 - places / 12), (runs, 1)), np.full(runs, 12)),
    }
    for name, (chances, truth) in truths.items():
        curve = credax.success_curve(
            KEY, rng.binomial(5, chances), np.full(chances.shape, 5)
        )
        stated = np.c_[curve.blame, curve.no_single_step]
        sure = stated.max(-1) > 0.8
        assert (sure & (stated.argmax(-1) != truth)).mean() < 0.1, name
        inside = (curve.low[:, :-1] - 0.03 <= chances) & (
            chances <= curve.high[:, :-1] + 0.03
        )
        assert inside.mean() > 0.8, name
