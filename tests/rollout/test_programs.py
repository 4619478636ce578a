"""Episodes on the host: who waits for whom, and what a batch costs."""

import dataclasses
import itertools
import random
import threading
import time
from random import random as uniform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from credax import Tokens, Trajectory
from credax.models import split_model
from credax.rollout import Policy, Probes, demonstrate, play
from credax.tasks import Env, Spec, Step, TextTask
from credax.training._update._batches import Batch
from credax.training._update._learner import PackedLearner
from credax.training._update._objectives import imitation_loss
from tests.support import prefixes, tiny_model
from tests.tasks.env.support import MOVES, Corridor
from tests.tasks.tools.support import act_out, make_task, says

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def policy(tokenizer):
    return Policy(tiny_model(len(tokenizer), num_layers=1))


def env(tokenizer, make, **changes):
    options = {"max_turns": 4, "max_action_tokens": 16, "observation_tokens": 16}
    return Env(
        tokenizer=tokenizer, make=make, **options | {"admissible": True} | changes
    )


class Endless(Corridor):
    def step(self, action):
        text, reward, _, _, info = super().step(action)
        return text, reward, False, False, info


def test_others_play_to_their_end_while_one_waits(tokenizer, policy):
    steps, first, closed = [], itertools.count(), threading.Semaphore(0)

    class Slow(Endless):
        def step(self, action):
            steps.append(random.random())  # As a client's retry jitter would.
            if not next(first):
                assert all(closed.acquire(timeout=60) for _ in range(7))
            return super().step(action)

        def close(self):
            closed.release()

    def played(make):
        return play(KEY, policy, env(tokenizer, make, retries=0), [0, 1], group_size=4)

    slow, quick = played(Slow), played(Endless)
    assert len(steps) == 8 * 4
    np.testing.assert_array_equal(slow.tokens, quick.tokens)
    np.testing.assert_allclose(slow.log_prob, quick.log_prob, atol=1e-5)


@pytest.mark.parametrize(
    "draw",
    [lambda: random.randrange(10**6), lambda: np.random.rand(), lambda: uniform()],
    ids=["random", "numpy", "imported"],
)
def test_a_secret_from_a_global_generator_is_the_groups_and_the_forks(
    tokenizer, policy, draw
):
    everyone = threading.Barrier(8, timeout=60)

    class Secret(Endless):
        def reset(self, seed):
            everyone.wait()  # So no reset has waited for another to end.
            self.secret = draw()
            return super().reset(seed)

        def step(self, action):
            return "Hm.", self.secret + draw(), False, False, {"valid_actions": MOVES}

    probes = Probes(policy, env(tokenizer, Secret), [0, 1], group_size=4)
    rewards = (played := probes.play(KEY)).reward
    assert (rewards == rewards[:, :1]).all() and len(np.unique(rewards)) == 8
    assert (probes.fork(KEY, played, [2]).reward[:, :, 0] == rewards).all()


def test_a_level_that_scipy_draws_is_the_groups_and_the_forks(tokenizer, policy):
    class Drawn(Endless):
        def reset(self, seed):
            np.random.seed(seed)
            time.sleep(0.001)
            self.level = scipy.stats.randint.rvs(0, 10**6)
            return super().reset(seed)

        def step(self, action):
            reward = self.level + scipy.stats.randint.rvs(0, 10**6)
            return "Hm.", reward, False, False, {"valid_actions": MOVES}

    probes = Probes(policy, env(tokenizer, Drawn, retries=0), [0, 1], group_size=4)
    rewards = (played := probes.play(KEY)).reward
    assert (rewards == rewards[:, :1]).all() and len(np.unique(rewards)) == 8
    assert (probes.fork(KEY, played, [2]).reward[:, :, 0] == rewards).all()


def test_a_passing_error_starts_the_episode_again(tokenizer):
    steps = itertools.count()

    class Flaky(Corridor):
        def step(self, action):
            if next(steps) == 1:
                raise ConnectionError("reset by peer")
            return super().step(action)

    played = demonstrate(KEY, env(tokenizer, Flaky), [0])
    assert played.returns == 1.5 and played.info["retries"].sum() == 1


def test_rewards_run_at_once_and_time_out(tokenizer, tmp_path):
    everyone = threading.Barrier(8, timeout=60)
    task = make_task(
        tokenizer, tmp_path, [says("5")], reward=lambda *_: everyone.wait()
    )
    assert sorted(act_out(task, 8).returns.ravel()) == list(range(8))
    options = {"reward": lambda *_: time.sleep(5), "reward_timeout": 0.2}
    with pytest.raises(
        ValueError, match=r"over 0.2 seconds; see task_options.reward_t"
    ):
        act_out(make_task(tokenizer, tmp_path, [says("5")], **options))


