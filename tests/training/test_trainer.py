import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax.methods import GRPO, Credit, Method
from credax.models import add_lora, split_model
from credax.rollout import Policy, demonstrate, play
from credax.rollout._policy import ActionScores
from credax.tasks import Hops
from credax.training import LossConfig, OptimizerConfig
from credax.training._experiment import Experiment, Stream
from credax.training._update._batches import Batch
from credax.training._update._learner import Learner, PackedLearner
from credax.training._update._objectives import (
    imitation_loss,
    policy_loss,
    token_weights,
)
from credax.training._update._optimizer import Optimizer
from credax.training._update._trainer import Trainer
from tests.support import (
    QA_OPTIONS,
    BestAndWorst,
    Poisoned,
    Relay,
    small_config,
    small_qa,
    tiny_model,
)

KEY = jax.random.key(0)
TASK = Hops(num_entities=4, max_hops=2, max_searches=2, legal_only=True)
MODEL = tiny_model(TASK.spec.vocab_size, num_layers=1)


def update(method=None, model=MODEL, reference=None, **changes):
    trainer = Trainer(small_config(**changes), TASK, method or GRPO())
    backbone, params = split_model(model)
    state = trainer.init(KEY, backbone, params)
    if reference is not None:
        state = state._replace(reference=split_model(reference)[1])
    return jax.device_get(trainer.update(KEY, backbone, state, jnp.arange(4)))


def first_moment(state):
    """After one step, a tenth of the gradient."""
    return state.learner.optimizer[1][0].mu


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode", ["token_mean", "sequence_mean", "sequence_sum", "constant"]
)
def test_accumulated_gradients_match_the_loss_written_out(mode):
    reference = tiny_model(TASK.spec.vocab_size, seed=1, num_layers=1)
    state, metrics = update(
        reference=reference,
        micro_batch_size=3,  # It need not divide the batch.
        temperature=1.5,
        optimizer={"max_grad_norm": 1e6},
        loss={"aggregation": mode, "kl_weight": 0.1, "entropy_weight": 0.2},
    )
    collect_key = jax.random.split(KEY, 3)[0]
    episodes = jax.jit(
        lambda: play(collect_key, Policy(MODEL, 1.5), TASK, jnp.arange(4), group_size=4)
    )()
    returns = episodes.returns
    assert episodes.truncated.any() and returns.std(-1).any()
    advantages = (returns - returns.mean(-1, keepdims=True)) / (
        returns.std(-1, ddof=1, keepdims=True) + 1e-6
    )
    backbone, params = split_model(MODEL)

    def loss(params):
        log_prob, entropy = Policy(backbone.model(params), 1.5).score_actions(episodes)
        d = log_prob - Policy(reference, 1.5).score_actions(episodes).log_prob
        tokens = (
            -advantages[..., None, None] * log_prob
            + 0.1 * (jnp.exp(-d) + d - 1)
            - 0.2 * entropy
        )
        sums = tokens.sum((-2, -1), where=episodes.action_mask)
        lengths = episodes.action_mask.sum((-2, -1))
        return {
            "token_mean": sums.sum() / lengths.sum(),
            "sequence_mean": (sums / lengths).mean(),
            "sequence_sum": sums.mean(),
            "constant": sums.mean() / 6,
        }[mode]

    expected = jax.tree.map(lambda g: 0.1 * g, jax.jit(jax.grad(loss))(params))
    chex.assert_trees_all_close(first_moment(state), expected, atol=1e-6)
    assert metrics["train/log_prob_gap"] < 1e-5 and metrics["train/clip_fraction"] == 0
    assert metrics["train/tied_groups"] == (returns.std(-1) == 0).mean()
    assert metrics["train/action_tokens"] == episodes.action_mask.sum() / 16
    assert metrics["tokens/play"] == episodes.token_mask.sum()


@pytest.mark.slow
def test_host_micro_batches_shed_padding_without_changing_the_gradient(tokenizer):
    task = small_qa(tokenizer, passage_tokens=200)
    episodes = demonstrate(KEY, task, jnp.arange(2))
    batch = Batch.of(episodes, weights=token_weights(episodes, task.spec))
    assert batch.trimmed().episodes.tokens.shape[-1] < task.spec.max_length / 2
    backbone, params = split_model(tiny_model(len(tokenizer)))

    def read(policy, episodes):
        return policy.score_actions(episodes)

    padded, trimmed, packed = (
        learner.gradients(backbone, params, batch)[:2]
        for learner in (
            Learner(task, imitation_loss),
            PackedLearner(task, imitation_loss, micro_batch_size=1, read=read),
            PackedLearner(task, imitation_loss, micro_batch_size=1),
        )
    )
    chex.assert_trees_all_close(padded, trimmed, packed, atol=1e-5)


@dataclasses.dataclass(frozen=True)
class Careless(Method):
    """Puts NaN on observations, scales the loss, and reports the rewards it got."""

    scale: float = 1.0

    def credit(self, key, state, probes, trajectory):
        ones = jnp.where(trajectory.action_mask, 1.0, jnp.nan)
        metrics = {"reward": trajectory.returns.mean()}
        return Credit(
            advantages=ones,
            turn_credit=trajectory.reward,
            weights=self.scale * ones,
            metrics=metrics,
        )


@dataclasses.dataclass(frozen=True)
class OwnLoss(BestAndWorst):
    def loss(self, policy, episodes):
        return jnp.full(len(episodes), 3.0)


