import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import credax

KEY = jax.random.key(0)
ALL_MASKS = np.array(list(itertools.product([0, 1], repeat=3)))


def worked_support():
    logits = np.stack([ALL_MASKS @ w - 1 for w in ([2, 0, -0.5], [0, 1, 0.02])])
    return credax.attrimem_support([ALL_MASKS] * 2, jax.nn.log_sigmoid(logits))


def test_attrimem_gives_the_worked_numbers():
    support = worked_support()
    assert_allclose(support, [[1.96, 0, -0.46], [0, 0.96, 0]], atol=1e-4)
    assert_allclose(
        credax.attrimem_advantages([1, 0], support[:, None])[:, 0],
        [[1.9532, 0.7479, 0.4650], [-1.2521, -0.6618, -1.2521]],
        atol=2e-4,
    )


def test_a_write_scores_its_sum_over_the_root_of_its_size():
    support = np.array([[[1, 1, 1, 1], [3, 9, 9, 9], [9, 9, 9, 9], [0, 0, 9, 9]]])
    sources = support < 9
    scores = np.array([2, 3, 0])
    z = (scores - scores.mean()) / scores.std()
    got = credax.attrimem_advantages([1], support, sources, weight=1, per_action=True)
    assert_allclose(got[0], np.insert(z, 2, 0)[:, None] * sources[0], atol=1e-5)


def test_attrimem_survives_certainty_and_empty_memories():
    support = credax.attrimem_support(ALL_MASKS, np.where(ALL_MASKS[:, 1], 0, -np.inf))
    assert np.isfinite(support).all() and support.argmax() == 1
    nothing = np.full((2, 1, 3), np.nan)
    got = credax.attrimem_advantages([1, 0], nothing, np.isfinite(nothing))
    assert_allclose(got[:, 0], [[1] * 3, [-1] * 3], atol=1e-5)


