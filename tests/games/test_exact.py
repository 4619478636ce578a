import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax


def table_game(table):
    return lambda mask: jnp.asarray(table)[mask @ 2 ** jnp.arange(len(mask))]


def shapley_by_orders(table, n):
    totals, orders = np.zeros(n), list(itertools.permutations(range(n)))
    for order in orders:
        coalition = 0
        for player in order:
            totals[player] += table[coalition | 1 << player] - table[coalition]
            coalition |= 1 << player
    return totals / len(orders)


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
        (jnp.sum, 40, "at most 20 players, got 40"),
        (jnp.cumsum, 3, r"must return a scalar, got shape \(3,\)"),
    ],
)
def test_bad_games_are_refused(value_fn, players, message):
    with pytest.raises(ValueError, match=message):
        credax.shapley(value_fn, players)
