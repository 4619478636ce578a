import numpy as np
import pytest

from credax.audit._statistics import at_equal_tokens, compare


def draws(seed, mean, noise=1.0, count=200):
    return mean + noise * np.random.default_rng(seed).normal(size=(count, len(mean)))


def test_the_figures_match_their_definitions_and_a_plain_jackknife():
    truth = np.array([3.0, 0, 0, 1])
    gradients = draws(0, np.array([2.0, 1, 0, 0]), count=12)

    def u(g):
        return np.mean(
            [a @ b for i, a in enumerate(g) for j, b in enumerate(g) if i != j]
        )

    def bias(g):
        return 1 - g.mean(0) @ truth / (np.linalg.norm(truth) * np.sqrt(u(g)))

    left_out = [bias(np.delete(gradients, i, 0)) for i in range(12)]
    assert compare(gradients, truth) == pytest.approx(
        {
            "bias": bias(gradients),
            "bias_stderr": np.sqrt(11 * np.var(left_out)),
            "variance": np.trace(np.cov(gradients.T)) / u(gradients),
        }
    )


def test_noise_is_not_mistaken_for_bias_and_the_error_matches_the_spread():
    truth = np.eye(50)[0]
    results = [compare(draws(seed, truth), truth) for seed in range(300)]
    biases = np.array([result["bias"] for result in results])
    assert abs(biases.mean()) < 0.01 and (biases < 0).any()
    errors = np.mean([result["bias_stderr"] for result in results])
    assert 0.8 < errors / biases.std() < 1.6


@pytest.mark.parametrize("noise", [0.0, 1.0, np.nan])
def test_a_gradient_within_its_noise_is_unresolved(noise):
    assert set(compare(draws(0, np.zeros(9), noise), np.ones(9)).values()) == {None}


def test_a_costlier_method_gets_fewer_batches_for_each_update():
    ones = np.ones((40, 1))
    cheap, costly, beyond = (
        at_equal_tokens(ones, np.full(40, tokens), 100) for tokens in (10, 40, 400)
    )
    assert (np.ravel(cheap[0]).tolist(), cheap[1]) == ([10] * 4, 1)
    assert (np.mean(costly[0]), costly[1]) == (2.5, 1)
    assert (np.ravel(beyond[0]).tolist(), beyond[1]) == ([1] * 40, 0.25)
