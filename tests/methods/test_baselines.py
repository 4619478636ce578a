import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax.judges import ExactJudge
from credax.methods import (
    IGPO,
    LAPO,
    MTGRPO,
    PPO,
    GiGPO,
    MonteCarlo,
    Oracle,
    Shuffled,
    TurnRLOO,
)
from credax.methods._registry import check_fit
from credax.rollout import Enumerated, Policy, Probes, play
from tests.support import SMALL_HOPS, Relay, small_qa, tiny_model

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
TASK = Enumerated(SMALL_HOPS, 4)
POLICY = Policy(tiny_model(TASK.spec.vocab_size, num_layers=1))
close = functools.partial(np.testing.assert_allclose, atol=1e-5)


@functools.cache
def episodes(group_size=8):
    return jax.jit(
        lambda: play(KEY, POLICY, TASK, jnp.arange(4), group_size=group_size)
    )()


def credit(method, task=TASK, state=None, played=None):
    @jax.jit
    def run(state, played):
        probes = Probes(POLICY, task, jnp.arange(4), group_size=8)
        return method.credit(KEY, state, probes, played), probes.tokens

    return run(state, played or episodes())


def exact(name, played=None):
    return jax.jit(lambda x: getattr(TASK.tree, name)(POLICY)[TASK.tree.find(x)])(
        played or episodes()
    )


def test_gigpo_groups_the_turns_that_follow_the_same_observation():
    played = jax.device_get(episodes())
    seen = [
        [
            str(e.tokens[e.token_mask & ~e.action_mask & (e.turn == t - 1)])
            for t in range(3)
        ]
        for group in played
        for e in group
    ]
    states = credax.bridge.number_states(seen).reshape(4, 8, 3)
    assert len(np.unique(states[played.turn_mask])) > 6
    expected = credax.gigpo_advantages(
        played.reward, states, played.turn_mask, weight=2
    )
    close(credit(GiGPO(weight=2))[0].turn_credit, expected)


def test_igpo_is_fed_the_forward_gains():
    forward = credit(LAPO(direction="forward"))[0].evidence["gain"]
    played, result = episodes(), credit(IGPO(kind="log_prob"))[0]
    close(np.where(played.info["eligible"], result.evidence["gain"], 0), forward)
    close(
        result.turn_credit,
        credax.igpo_advantages(played.returns, forward, played.turn_mask),
    )


def test_mt_grpo_reads_turn_rewards_from_the_task_or_from_labels():
    played = episodes()
    useful, mask = played.info["useful"], played.turn_mask
    success = played.info["success"].any(-1)
    own = credax.mt_grpo_advantages(success, SMALL_HOPS.link_reward * useful, mask)
    close(credit(MTGRPO())[0].turn_credit, own)
    flipped = credax.mt_grpo_advantages(played.returns, ~useful, mask)
    close(credit(MTGRPO(label="useful", noise=1.0))[0].turn_credit, flipped)
    with pytest.raises(ValueError, match="info to have useful, which Relay's lacks"):
        check_fit(MTGRPO(label="useful"), Relay(), ExactJudge())


def test_monte_carlo_steps_approach_the_exact_advantages():
    result, spent = credit(MonteCarlo(continuations=400))
    close(result.turn_credit, exact("advantages"), atol=0.13)
    assert spent["fork"] > 400 * episodes().turn_mask.sum()


def test_the_critic_learns_the_exact_values():
    method, played = PPO(lam=1.0, learning_rate=0.01), episodes(128)

    def step(state, _):
        result = method.credit(
            KEY, state, Probes(POLICY, TASK, [0], group_size=1), played
        )
        return method.update(KEY, state, played, result), result.evidence["value"]

    values = jax.jit(lambda s: jax.lax.scan(step, s, length=150)[1])(
        method.init(KEY, POLICY)
    )
    errors = np.square(values - exact("values", played))[:, played.turn_mask].mean(-1)
    assert errors[-1] < 0.2 * errors[0]


@pytest.mark.parametrize("name", ["team", "text"])
def test_the_critic_serves_teams_and_text(name, tokenizer):
    task = Relay() if name == "team" else small_qa(tokenizer)
    policy = Policy(tiny_model(task.spec.vocab_size, num_layers=1))
    method, probes = PPO(), Probes(policy, task, jnp.arange(2), group_size=8)
    played, state = probes.play(KEY), method.init(KEY, policy)
    head = jax.random.normal(KEY, state.params["head"].shape)
    state = state._replace(params=state.params | {"head": head})
    values = method.credit(KEY, state, probes, played).evidence["value"][1, 7]
    episode = jax.device_get(played[1, 7])
    row = episode.context[1]
    before = episode.tokens[row][episode.token_mask[row] & (episode.turn[row] < 1)]
    close(values[1], policy.model.encode(before[None])[0, -1] @ head, atol=1e-4)
    assert probes.tokens["critic"] == probes.tokens["play"]


def test_the_oracle_is_exact_where_it_can_be_and_reads_labels_elsewhere():
    close(credit(Oracle())[0].turn_credit, exact("advantages"))
    played = episodes()
    outcome = credax.grpo_advantages(played.returns)[..., None]
    extra = credit(Oracle(), SMALL_HOPS)[0].turn_credit - outcome
    searched, useful = played.info["eligible"], played.info["useful"]
    assert useful.any() and (extra[useful] > 0).all()
    assert (extra[searched & ~useful] <= 0).all()
    close(extra[played.turn_mask & ~searched], 0)


def test_shuffling_moves_credit_only_among_an_episodes_own_turns():
    plain = credit(TurnRLOO(gamma=0.5))[0].turn_credit
    result = credit(Shuffled(method="turn_rloo", options={"gamma": 0.5}))[0]
    close(np.sort(result.turn_credit), np.sort(plain))
    assert np.abs(result.turn_credit - plain).max() > 0.1
    close(result.advantages, episodes().to_tokens(result.turn_credit))
    assert Shuffled(method=PPO()).min_group_size == 1
    with pytest.raises(ValueError, match="needs a task with gold"):
        Shuffled().check(Relay())
