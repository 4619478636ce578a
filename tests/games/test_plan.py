"""What all the attribution methods promise alike."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import credax
from tests.games.support import look_up, rows_of, table_game, tanh_table

KEY = jax.random.key(0)
METHODS = {
    "leave_one_out": ("leave_one_out", (), {}),
    "shapley": ("shapley", (), {}),
    "interactions": ("pairwise_interactions", (), {}),
    "owen": ("owen", (), {}),
    "kernel": ("sampled_shapley", (KEY,), {"budget": 41}),
    "stratified": ("sampled_shapley", (KEY,), {"budget": 41, "sampler": "stratified"}),
    "orders": ("sampled_shapley", (KEY,), {"budget": 41, "sampler": "permutation"}),
    "lasso": ("lasso", (KEY,), {"budget": 40}),
}
GROUPS = np.array([3, 3, 8, 3, 0, 8, 0, 0])
# All the players, too many for the budget, few enough for it, one and none.
ROWS = ("11111111", "01101111", "10010100", "00000100", "00000000")
REAL = np.array([list(row) for row in ROWS]) == "1"

every_method = pytest.mark.parametrize("method", METHODS)


def call(method, *game, players=range(8), suffix="", **options):
    name, key, defaults = METHODS[method]
    if name == "owen":
        defaults = {"groups": GROUPS[list(players)]}
    function = getattr(credax, name + suffix)
    return function(*key, *game, len(players), **defaults, **options)


plan_of = functools.partial(call, suffix="_plan")


@pytest.mark.slow
@every_method
def test_padding_changes_nothing_in_a_ragged_batch(method):
    tables = np.stack([tanh_table(8, seed) for seed in range(len(REAL))])
    batch = call(method, look_up, player_mask=REAL, args=(tables,))
    for row, real in enumerate(REAL):
        values, stderr = (np.asarray(x[row]) for x in batch)
        index = np.ix_(*[real] * values.ndim)
        assert np.count_nonzero(values) == np.count_nonzero(values[index])
        assert not stderr[~real].any()
        if row in (1, 2):
            plan = plan_of(method, players=np.flatnonzero(real))
            alone = plan.attribute(
                tables[row][np.asarray(plan.masks) @ 2 ** np.flatnonzero(real)]
            )
            np.testing.assert_allclose(values[index], alone.values, atol=2e-5)
            np.testing.assert_allclose(stderr[index], alone.stderr, atol=2e-5)


@pytest.mark.slow
@every_method
def test_two_steps_with_a_pytorch_game_equal_one_under_jit(method):
    table, real = tanh_table(8, 0), REAL[1]
    plan = plan_of(method, player_mask=real)
    assert not plan.masks[:, ~real].any()
    weights = torch.tensor(table, requires_grad=True)
    worth = [
        weights[row] if needed else np.nan
        for row, needed in zip(rows_of(plan.masks), plan.needed.tolist(), strict=True)
    ]
    jitted = jax.jit(lambda real: call(method, table_game(table), player_mask=real))
    np.testing.assert_allclose(plan.attribute(worth), jitted(real), atol=2e-5)

    tied = plan.attribute(np.full(len(worth), 0.7)).values
    np.testing.assert_array_equal(tied, 0)


@pytest.mark.parametrize("method", ["leave_one_out", "shapley", "interactions", "owen"])
def test_exact_methods_ignore_the_order_of_the_players(method):
    table, order = tanh_table(8, 0), np.random.default_rng(0).permutation(8)
    plain, shuffled = plan_of(method), plan_of(method, players=order)
    expected = plain.attribute(table[rows_of(plain.masks)]).values
    values = shuffled.attribute(table[np.asarray(shuffled.masks) @ 2**order]).values
    np.testing.assert_allclose(
        values, expected[np.ix_(*[order] * values.ndim)], atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["interactions", "owen", "kernel", "lasso"])
def test_64_bit_mode_still_gives_float32(method):
    options = {"alpha": np.float64(0.01)} if method == "lasso" else {}
    with jax.enable_x64():
        result = call(method, lambda kept: kept[0] | kept[1], **options)
    assert result.values.dtype == result.stderr.dtype == np.float32
    assert np.abs(result.values[0]).sum() > 0.3


def test_the_number_of_players_may_be_an_array():
    assert credax.leave_one_out(jnp.sum, jnp.int32(2)).values.tolist() == [1, 1]
    assert credax.shapley(jnp.sum, jnp.int32(2)).values.tolist() == [1, 1]


def test_a_plan_passes_through_jit_and_serves_many_games():
    plan = credax.shapley_plan(2, player_mask=[[1, 1], [1, 0]])
    worth = jnp.arange(24, dtype=jnp.bfloat16).reshape(3, 2, 4)
    values = jax.jit(credax.Plan.attribute)(plan, worth).values
    assert values.dtype == jnp.float32
    assert values.tolist() == [[[1, 2], [1, 0]]] * 3


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: credax.shapley_plan(2).attribute([1, 2]), r"worth .* shape \(4,\)"),
        (
            lambda: credax.shapley_plan(3, player_mask=[1, 0]),
            r"player_mask .*\[\.\.\., 3\]",
        ),
        (lambda: credax.shapley_plan(2, player_mask=[[1], [1, 1]]), "rectangular"),
        (lambda: credax.shapley(look_up, 2, args=np.ones(4)), "args must be a tuple"),
        (
            lambda: credax.shapley(
                look_up, 2, player_mask=np.ones((3, 2)), args=(np.ones(4),)
            ),
            r"args must start with the batch's axes, \(3,\)",
        ),
        (
            lambda: credax.lasso_plan(
                jax.random.split(KEY), 2, player_mask=np.ones((3, 2))
            ),
            "must broadcast.*key",
        ),
        (lambda: credax.lasso_plan(0, 2), "key must be a JAX key"),
        (lambda: credax.pairwise_interactions_plan(21), "at most 20 players"),
    ],
)
def test_bad_input_is_named(bad, message):
    with pytest.raises(ValueError, match=message):
        bad()
