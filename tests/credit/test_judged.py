import functools

import numpy as np

import credax
from tests.credit.support import close, graph, prefixes


def test_iapo_worked_numbers():
    given = (
        [10, 20, 30, 40],
        graph(4, (0, 1), (0, 2), (2, 3), (3, 0), (1, 1)),  # The last two do not count.
        graph(4, (1, 2)),
        [0, 0, 0, 0],  # The failed edge implies an error.
        [1, 0, 0, 0],
    )
    rule = functools.partial(credax.iapo_advantages, [1, 0], *([x, x] for x in given))
    close(rule()[0], [1.3231, 0.7488, 1.3231, 0.8025])
    close(-rule()[1], [0.8852, 1.4594, 0.8852, 0.8852])
    close(rule(beta=0)[0], [1.3090, 0.7940, 1.3090, 0.7940])
    close(rule(beta=0, clip=0), [[1] * 4, [-1] * 4])


def test_iapo_keeps_each_episodes_sign_and_total(rng):
    lengths = rng.integers(1, 30, (20, 5)) * prefixes(rng.integers(1, 6, 20), 5)
    rewards, evidence = rng.normal(size=20), rng.random((2, 20, 5, 5)) < 0.4
    got = credax.iapo_advantages(rewards, lengths, *evidence, beta=0)
    weights = np.ma.array(
        got / credax.grpo_advantages(rewards, ddof=0)[:, None], mask=lengths == 0
    )
    close((weights * lengths).sum(-1), lengths.sum(-1))
    assert weights.min() > 0 and 1.5 < (weights.max(-1) / weights.min(-1)).max() < 1.65
    close(credax.iapo_advantages(rewards, 7 * lengths, *evidence, beta=0), got)


def test_abseeker_worked_numbers():
    close(
        credax.abseeker_weights([0, 0.2, 1, 1.8, 2]), [0.2384, 0.336, 1, 1.664, 1.7616]
    )
    scores = np.array([[1.8, 1, 2], [1, 1.8, 0], [0.2, 0, np.nan]])
    rule = functools.partial(credax.abseeker_advantages, turn_mask=~np.isnan(scores))
    close(
        rule(scores),
        [[1.1422, 0.3588, 1.3077], [0.2173, 0.7416, -1.2439], [-1.2997, -1.2439, 0]],
    )
    close(
        rule(scores, pool="scaled_separate"),
        [[1.1932, 0.0589, 1.4142], [-0.0442, 1.0017, -0.7071], [-1.9445, -0.7071, 0]],
    )
    close(rule(3 * scores + 1, pool="separate"), rule(scores, pool="separate"))
    close(credax.abseeker_advantages([[2], [0]], pool="scaled_separate"), [[1], [-1]])


def test_scribe_worked_numbers_and_routing():
    grades = np.array([[3, 3, 2], [1, 0, np.nan], [3, 3, 2], [3, 1, np.nan]])
    rewards = credax.scribe_rewards([1, 1, 0, 0], grades, ~np.isnan(grades))
    close(rewards, [0.9667, 0.75, 0.2667, 0.2])
    close(credax.grpo_advantages(rewards, ddof=0), [1.3044, 0.6328, -0.8653, -1.072])
    close(credax.scribe_rewards(1, [3], [False]), 0.7)

    subgoals = [[1, 2], [0, 0], [-1, -2], [np.nan, 1]]
    skills = [[np.nan, 2], [50, 0], [0, 0.1], [0, 0]]
    route = functools.partial(credax.scribe_route, subgoals, skills, [1, 1, 1, 0])
    assert route([0, 1, 1, 1]).tolist() == [2, 1, 3, -1]
    assert route([0] * 4).tolist() == [-1] * 4
