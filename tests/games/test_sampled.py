import collections
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

import credax
from tests.games.support import (
    coalitions,
    rows_of,
    shapley_by_sizes,
    table_game,
    tanh_table,
)

SAMPLERS = ("kernel", "stratified", "permutation")
every_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def plans(sampler, n=10, budget=128, count=2000):
    keys = jax.random.split(jax.random.key(0), count)
    return credax.sampled_shapley_plan(keys, n, budget=budget, sampler=sampler)


@pytest.mark.slow
@every_sampler
def test_estimates_centre_on_the_truth_and_errors_match_their_spread(sampler):
    table, plan = tanh_table(10, 0), plans(sampler)
    truth = shapley_by_sizes(table, 10)
    values, stderr = map(np.asarray, plan.attribute(table[rows_of(plan.masks)]))
    np.testing.assert_allclose(values.sum(-1), table[-1] - table[0], atol=2e-5)

    bias, spread = np.abs(values.mean(0) - truth), values.std(0)
    # Four standard errors of the mean; the fit may also have a small bias of its own.
    allowed = 4 / math.sqrt(len(values)) + 0.2 * (sampler == "kernel")
    assert (bias < allowed * spread).all()
    np.testing.assert_allclose(np.sqrt((stderr**2).mean(0)), spread, rtol=0.3)


@pytest.mark.slow
def test_the_default_is_the_most_accurate_and_its_intervals_cover():
    tables = np.stack([tanh_table(10, seed) for seed in range(2000)])
    truth, errors = shapley_by_sizes(tables, 10), {}
    for sampler in SAMPLERS[::-1]:
        plan = plans(sampler)
        result = plan.attribute(np.take_along_axis(tables, rows_of(plan.masks), -1))
        errors[sampler] = np.abs(result.values - truth)
    assert min(errors, key=lambda name: errors[name].mean()) == "kernel"
    assert 0.9 < (errors["kernel"] <= 1.96 * result.stderr).mean() < 0.98


def test_pairs_are_distinct_and_every_coalition_of_a_size_is_equally_likely():
    plan = plans("kernel")
    assert plan.needed.all()
    rows = rows_of(plan.masks)
    assert all(len(set(row)) == 128 for row in rows)
    drawn = collections.defaultdict(list)
    for row, times in enumerate(np.bincount(rows.ravel(), minlength=1024)):
        drawn[row.bit_count()].append(times)
    for times in map(np.array, drawn.values()):
        assert np.abs(times - times.mean()).max() <= 4.5 * np.sqrt(times.mean())


@pytest.mark.parametrize("sampler", ["kernel", "permutation"])
def test_pairwise_games_are_solved_at_the_least_budget(sampler):
    pairs = np.random.default_rng(0).normal(size=(100, 100)) / 10
    plan = credax.sampled_shapley_plan(
        jax.random.PRNGKey(1), 100, budget=398, sampler=sampler
    )
    kept = np.asarray(plan.masks)
    result = plan.attribute(((kept @ pairs) * kept).sum(-1))
    np.testing.assert_allclose(result.values, (pairs + pairs.T).sum(0) / 2, atol=1e-3)
    assert result.stderr.max() < 1e-3


def test_permutations_give_a_null_player_exactly_zero():
    table, plan = tanh_table(10, 0), plans("permutation")
    result = plan.attribute(table[rows_of(plan.masks) & ~8])
    assert not np.any(result.values[:, 3]) and np.all(result.values[:, 4])


@every_sampler
@pytest.mark.parametrize(("n", "budget"), [(1, 2), (5, 10**9)])
def test_a_budget_that_covers_every_coalition_is_exact(sampler, n, budget):
    table = tanh_table(n, 0)
    result = credax.sampled_shapley(
        jax.random.key(0), table_game(table), n, budget=budget, sampler=sampler
    )
    np.testing.assert_allclose(result.values, shapley_by_sizes(table, n), atol=1e-5)
    np.testing.assert_array_equal(result.stderr, 0)


def test_errors_vanish_as_the_budget_nears_every_coalition():
    table, plan = tanh_table(7, 0), plans("kernel", n=7, budget=127, count=50)
    result = plan.attribute(table[rows_of(plan.masks)])
    assert 0 < result.stderr.mean() < 0.03
    np.testing.assert_allclose(result.values[0], shapley_by_sizes(table, 7), atol=0.06)


