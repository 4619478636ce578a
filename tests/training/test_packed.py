"""The host's update against plain padded passes over the same episodes."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax.methods import GRPO, PPO, Credit, Method
from credax.models import add_lora
from credax.models._engine import _sizes
from credax.models._parameters import split_model, with_own_copies
from credax.rollout import Policy, Probes, demonstrate
from credax.rollout._generators import Padded, Pooled
from credax.rollout._policy import policy_of
from credax.tasks import Hops
from credax.training import LossConfig
from credax.training._experiment import Experiment
from credax.training._update._backend import ENGINE, TRACED
from credax.training._update._batches import Batch
from credax.training._update._learner import Learner, PackedLearner
from credax.training._update._objectives import contributing, policy_loss, token_weights
from credax.training._update._trainer import Trainer
from tests.support import (
    SMALL_HOPS,
    Dig,
    Forgetful,
    Relay,
    prefixes,
    small_config,
    tiny_model,
)

KEY = jax.random.key(0)
CASES = {
    "legal tokens": (SMALL_HOPS, {}, {}),
    "kl and entropy": (Dig(), {"kl_weight": 0.3, "entropy_weight": 0.2}, {}),
    "lora": (Hops(), {}, {"rank": 2}),
    "remat, own head": (Dig(), {}, {"remat": True, "tied_head": False}),
    "fused": (Dig(), {}, {"fused_attention": True}),
    "sequence ratio": (Forgetful(), {"ratio": "sequence"}, {}),
    "own weights": (Relay(chatter=1), {"ratio": "trace"}, {"own": [1]}),
}


@pytest.fixture
def small_packs(monkeypatch):
    """So that a toy batch needs several packs, and several calls of the head."""
    monkeypatch.setattr(_sizes, "_CPU", _sizes._CPU._replace(lane=16, pack=4, head=16))


def model_for(task, rank=0, own=(), **options):
    model = tiny_model(task.spec.vocab_size, **options)
    backbone, params = split_model(add_lora(KEY, model, rank=rank) if rank else model)
    params = with_own_copies(params, own)
    rng = np.random.default_rng(0)
    return backbone, {n: x + 0.1 * rng.normal(size=x.shape) for n, x in params.items()}


def played_with_forks(policy, task, generator, seed):
    probes = Probes(policy, task, jnp.arange(3), group_size=4, generator=generator)
    played = probes.play(jax.random.key(seed))
    forks = probes.fork(KEY, played, [1])[:, :, 0]
    return jax.tree.map(lambda *x: jnp.concatenate(x, 1), played, forks)


def compare_with_padded(name, seeds=range(2)):
    task, loss, options = CASES[name]
    loss = LossConfig(**({"kl_weight": 0} | loss)).settled()
    backbone, params = model_for(task, **options)
    policy, objective = (
        policy_of(backbone, params, 0.8),
        functools.partial(policy_loss, loss),
    )
    packed, padded = (
        x(
            task,
            objective,
            temperature=0.8,
            long_ratio=loss.ratio == "sequence",
        )
        for x in (PackedLearner, Learner)
    )
    for seed in seeds:
        episodes = played_with_forks(policy, task, Pooled.of(task, 12), seed)
        noise = np.random.default_rng(seed).normal(size=(3, *episodes.tokens.shape))
        advantages = noise[0] * (noise[0] > -0.5)
        advantages[0] = 0  # A tied group.
        weights = token_weights(episodes, task.spec)
        batch = Batch.of(
            episodes,
            advantages=jnp.asarray(advantages),
            weights=weights,
            mean=weights,
            old=episodes.log_prob + 0.3 * noise[1],
            reference=episodes.log_prob + 0.3 * noise[2],
        )
        expected, metrics, padded_tokens = padded.gradients(backbone, params, batch)
        log_prob, _ = padded.log_probs(backbone, params, batch)
        np.testing.assert_allclose(batch.episodes.log_prob, log_prob, atol=1e-5)
        ours, _ = packed.log_probs(backbone, params, batch)
        np.testing.assert_allclose(ours, log_prob, atol=1e-5)

        batch.per_token["needed"] = contributing(loss, batch)
        gradients, reported, tokens = packed.gradients(backbone, params, batch)
        assert max(abs(x).max() for x in expected.values()) > 1e-3
        chex.assert_trees_all_close(
            *jax.device_get((gradients, expected)), atol=2e-6, rtol=1e-4
        )
        np.testing.assert_allclose(reported["loss"], metrics["loss"], atol=1e-6)
        assert 0 < tokens < padded_tokens


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_log_probs_and_gradients_equal_the_padded_ones(name, small_packs):
    compare_with_padded(name)


@pytest.mark.slow
@pytest.mark.parametrize("task", [SMALL_HOPS, Relay(chatter=1)], ids=["hops", "team"])
def test_episodes_and_forks_do_not_depend_on_the_pool(task):
    policy = Policy(tiny_model(task.spec.vocab_size))
    expected = jax.jit(lambda p: played_with_forks(p, task, Padded(), 0))(policy)
    for episodes in (1, 100):
        played = played_with_forks(policy, task, Pooled.of(task, episodes), 0)
        np.testing.assert_array_equal(played.tokens, expected.tokens)
        np.testing.assert_allclose(played.log_prob, expected.log_prob, atol=1e-5)


@pytest.mark.slow
def test_a_batch_that_the_pool_cannot_hold_is_played_in_turn():
    task = Dig()
    policy = Policy(tiny_model(task.spec.vocab_size))

    def play(generator):
        return Probes(
            policy, task, jnp.arange(26), group_size=5, generator=generator
        ).play(KEY)

    np.testing.assert_array_equal(
        play(Pooled.of(task, 4)).tokens, play(Padded()).tokens
    )


@dataclasses.dataclass(frozen=True)
class FirstGroup(Method):
    """Only the first group has an advantage."""

    size: float = 1.0

    def credit(self, key, state, probes, trajectory):
        advantages = jnp.zeros_like(trajectory.reward).at[0].set(self.size)
        return Credit.from_turns(trajectory, advantages)


@dataclasses.dataclass(frozen=True)
class Imitates(FirstGroup):
    """Trains on episodes whose log-probabilities, all 0, are not the policy's."""

    def collect(self, key, state, probes):
        return demonstrate(key, probes.task, probes.problems, group_size=4)


