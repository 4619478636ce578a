import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from tests.games.support import (
    coalitions,
    mean_margins,
    rows_of,
    shapley_by_orders,
    tanh_table,
)

GROUPS = ["solver", "planner", "solver", "critic", "planner"]
NUMBERS = np.array([2, 1, 2, 0, 1])
WORTH = jnp.array(np.random.default_rng(0).normal(size=32))


def game(kept):
    return WORTH[(kept << jnp.arange(5)).sum()]


@pytest.mark.parametrize(
    "method",
    [
        credax.leave_one_out,
        credax.shapley,
        functools.partial(credax.sampled_shapley, jax.random.key(0), budget=8),
    ],
)
def test_whole_groups_play_in_the_order_of_their_names(method):
    masks = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 1]], bool)
    found = jax.jit(lambda x: method(game, 5, groups=GROUPS, player_mask=x))(masks)
    for values, real in zip(found.values, masks, strict=True):
        merged = method(lambda kept, real=real: game(kept[NUMBERS] & real), 3)
        np.testing.assert_allclose(values, merged.values, atol=1e-5)


def test_a_groups_shapley_value_is_the_sum_of_its_owen_values_and_spreads_whole():
    values = credax.shapley(game, 5, groups=GROUPS).values
    owen = credax.owen(game, 5, groups=GROUPS).values
    np.testing.assert_allclose(values, np.bincount(NUMBERS, owen), atol=1e-5)
    spread = functools.partial(credax.spread_credit, [1, 4, 6], GROUPS)
    assert spread().tolist() == [3, 2, 3, 1, 2]
    assert spread(player_mask=[1, 1, 0, 0, 1]).tolist() == [6, 2, 0, 0, 2]
    assert spread(share=False).tolist() == [6, 4, 6, 1, 4]
    padded = credax.spread_credit([1, 3], [0, 1, -1], player_mask=[1, 1, 0])
    assert padded.tolist() == [1, 3, 0]
    many = credax.shapley(jnp.sum, 40, groups=np.arange(40) % 2)
    assert many.values.tolist() == [20, 20]
    with pytest.raises(ValueError, match="one for each of 3 groups"):
        credax.spread_credit([1, 2], GROUPS)
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda x: credax.shapley(game, 5, groups=x))(NUMBERS)


def owen_by_orders(table, groups):
    def together(order):
        return len(list(itertools.groupby(groups[list(order)]))) == len(set(groups))

    return mean_margins(
        table, filter(together, itertools.permutations(range(len(groups))))
    )


def test_a_batch_of_groupings_matches_the_definition():
    random = np.random.default_rng(0).integers(-1, 3, size=(8, 6))
    groupings, table = (
        np.vstack([np.zeros(6, int), np.arange(6), random]),
        tanh_table(6, 0),
    )
    plan = credax.owen_plan(6, groups=groupings)
    values = np.asarray(plan.attribute(table[rows_of(plan.masks)]).values)
    for groups, result, rows, needed in zip(
        groupings, values, rows_of(plan.masks), np.asarray(plan.needed), strict=True
    ):
        np.testing.assert_allclose(result, owen_by_orders(table, groups), atol=1e-5)
        assert len(set(rows[needed])) == needed.sum()

        members = np.unique(groups)[:, None] == groups
        between_groups = table[rows_of(coalitions(len(members)) @ members)]
        shares = shapley_by_orders(between_groups, len(members))
        np.testing.assert_allclose(members @ result, shares, atol=1e-5)
    np.testing.assert_allclose(values[:2], [shapley_by_orders(table, 6)] * 2, atol=1e-5)


def test_three_agents_of_ten_turns_fit_even_under_jit():
    groups = np.arange(30) % 3
    assert credax.owen_plan(30, groups=groups).masks.shape == (12_272, 30)

    def game(kept):
        return kept[0] & kept[3] & kept[1]

    values = jax.jit(lambda: credax.owen(game, 30, groups=groups).values)()
    np.testing.assert_allclose(values[:4], [0.25, 0.5, 0, 0.25], atol=1e-5)
    assert np.count_nonzero(values) == 3


def test_too_much_work_and_bad_groups_are_refused():
    with pytest.raises(ValueError, match=r"past the limit.*use sampled_shapley"):
        credax.owen(jnp.sum, 100, groups=np.arange(100) % 2)
    with pytest.raises(ValueError, match="make the plan outside jit"):
        jax.jit(lambda groups: credax.owen(jnp.sum, 30, groups=groups))(np.arange(30))
    with pytest.raises(ValueError, match=r"groups must have shape \[\.\.\., 3\]"):
        credax.owen(jnp.sum, 3, groups=[0, 1])


@pytest.mark.parametrize("names", [("planner", "worker"), (1 << 32, 2 << 32)])
def test_groups_may_have_any_names(names):
    values = credax.owen(jnp.all, 3, groups=[names[0], names[0], names[1]]).values
    assert values.tolist() == [0.25, 0.25, 0.5]
