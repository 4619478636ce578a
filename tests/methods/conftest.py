import dataclasses

import jax
import jax.numpy as jnp
import pytest

from credax.rollout import demonstrate
from tests.methods.support import KEY, POLICY, TASK


@pytest.fixture(scope="session")
def episodes():
    def run(key):
        played = demonstrate(key, TASK, jnp.arange(6), group_size=8)
        scores = POLICY.score_actions(played)
        return dataclasses.replace(played, log_prob=scores.log_prob)

    return jax.jit(run)(KEY)