def update(method, backend=ENGINE, rank=0, dtype="float32", **changes):
    config = small_config(**({"loss": {"kl_weight": 0}} | changes))
    trainer = Trainer(config, SMALL_HOPS, method, backend=backend)
    backbone, params = model_for(SMALL_HOPS, rank, dtype=dtype)
    state = trainer.init(KEY, backbone, params)
    played = trainer.collect(KEY, backbone, state, jnp.arange(4)).trajectory
    return *trainer.update(KEY, backbone, state, jnp.arange(4)), played


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "changes"),
    [(GRPO(), {"epochs": 2, "loss": {"kl_weight": 0.1}}), (PPO(), {"rank": 2})],
    ids=["two epochs", "critic"],
)
def test_an_update_on_the_host_equals_the_compiled_one(method, changes):
    (ours, metrics, _), (theirs, expected, _) = (
        update(method, backend, **changes) for backend in (ENGINE, TRACED)
    )
    # The moments are the gradients; a first step is only the sign of those.
    moments = [
        (s.learner.optimizer, s.method and s.method.optimizer) for s in (ours, theirs)
    ]
    chex.assert_trees_all_close(*moments, atol=1e-5)
    for name in ("loss", "grad_norm", "reward", "entropy"):
        np.testing.assert_allclose(
            metrics[f"train/{name}"], expected[f"train/{name}"], atol=1e-3
        )


def test_a_critic_under_lora_holds_no_frozen_weights():
    state, *_ = update(PPO(), rank=2)
    own = sum(x.size for x in state.learner.params.values()) + 16 + 1
    assert sum(x.size for x in jax.tree.leaves(state.method)) == 3 * own + 1


def test_the_gradient_runs_the_distinct_tokens_of_untied_groups():
    _, metrics, played = update(FirstGroup())
    rows = zip(played.tokens[0, :, 0], played.action_mask[0, :, 0], strict=True)
    read = prefixes(ids[: np.flatnonzero(acted)[-1]].tolist() for ids, acted in rows)
    assert metrics["tokens/learn"] == len(read)
    assert metrics["tokens/play"] < played.token_mask.sum()
    share = played.action_mask[0].sum() / played.action_mask.sum()
    np.testing.assert_allclose(metrics["train/loss"], -share, rtol=1e-5)


def test_a_batch_of_ties_runs_nothing():
    _, metrics, _ = update(FirstGroup(size=0))
    assert metrics["tokens/learn"] == metrics["train/grad_norm"] == 0
    assert metrics["train/entropy"] > 0 and not metrics["train/skipped"]


@pytest.mark.slow
def test_rounding_in_bfloat16_clips_no_on_policy_step():
    loss = {"kl_weight": 0, "clip_low": 1e-5, "clip_high": 1e-5}
    _, metrics, _ = update(FirstGroup(), dtype="bfloat16", loss=loss)
    assert metrics["train/clip_fraction"] == 0


def test_episodes_that_a_method_collects_keep_their_own_ratio():
    assert update(Imitates())[1]["train/clip_fraction"] > 0


def test_a_token_task_goes_through_the_engine_once_its_batch_is_large():
    assert Experiment(small_config()).backend is TRACED
    assert Experiment(small_config(batch_size=100_000)).backend is ENGINE
