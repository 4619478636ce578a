import jax
import jax.numpy as jnp
import numpy as np

from credax.credit._replay._replay_buffer import Draw, ReplayBuffer

FRESH = Draw(jnp.zeros(2, bool), jnp.zeros(2, int), jnp.ones(2))


def filled():
    buffer = ReplayBuffer.empty(jnp.zeros(3, int), 2)
    return buffer.record(FRESH, jnp.array([10, 11]), jnp.array([[0.1, -2], [0, 0]]))


def test_priority_is_the_largest_mean_square_and_the_least_is_ousted():
    buffer = filled()
    np.testing.assert_allclose(buffer.priority, [4**0.3 + 0.01, 0.01, 0], rtol=1e-4)
    again = FRESH._replace(repeated=jnp.array([False, True]))
    buffer = buffer.record(again, jnp.array([12, 10]), jnp.array([[1.0, 0], [0, 1]]))
    mean_square = (0.99 * 4 + 1) / 1.99
    expected = [mean_square**0.3 + 0.01, 0.00999, 1.01]
    np.testing.assert_allclose(buffer.priority, expected, rtol=1e-4)
    buffer = buffer.record(again, jnp.array([13, 10]), jnp.ones((2, 2)))
    assert buffer.episodes.tolist() == [10, 13, 12]


def test_draws_follow_priority_and_hold_one_of_each_kind():
    buffer = filled()._replace(priority=jnp.array([3.0, 1, 0]))
    keys = jax.random.split(jax.random.key(0), 2000)
    draws = jax.device_get(jax.jit(jax.vmap(lambda key: buffer.draw(key, 8)))(keys))
    assert draws.repeated[:, -1].all() and not draws.repeated[:, 0].any()
    np.testing.assert_allclose(
        np.bincount(draws.slots.ravel()) / 16000, [0.75, 0.25], atol=0.02
    )
    weights = np.unique(draws.weights[draws.repeated & (draws.slots == 0)])
    np.testing.assert_allclose(weights, [3**-0.4, 1], rtol=1e-4)
    empty = ReplayBuffer.empty(jnp.zeros(3, int), 2).draw(keys[0], 8)
    assert not empty.repeated.any() and (empty.weights == 1).all()
