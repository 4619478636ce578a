import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from tests.games.support import coalitions, rows_of, shapley_by_orders, table_game


def test_the_glove_game():
    def gloves(kept):
        return (kept[0] | kept[1]) & kept[2]

    result = credax.shapley(gloves, 3)
    np.testing.assert_allclose(result.values, [1 / 6, 1 / 6, 2 / 3], rtol=1e-6)
    np.testing.assert_array_equal(result.stderr, [0, 0, 0])
    np.testing.assert_array_equal(credax.leave_one_out(gloves, 3).values, [0, 0, 1])


@pytest.mark.parametrize(("n", "chunk_size"), [(1, 4), (2, 1), (5, 7), (6, 1024)])
def test_random_games_match_the_definitions(n, chunk_size):
    table = np.random.default_rng(n).normal(size=2**n)
    game = table_game(table)
    shapley = credax.shapley(game, n, chunk_size=chunk_size).values
    np.testing.assert_allclose(shapley, shapley_by_orders(table, n), atol=1e-5)
    dropped = [table[-1] - table[2**n - 1 - 2**i] for i in range(n)]
    result = credax.leave_one_out(game, n, chunk_size=chunk_size)
    np.testing.assert_allclose(result.values, dropped, atol=1e-6)


@pytest.mark.parametrize("method", [credax.shapley, credax.leave_one_out])
def test_games_can_be_jitted_and_vmapped(method):
    tables = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)
    batched = jax.jit(jax.vmap(lambda table: method(table_game(table), 4).values))(
        tables
    )
    expected = [method(table_game(table), 4).values for table in tables]
    np.testing.assert_allclose(batched, expected, atol=1e-6)


@pytest.mark.parametrize("method", [credax.shapley, credax.leave_one_out])
def test_a_player_who_changes_nothing_gets_exactly_zero(method):
    weights = jax.random.normal(jax.random.key(0), (7, 9)).at[3].set(0)
    values = method(lambda m: 1e3 + jnp.tanh(m @ weights).sum(), 7, chunk_size=5).values
    assert values[3] == 0
    assert np.count_nonzero(values) == 6


def test_masks_are_evaluated_in_parallel_not_one_by_one():
    calls = []

    def value(mask):
        calls.append(mask)
        return mask.sum()

    np.testing.assert_allclose(credax.shapley(value, 12).values, 1, rtol=1e-5)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("value_fn", "players", "message"),
    [
        (jnp.sum, 0, "num_players must be at least 1"),
        (jnp.sum, 40, "at most 20 players, got 40; use sampled_shapley"),
        (jnp.sum, 2.5, "num_players must be an int"),
        (lambda mask: float(mask[0]), 3, "evaluate the masks of a plan"),
        (jnp.cumsum, 3, r"must return a scalar, got shape \(3,\)"),
    ],
)
def test_bad_games_are_refused(value_fn, players, message):
    with pytest.raises(ValueError, match=message):
        credax.shapley(value_fn, players)


@pytest.mark.parametrize("seed", range(3))
def test_the_shapley_axioms(seed):
    rng, plan = np.random.default_rng(seed), credax.shapley_plan(6)
    kept, (v, w) = coalitions(6), rng.normal(size=(2, 64))
    swapped, without_2 = rows_of(kept[:, [1, 0, 2, 3, 4, 5]]), np.arange(64) & ~4
    of_v, of_w, of_sum, symmetric, with_null = plan.attribute(
        np.stack([v, w, 2 * v - 3 * w, v + v[swapped], v[without_2]])
    ).values
    np.testing.assert_allclose(of_v.sum(), v[-1] - v[0], atol=1e-5)
    np.testing.assert_allclose(of_sum, 2 * of_v - 3 * of_w, atol=1e-5)
    np.testing.assert_allclose(symmetric[0], symmetric[1], atol=1e-6)
    assert with_null[2] == 0


def test_values_and_interactions_match_shapiq():
    import shapiq  # It takes a second, which each worker would pay.

    table = np.random.default_rng(0).normal(size=2**7)
    peer = shapiq.ExactComputer(game=lambda masks: table[rows_of(masks)], n_players=7)
    values, pairs = peer("SV", order=1), peer("SII", order=2)
    expected = [
        [pairs[i, j] * (i != j) if i < j else 0 for j in range(7)] for i in range(7)
    ]
    np.testing.assert_allclose(
        credax.shapley(table_game(table), 7).values,
        [values[(i,)] for i in range(7)],
        atol=1e-5,
    )
    index = credax.pairwise_interactions(table_game(table), 7).values
    np.testing.assert_allclose(np.triu(index), expected, atol=1e-5)
    np.testing.assert_array_equal(index, index.T)


def test_interactions_tell_redundant_from_complementary():
    def game(kept):
        return 1.0 * (kept[0] | kept[1]) + (kept[2] & kept[3]) + kept[4]

    expected = np.zeros((5, 5))
    expected[[0, 1, 2, 3], [1, 0, 3, 2]] = [-1, -1, 1, 1]
    index = credax.pairwise_interactions(game, 5).values
    np.testing.assert_allclose(index, expected, atol=1e-6)
