import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import credax


def test_each_turns_tokens_are_counted_in_their_buckets(rng):
    tokens, turn = rng.integers(9, size=(2, 30)), rng.integers(-1, 3, size=(2, 30))
    tallies = credax.token_tallies(tokens, turn, max_turns=3, size=4)
    for row, t in np.ndindex(2, 3):
        expected = np.bincount(tokens[row, turn[row] == t] % 4, minlength=4)
        assert tallies[row, t].tolist() == expected.tolist()


def test_the_critic_is_a_ridge_regression_within_groups(rng):
    critic, rows, targets = credax.TallyCritic.empty(5), [], []
    for age in (1, 0):
        tallies, returns = rng.integers(3, size=(2, 4, 3, 5)), rng.random((2, 4))
        mask = np.arange(3) < np.array([[3, 1, 2, 0], [2, 2, 1, 1]])[..., None]
        for group, (size, turns) in enumerate([(3, 3), (4, 2)]):
            x = np.log1p((tallies * mask[..., None])[group, :size].cumsum(1))[:, :turns]
            y = returns[group, :size].repeat(turns)
            root = (0.5**age / turns) ** 0.5
            rows.append(root * (x - x.mean(0)).reshape(-1, 5))
            targets.append(root * (y - y.mean()))
        critic = critic.fitted(tallies, returns, mask, ridge=0.3, decay=0.5)
    x, y = np.vstack([*rows, 0.3**0.5 * np.eye(5)]), np.r_[*targets, np.zeros(5)]
    assert_allclose(critic.coefficients, np.linalg.lstsq(x, y)[0], atol=1e-5)


@pytest.mark.parametrize("tells", [True, False])
def test_it_credits_the_telling_turn_and_distrusts_noise(rng, tells):
    def batch():
        tokens, place = (
            rng.integers(10, size=(8, 8, 6)),
            rng.integers(6, size=(8, 8, 1)),
        )
        won = rng.random((8, 8)) < 0.5
        telling = (np.arange(6) == place) & won[..., None]
        tokens = np.where(telling & tells, 10, tokens)
        turn = np.broadcast_to(np.arange(6), tokens.shape)
        return tally(tokens, turn), won + rng.normal(0, 0.5, won.shape), telling

    tally = jax.jit(lambda *x: credax.token_tallies(*x, max_turns=6, size=128))
    critic, fit = credax.TallyCritic.empty(128), jax.jit(credax.TallyCritic.fitted)
    for _ in range(30):
        critic = fit(critic, *batch()[:2])
    tallies, returns, telling = batch()
    values = critic.values(tallies)
    advantages = np.asarray(credax.tally_advantages(returns, values))
    found = (advantages.argmax(-1) == telling.argmax(-1))[telling.any(-1)].mean()
    if tells:
        assert critic.trust > 0.7 and values.std() > 0.2 and found > 0.9
    else:
        assert critic.trust < 0.5 and values.std() < 0.02 and found < 0.5


def test_without_values_every_turn_gets_the_centred_return():
    advantages = credax.tally_advantages([3, 0, 0], np.zeros((3, 2)))
    assert advantages.tolist() == [[2, 2], [-1, -1], [-1, -1]]