def test_a_state_is_taken_as_it_is_when_it_is_reported(tokenizer):
    class Changing(Corridor):
        def reset(self, seed):
            self.state = {"place": [0], "board": np.zeros(2000)}
            return super().reset(seed)[0], self.info()

        def step(self, action):
            self.state["board"][1000] = self.state["place"][0] = not self.state[
                "place"
            ][0]
            self.state["place"][0] *= 1
            return "Hm.", 0, False, False, self.info()

        def info(self):
            return {"state": self.state, "valid_actions": MOVES, "success": None}

    played = demonstrate(KEY, env(tokenizer, Changing), [0])[0, 0]
    a, b, c, d = played.info["state_id"].ravel().tolist()
    assert a == c != b == d
    assert played.info["next_state_id"].ravel().tolist() == [b, a, b, a]


def test_a_success_that_is_no_number_is_refused(tokenizer):
    class Unsure(Corridor):
        def step(self, action):
            return "Hm.", 0, True, False, {"success": float("nan")}

    with pytest.raises(ValueError, match=r"info\['success'\] must be a finite number"):
        demonstrate(KEY, env(tokenizer, Unsure), [0])


def test_each_distinct_context_runs_once_in_sampling_and_in_the_gradient(
    tokenizer, policy
):
    class Cycle(Endless):
        def describe(self):
            return f"At {self.place % 3}."

    task = env(tokenizer, Cycle, history=False, max_turns=30, observation_tokens=512)
    probes = Probes(policy, task, [0, 1], group_size=8)
    played = probes.play(KEY)
    assert played.tokens.shape[2:] == (30, 32)
    sampled = probes.tokens["play"]
    probes.play(KEY)
    assert probes.tokens["play"] == sampled  # Every choice has been seen.

    batch = Batch.of(played, weights=1.0 * played.action_mask)
    learner = PackedLearner(task, imitation_loss)
    learnt = learner.gradients(*split_model(policy.model), batch)[2]
    rows = zip(
        *(np.reshape(x, (-1, 32)) for x in (played.tokens, played.token_mask)),
        strict=True,
    )
    assert (
        learnt <= sampled <= len(prefixes([ids[mask].tolist() for ids, mask in rows]))
    )


def test_batches_of_two_sizes_are_joined(tokenizer):
    short, long = (
        demonstrate(
            KEY, env(tokenizer, make, max_turns=20, observation_tokens=512), [0]
        )
        for make in (Corridor, Endless)
    )
    both = Trajectory.concatenate([short, long], 1)
    assert short.tokens.shape[-1] < long.tokens.shape[-1] == both.tokens.shape[-1]
    assert both.turn_mask.sum(-1).tolist() == [[3, 20]]
    assert (both.turn[~both.token_mask] == -1).all()
    assert (
        both[:, :1].to_turns(both.action_mask[:, :1])
        == short.to_turns(short.action_mask)
    ).all()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parrot(TextTask):
    """A task as the manual has it: arrays in, arrays out."""

    timeout: float = 60.0
    pause: float = 0.0

    @property
    def spec(self):
        return Spec(
            vocab_size=len(self.tokenizer),
            max_turns=9,
            max_action_tokens=3,
            max_length=32,
        )

    def reset(self, key, problem):
        return Step(
            state=np.int32(0), observation=Tokens.of(self.encode_chat("Hi"), 32)
        )

    def step(self, key, state, action):
        time.sleep(self.pause)
        told = Tokens.of([int(jax.random.randint(key, (), 5, 99))], 4)
        return Step(state=state + 1, observation=told, reward=state, info={"n": state})


def test_a_text_task_is_not_stepped_after_its_episode_ends(tokenizer, policy):
    stepped = []

    class Hasty(Parrot):
        def reset(self, key, problem):
            return dataclasses.replace(super().reset(key, problem), state=10 * problem)

        def step(self, key, state, action):
            stepped.append(state)
            step = super().step(key, state, action)
            return dataclasses.replace(step, done=state in (0, 12))

    episodes = play(KEY, policy, Hasty(tokenizer=tokenizer), [0, 1])
    assert sorted(stepped) == [0, 10, 11, 12] and not episodes.truncated.any()


def test_a_text_task_is_stepped_forked_and_timed(tokenizer, policy):
    task = Parrot(tokenizer=tokenizer)
    probes = Probes(policy, task, jnp.arange(1), group_size=2)
    played = probes.play(KEY)
    assert played.truncated.all() and played.token_mask.all()
    assert (played.info["context_full"].sum(-1) == 1).all()
    assert (
        played.reward[0, 0, :3].tolist()
        == played.info["n"][0, 0, :3].tolist()
        == [0, 1, 2]
    )
    forks = probes.fork(KEY, played, [1])[:, :, 0]
    same = forks.tokens == played.tokens
    assert same[played.turn < 1].all() and same[played.turn >= 1].mean() < 0.5
    with pytest.raises(ValueError, match=r"Parrot.step took over 0.2 seconds"):
        play(KEY, policy, dataclasses.replace(task, timeout=0.2, pause=5), [0])