@pytest.mark.slow
def test_a_methods_own_loss_is_a_mean_over_the_episodes_that_it_kept():
    assert update(OwnLoss(), micro_batch_size=2)[1]["train/loss"] == pytest.approx(3)


@pytest.mark.slow
def test_observations_stay_out_of_the_loss_and_weights_scale_it():
    _, metrics = update(Careless(scale=3))
    assert metrics["train/loss"] == pytest.approx(-3, abs=1e-4)
    assert not metrics["train/skipped"]


def test_the_kl_in_the_reward_reaches_the_method_but_not_the_logged_reward():
    loss = {"kl_reward_weight": 0.5, "kl_weight": 0, "kl_estimator": "k1"}
    _, m = update(
        Careless(),
        reference=tiny_model(TASK.spec.vocab_size, seed=1, num_layers=1),
        loss=loss,
    )
    charge = 0.5 * m["train/kl"] * m["train/action_tokens"]
    assert charge > 0.1
    assert m["method/reward"] == pytest.approx(m["train/reward"] - charge, abs=1e-4)


@pytest.mark.slow
def test_later_epochs_are_clipped():
    _, metrics = update(epochs=3, optimizer={"learning_rate": 0.05, "warmup_steps": 0})
    assert metrics["train/clip_fraction"] > 0


@pytest.mark.slow
def test_the_sequence_ratio_spans_all_the_contexts_of_an_episode():
    episodes = jax.jit(
        lambda: play(KEY, Policy(tiny_model(6)), Relay(), jnp.arange(1))
    )()
    mask = episodes.action_mask
    batch = Batch.of(
        episodes,
        advantages=1.0 * mask,
        weights=mask / 2,
        mean=mask / 2,
        old=episodes.log_prob,
    )
    # The sender's ratio rises as far as the receiver's falls.
    log_prob = batch.episodes.log_prob + jnp.array([[1.0], [-1.0]])
    scores = ActionScores(log_prob, jnp.zeros_like(log_prob))
    by_token, _ = policy_loss(LossConfig().settled(), scores, batch)
    by_sequence, metrics = policy_loss(LossConfig(ratio="sequence"), scores, batch)
    np.testing.assert_allclose(by_token, -(1.2 + np.exp(-1)) / 2, rtol=1e-5)
    np.testing.assert_allclose(by_sequence, -1, rtol=1e-5)
    assert metrics["clip_fraction"] == 0


@pytest.mark.slow
def test_lora_in_bfloat16_trains_only_float32_adapters():
    base = tiny_model(TASK.spec.vocab_size, num_layers=1, dtype="bfloat16", remat=True)
    base = jax.tree.map(lambda x: x.astype(jnp.bfloat16), base)
    state, metrics = update(model=add_lora(KEY, base, rank=2))
    assert all("/adapter/" in name for name in state.learner.params)
    assert state.learner.params["layers/0/mlp/up_proj/adapter/b"].any()
    floats = [
        x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating)
    ]
    assert {x.dtype for x in floats} == {jnp.dtype("float32")}
    assert metrics["train/log_prob_gap"] < 0.01


def test_the_schedule_warms_up_and_decays_on_its_own_horizon():
    config = OptimizerConfig(
        learning_rate=1.0, warmup_steps=1, decay_steps=4, final_fraction=0.2
    )
    optimizer, rates = Optimizer(config).transformation(), []
    state = optimizer.init(jnp.zeros(()))
    for _ in range(6):
        change, state = optimizer.update(jnp.float32(-1), state, jnp.zeros(()))
        rates.append(change)
    np.testing.assert_allclose(rates, [0.5, 0.8828, 0.6, 0.3172, 0.2, 0.2], atol=1e-3)


def test_each_pass_over_a_pool_asks_every_problem_once(tiny_checkpoint):
    config = small_config(
        task="qa", task_options=QA_OPTIONS, model={"pretrained": tiny_checkpoint}
    )
    experiment = Experiment(config)
    order = [
        experiment.problems(Stream.TRAIN, experiment.task, 3 * i, 3) for i in range(10)
    ]
    assert {tuple(epoch) for epoch in np.reshape(order, (-1, 2))} == {(0, 1), (1, 0)}


def test_runs_share_their_stages_unless_something_may_differ():
    def stage(method=None, task=None, **changes):
        return Trainer(
            small_config(**changes), task or Hops(), method or GRPO()
        )._stages[1]

    assert stage() is stage(seed=1, steps=9)
    assert stage() is not stage(loss={"kl_weight": 0})
    assert stage() is not stage(GRPO(ddof=0))
    assert stage() is not stage(task=Hops().held_out)
    assert stage(Poisoned()) is not stage(Poisoned())


@pytest.mark.parametrize("temperature", [None, 1.5])
def test_episodes_are_on_policy_if_the_policy_itself_played_them(temperature):
    class Own(GRPO):
        def collect(self, key, state, probes):
            if temperature:
                probes.policy = dataclasses.replace(
                    probes.policy, temperature=temperature
                )
            return probes.play(key, group_size=2)

    trainer = Trainer(small_config(), TASK, Own())
    backbone, params = split_model(tiny_model(TASK.spec.vocab_size, num_layers=1))
    key = jax.random.key(0)
    given = key, backbone, trainer.init(key, backbone, params), jax.numpy.arange(2)
    collected = jax.eval_shape(trainer.collect, *given)
    assert (collected.off_policy is None) == (temperature is None)
