import re

import jax
import numpy as np
import pytest
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

import credax
from tests.games.support import coalitions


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
