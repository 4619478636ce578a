import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax.rollout import Policy, Probes
from credax.tasks import Hops
from tests.support import Relay, small_qa, tiny_model


@pytest.mark.parametrize("name", ["hops", "team", "text"])
def test_a_fork_repeats_the_past_and_draws_its_own_future(name, tokenizer):
    task = {
        "hops": lambda: Hops(
            num_entities=5, max_searches=3, legal_only=True, miss_rate=0.5
        ),
        "team": lambda: Relay(chatter=1),
        "text": lambda: small_qa(tokenizer),
    }[name]()
    turns = np.array([0, 1, 1, 2, 7])

    def run(policy):
        probes = Probes(
            policy, task, jnp.arange(2), group_size=8 if task.jittable else 1
        )
        played = probes.play(jax.random.key(0))
        forks = probes.fork(jax.random.key(1), played, turns)
        return played, forks, policy.score_actions(forks).log_prob, probes.tokens

    policy = Policy(tiny_model(task.spec.vocab_size, num_layers=1))
    played, forks, log_prob, spent = (jax.jit(run) if task.jittable else run)(policy)
    np.testing.assert_allclose(forks.log_prob, log_prob, atol=1e-4)

    original = played[:, :, None]
    past = original.token_mask & (original.turn < turns[:, None, None])
    assert not (past & (forks.tokens != original.tokens)).any()
    for fact, values in forks.info.items():
        before = np.arange(values.shape[-1]) < turns[:, None]
        assert not (before & (values != original.info[fact])).any()
    np.testing.assert_array_equal(forks.tokens[:, :, -1], played.tokens)
    assert (forks.tokens[:, :, 1] != forks.tokens[:, :, 2]).any()
    if name == "team":
        assert (forks.info["luck"][:, :, 1, 1] != played.info["luck"][..., 1]).all()

    anew = turns < played.turn_mask.sum(-1, keepdims=True)
    assert spent["fork"] == forks.token_mask[anew].sum()
