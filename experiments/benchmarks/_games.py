"""Random games of several kinds. Each maps `[M, N]` masks of 0 and 1 to worths."""

import numpy as np
from numpy.random import Generator


def tanh_network(rng: Generator, kept: np.ndarray) -> np.ndarray:
    hidden = kept @ rng.normal(size=(kept.shape[1], 16)) + rng.normal(size=16)
    return np.tanh(hidden) @ rng.normal(size=16)


def weighted_vote(rng: Generator, kept: np.ndarray) -> np.ndarray:
    votes = rng.exponential(size=kept.shape[1:])
    return 1.0 * (kept @ votes > rng.uniform(0.3, 0.7) * votes.sum())


def fact_coverage(rng: Generator, kept: np.ndarray) -> np.ndarray:
    """Players know overlapping facts, and each fact counts once."""
    knows = rng.random((kept.shape[1], 8)) < 0.25
    return (kept @ knows > 0) @ rng.random(8)


def unanimity_sum(rng: Generator, kept: np.ndarray) -> np.ndarray:
    """Twenty teams of one to five, each of which pays only when complete."""
    teams = np.array(
        [rng.permutation(kept.shape[1]) < rng.integers(1, 6) for _ in range(20)]
    )
    return (kept @ teams.T == teams.sum(1)) @ rng.normal(size=20)


def best_member(rng: Generator, kept: np.ndarray) -> np.ndarray:
    return (kept * rng.random(kept.shape[1])).max(1)


def attention(rng: Generator, kept: np.ndarray) -> np.ndarray:
    """The log-probability of one of eight answers, after attending to the kept."""
    weights = np.insert(kept, 0, 1, axis=1) * rng.lognormal(size=kept.shape[1] + 1)
    logits = weights @ rng.normal(0, 3, (weights.shape[1], 8)) / weights.sum(1)[:, None]
    return logits[:, 0] - np.logaddexp.reduce(logits, axis=1)


def tree_ensemble(rng: Generator, kept: np.ndarray) -> np.ndarray:
    """Ten oblivious trees of depth four."""
    leaves = [
        kept[:, rng.permutation(kept.shape[1])[:4]] @ [1, 2, 4, 8] for _ in range(10)
    ]
    return np.sum([rng.normal(size=16)[leaf] for leaf in leaves], axis=0)


GAMES = (
    tanh_network,
    weighted_vote,
    fact_coverage,
    unanimity_sum,
    best_member,
    attention,
    tree_ensemble,
)