def test_uneven_chunks_stay_within_the_budget():
    seen = []

    def game(mask):
        jax.debug.callback(seen.append, mask)
        return mask.sum()

    result = credax.sampled_shapley(
        jax.random.key(0), game, 10, budget=50, chunk_size=16
    )
    np.testing.assert_allclose(result.values, 1, atol=1e-5)
    jax.effects_barrier()
    assert len(seen) == 50


@pytest.mark.parametrize(
    ("players", "options", "message"),
    [
        (12, {"budget": 45}, "at least 46, got 45; use leave_one_out"),
        (2, {"budget": 3}, "at least 4, got 3"),
        (12, {"budget": 1e3}, "budget must be an int"),
        (50, {"budget": 10**9}, "past the limit.*lower the budget"),
        (12, {"budget": 99, "sampler": "kernal"}, "did you mean 'kernel'"),
    ],
)
def test_bad_options_are_refused(players, options, message):
    with pytest.raises(ValueError, match=message):
        credax.sampled_shapley(jax.random.key(0), jnp.sum, players, **options)


def test_a_batch_of_games_has_no_batched_inverse_which_could_deadlock():
    def estimate(keys):
        return credax.sampled_shapley(keys, jnp.sum, 6, budget=32)

    program = jax.make_jaxpr(estimate)(jax.random.split(jax.random.key(0), 5))
    assert re.findall(r"f32\[([\d,]+)\] \S+ \S+ = lu\b", str(program)) == ["7,7"]


@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize(("rows", "players"), [(64, 12), (32, 300)])
def test_the_fit_matches_scikit_learn(rows, players, standardise):
    rng = np.random.default_rng(rows)
    masks = rng.random((4, rows, players)) < 0.5
    masks[..., -1] = True
    worth = masks[..., :3] @ [2, -1, 1.5] + rng.normal(-20, 0.1, (4, rows))
    weights = credax.fit_lasso(masks, worth, standardise=standardise)
    for x, y, ours in zip(masks.astype(float), worth, weights, strict=True):
        scale = StandardScaler().fit(x).scale_ if standardise else 1
        peer = Lasso(0.01, tol=1e-12, max_iter=10**6).fit(x / scale, y)
        np.testing.assert_allclose(ours, peer.coef_ / scale, atol=1e-3)
        assert ours[-1] == 0


def test_an_additive_game_is_soft_thresholded_by_four_alpha():
    kept = coalitions(3)
    worth = -1 + np.array([[2, 0, -0.5], [0, 1, 0.02]]) @ kept.T
    fit = jax.jit(
        lambda alpha: credax.fit_lasso(
            [kept] * 2, worth, alpha=alpha, standardise=False
        )
    )
    np.testing.assert_allclose(fit(0.01), [[1.96, 0, -0.46], [0, 0.96, 0]], atol=1e-5)


def test_no_penalty_gives_the_banzhaf_value():
    kept, table = coalitions(4), np.random.default_rng(0).normal(size=16)
    banzhaf = table @ (2 * kept - 1) / 8
    np.testing.assert_allclose(
        credax.fit_lasso(kept, table, alpha=0), banzhaf, atol=1e-5
    )


def test_a_few_sources_are_found_among_many():
    def game(kept):
        return 2.0 * kept[5] + 1.5 * kept[100] + 1.0 * kept[250]

    result = credax.lasso(jax.random.key(0), game, 300)
    assert np.argsort(-result.values)[:3].tolist() == [5, 100, 250]
    assert np.isnan(result.stderr).all()


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="budget of at least 8, got 2"):
        credax.lasso_plan(jax.random.key(0), 5, budget=2)
    with pytest.raises(ValueError, match=r"worth must have shape \(8,\)"):
        credax.fit_lasso(coalitions(3), np.ones(3))
    with pytest.raises(ValueError, match="alpha must be at least 0"):
        credax.fit_lasso(coalitions(1), [0, 1], alpha=-1)


def test_a_batch_of_fits_has_no_batched_svd_which_could_deadlock():
    program = jax.make_jaxpr(credax.fit_lasso)(np.ones((5, 16, 6)), np.ones((5, 16)))
    assert re.findall(r"f32\[([\d,]+)\] = svd", str(program)) == ["6"]
