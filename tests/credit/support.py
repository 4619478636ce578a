import functools

import numpy as np

LENGTHS = [3, 1, 4, 2, 4]


MASK = np.arange(4) < np.array(LENGTHS)[:, None]


TURNS = list(zip(*np.nonzero(MASK), strict=True))


def to_go(rewards, gamma):
    return sum(gamma**k * reward for k, reward in enumerate(rewards))


def z_score(value, pool, epsilon=1e-6):
    return (
        (value - np.mean(pool)) / (np.std(pool, ddof=1) + epsilon)
        if len(pool) > 1
        else 0
    )


def assert_turns(result, expected):
    np.testing.assert_allclose(
        result[MASK], [expected(i, t) for i, t in TURNS], atol=1e-5
    )


close = functools.partial(np.testing.assert_allclose, atol=2e-4)


def prefixes(lengths, width):
    return np.arange(width) < np.array(lengths)[..., None]


def graph(size, *pairs):
    edges = np.zeros((size, size), bool)
    edges[tuple(zip(*pairs, strict=True))] = True
    return edges