def test_skillrise_gives_the_worked_numbers():
    rewards = np.zeros((4, 5))
    rewards[:, ::2] = [[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    rewrites = np.tile(np.arange(5) % 2, (4, 1))
    got = credax.skillrise_advantages(rewards, rewrites)
    assert_allclose(got[:, ::2], rewards[:, ::2] - 0.5)
    curate = [[0.48, 0.3], [-0.48, -0.3], [0.12, -0.3], [-0.12, 0.3]]
    assert_allclose(got[:, 1::2], curate, atol=1e-6)
    scaled = [[1.1882, 0.866], [-1.1882, -0.866], [0.297, -0.866], [-0.297, 0.866]]
    got = credax.skillrise_advantages(rewards, rewrites, standardise=True)
    assert_allclose(got[:, 1::2], scaled, atol=1e-4)


def slow_skillrise(rewards, rewrites, mask, malformed, standardise):
    position = np.cumsum(rewrites, -1) - rewrites
    out = np.zeros(rewards.shape)

    def score(trial, k, rewrite):
        pay = np.where(mask[trial], rewards[trial], 0)
        ahead = position[trial] - k
        return pay @ (np.where(ahead > 0, 0.6**ahead, 0) if rewrite else ahead == 0)

    for trial, turn in np.argwhere(mask):
        k, rewrite = position[trial, turn], rewrites[trial, turn]
        peers = np.flatnonzero((mask & (position == k) & (rewrites == rewrite)).any(-1))
        scores = [score(peer, k, rewrite) for peer in peers]
        lead = score(trial, k, rewrite) - np.mean(scores) * (len(peers) > 1)
        lead -= 0.05 * malformed[trial, turn]
        if standardise and np.ptp(scores) > 0:
            lead /= np.std(scores, ddof=1) + 1e-6
        out[trial, turn] = lead * (2 if rewrite else 1)
    return out


@pytest.mark.parametrize("standardise", [False, True])
def test_skillrise_equals_loops_on_ragged_trials(standardise):
    rng = np.random.default_rng(0)
    rewrites, malformed, paid = rng.random((3, 20, 4, 7)) < 0.35
    mask = np.arange(7) < rng.integers(0, 8, (20, 4, 1))
    inputs = np.where(mask, paid, np.nan), rewrites, mask, malformed
    got = credax.skillrise_advantages(*inputs, weight=2, standardise=standardise)
    slow = [slow_skillrise(*each, standardise) for each in zip(*inputs, strict=True)]
    assert_allclose(got, slow, atol=1e-4)


PROBS = np.array([0.1, 0.2, 0.9, 0.6])


@pytest.mark.parametrize(
    ("alpha", "pooled", "if_wrong", "if_right"),
    [
        (0, 0.45, 0.7985, 0.5978),
        (1, 0.5541, 0.5904, 0.8077),
        (5, 0.8192, 0.1994, 1.7104),
        (500, 0.9, 0.1054, 2.3026),
    ],
)
def test_lca_gives_the_worked_numbers(alpha, pooled, if_wrong, if_right):
    assert credax.lca_pool(PROBS, alpha=alpha) == pytest.approx(pooled, abs=1e-4)
    logits = np.log([PROBS / (1 - PROBS)] * 2)
    losses = credax.lca_loss(logits, [False, True], alpha=alpha)
    assert_allclose(losses, [if_wrong, if_right], atol=1e-4)


def test_lcas_gradient_flows_through_its_weights():
    slopes = jax.grad(credax.lca_pool)(PROBS)
    assert_allclose(slopes, [-0.0374, -0.0498, 1.1040, -0.0169], atol=1e-4)


@pytest.mark.parametrize(
    ("pooling", "loss"),
    [
        ("softmax", 0.1994),
        ("mean", -np.log(0.45)),
        ("max", -np.log(0.9)),
        ("copied", -np.log(PROBS).mean()),
    ],
)
def test_each_pooling_ignores_padding_and_empty_chains(pooling, loss):
    logits = np.full((2, 5), np.nan)
    logits[0, :4] = np.log(PROBS / (1 - PROBS))
    mask = np.isfinite(logits)

    def total(logits):
        return credax.lca_loss(logits, [False, False], mask, pooling=pooling).sum()

    value, gradient = jax.value_and_grad(total)(logits)
    assert value == pytest.approx(loss, abs=1e-4)
    assert gradient[mask].any() and (gradient[~mask] == 0).all()


def test_copes_gives_the_worked_scores():
    scores = credax.copes_advantages([0.1414, -0.0707, 0.1414, -0.6364], num_parts=2)
    assert_allclose(scores, [0.7778, 0.1111, 0.7778, -1.6667], atol=1e-3)
    assert not credax.copes_advantages([0.1] * 12).any()
    with pytest.raises(ValueError, match=r"num_parts \(4\) must divide the 6"):
        credax.copes_advantages(np.zeros(6))


def population(key, params, members, parts):
    def one(member):
        return credax.copes_noise(key, params, member, num_parts=parts)

    return jax.vmap(one)(jnp.arange(members))


def test_the_parts_cover_every_entry_once_and_change_with_the_key():
    params = {"a": np.zeros((51, 21)), "b": np.zeros(1)}
    noise = population(KEY, params, 8, 4)
    for array in noise.values():
        assert ((array[:4] != 0).sum(0) == 1).all()
        assert ((array[:4] != 0) == (array[4:] != 0)).all()
    assert np.ptp((noise["a"] != 0).sum((1, 2))) <= 1
    assert (noise["a"][0] != noise["a"][4]).any()
    assert 4 * np.square(noise["a"]).mean() == pytest.approx(1, abs=0.1)
    other = population(jax.random.key(1), params, 8, 4)["a"]
    assert ((other != 0) != (noise["a"] != 0)).mean() > 0.3


@pytest.mark.parametrize("parts", [1, 4])
def test_copes_climbs_a_slope_at_the_root_of_its_parts(parts):
    slope = np.full(400, 0.05)

    def step(key):
        noise = population(key, slope, 40, parts)
        scores = credax.copes_advantages(noise @ slope, num_parts=parts)
        replayed = -credax.copes_gradient(key, slope, scores, num_parts=parts)
        return replayed, scores @ noise * parts / 40

    replayed, stored = jax.jit(jax.vmap(step))(jax.random.split(KEY, 100))
    assert_allclose(replayed, stored, atol=1e-5)
    assert (replayed @ slope).mean() == pytest.approx(0.98 * parts**0.5, rel=0.05)
