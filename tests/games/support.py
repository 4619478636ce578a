"""Games as tables of all their coalitions, and slow references."""

import itertools
import math

import jax.numpy as jnp
import numpy as np


def coalitions(n):
    return (np.arange(2**n)[:, None] >> np.arange(n)) & 1


def rows_of(masks):
    return np.asarray(masks) @ 2 ** np.arange(masks.shape[-1])


def look_up(mask, table):
    return jnp.asarray(table)[mask @ 2 ** jnp.arange(len(mask))]


def table_game(table):
    return lambda mask: look_up(mask, table)


def tanh_table(n, seed):
    rng = np.random.default_rng(seed)
    hidden = coalitions(n) @ rng.normal(size=(n, 16)) + rng.normal(size=16)
    return np.tanh(hidden) @ rng.normal(size=16)


def mean_margins(table, orders):
    orders = list(orders)
    totals = np.zeros(len(orders[0]))
    for order in orders:
        coalition = 0
        for player in order:
            totals[player] += table[coalition | 1 << player] - table[coalition]
            coalition |= 1 << player
    return totals / len(orders)


def shapley_by_orders(table, n):
    return mean_margins(table, itertools.permutations(range(n)))


def shapley_by_sizes(table, n):
    kept = coalitions(n)
    size = kept.sum(-1, keepdims=True)
    weight = np.array([1 / (n * math.comb(n - 1, s)) for s in range(n)] + [0])
    return table @ np.where(kept, weight[size - 1], -weight[size])
