import functools

import jax
import jax.numpy as jnp
import numpy as np

from credax.rollout import Enumerated, Policy, Probes, play
from credax.tasks import Hops
from tests.support import SMALL_HOPS, tiny_model

LISTED_KEY = jax.random.key(0)


LISTED = Enumerated(SMALL_HOPS, 4)


LISTED_POLICY = Policy(tiny_model(LISTED.spec.vocab_size, num_layers=1))


close = functools.partial(np.testing.assert_allclose, atol=1e-5)


@functools.cache
def listed_episodes(group_size=8):
    return jax.jit(
        lambda: play(
            LISTED_KEY, LISTED_POLICY, LISTED, jnp.arange(4), group_size=group_size
        )
    )()


def listed_credit(method, task=LISTED, state=None, played=None):
    @jax.jit
    def run(state, played):
        probes = Probes(LISTED_POLICY, task, jnp.arange(4), group_size=8)
        return method.credit(LISTED_KEY, state, probes, played), probes.tokens

    return run(state, played or listed_episodes())


def exact(name, played=None):
    return jax.jit(
        lambda x: getattr(LISTED.tree, name)(LISTED_POLICY)[LISTED.tree.find(x)]
    )(played or listed_episodes())


KEY = jax.random.key(1)


TASK = Hops(max_searches=4, hint_rate=0.5)


POLICY = Policy(tiny_model(TASK.spec.vocab_size, num_layers=1))


def assign(method, episodes, task=TASK, policy=POLICY, probes=Probes, judge=None):
    def run(policy, episodes):
        own = probes(policy, task, episodes.problem[:, 0], group_size=8, judge=judge)
        return method.credit(KEY, method.init(KEY, policy), own, episodes), own.tokens

    return jax.device_get(jax.jit(run)(policy, episodes))


def each(episodes):
    on_host = jax.device_get(episodes)
    return ((index, on_host[index]) for index in np.ndindex(on_host.truncated.shape))


def turn_words(episode):
    for turn in range(episode.turn_mask.sum()):
        yield TASK.decode(episode.tokens[episode.turn == turn]).split()


def standardised(rewards):
    centred = rewards - rewards.mean(-1, keepdims=True)
    return (centred / (rewards.std(-1, keepdims=True) + 1e-6))[..., None]
