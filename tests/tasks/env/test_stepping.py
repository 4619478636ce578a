import copy
import dataclasses
import random
import re
import sqlite3
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
import pytest
from jax.flatten_util import ravel_pytree

from credax import Tokens
from credax.models import split_model
from credax.rollout import Policy, Probes, demonstrate, play
from credax.tasks import Env, EnvSequence, turn_text
from credax.training._update._batches import Batch
from credax.training._update._learner import Learner, PackedLearner
from credax.training._update._objectives import imitation_loss
from tests.support import (
    act,
    seen_before,
    tiny_model,
    write_lines,
)
from tests.tasks.env.support import MOVES, Corridor, Typed

KEY = jax.random.key(0)


class Draughty(Corridor):
    def describe(self):
        time.sleep(0.001)
        return f"Wind {random.randrange(1000)}."


class Unseeded(Corridor):
    def describe(self):
        return f"Wind {random.SystemRandom().randrange(10**6)}."


@pytest.fixture(scope="module")
def policy(tokenizer):
    return Policy(tiny_model(len(tokenizer)))


def corridor(tokenizer, **changes):
    options = {"max_turns": 4, "max_action_tokens": 16, "observation_tokens": 16}
    return Env(tokenizer=tokenizer, **{"make": Corridor} | options | changes)


def text_of(task, episode, context=0):
    return task.decode(episode.tokens[context][episode.token_mask[context]].tolist())


def test_a_chat_is_what_the_template_writes(tokenizer, made):
    task = corridor(tokenizer, system_prompt="Walk.", facts=("useful",))
    episode = demonstrate(KEY, task, jnp.arange(1))[0, 0]
    said = [
        f"Hall {made[0].seed % 7}.",
        "go right",
        "At 1.",
        "go right",
        "At 2.",
        "go right",
    ]
    messages = [{"role": "system", "content": "Walk."}] + [
        {"role": ("user", "assistant")[i % 2], "content": x} for i, x in enumerate(said)
    ]
    expected = tokenizer.apply_chat_template(messages, tokenize=False)
    assert text_of(task, episode) == expected.removesuffix("\n")
    assert episode.reward.tolist() == [0.5, 0.5, 0.5, 0] and not episode.truncated
    assert episode.info["success"].tolist() == [0, 0, 1, 0]
    assert episode.info["useful"].tolist() == [1, 1, 1, 0]


def test_a_template_that_asks_for_the_date_gets_a_fixed_one(tokenizer):
    dated = copy.deepcopy(tokenizer)
    dated.chat_template = "{{ strftime_now('%d %B %Y') }}" + dated.chat_template
    episode = demonstrate(KEY, task := corridor(dated), jnp.arange(1))[0, 0]
    assert text_of(task, episode).startswith("26 July 2024<|start|>user")


def test_only_the_last_turns_are_kept(tokenizer, made):
    task = corridor(tokenizer, protocol="lines", keep_turns=1)
    episode = demonstrate(KEY, task, jnp.arange(1))[0, 0]
    expected = f"Hall {made[0].seed % 7}.\n> go right\nAt 2.\n> go right\n"
    assert text_of(task, episode, 2) == expected


def test_each_episode_has_one_object_that_is_stepped_once_a_turn(
    tokenizer, policy, made
):
    played = play(
        KEY, policy, corridor(tokenizer, admissible=True), jnp.arange(2), group_size=4
    )
    assert sorted(len(env.steps) for env in made) == sorted(
        played.turn_mask.sum(-1).ravel()
    )
    assert all(env.closed and set(env.steps) <= set(MOVES) for env in made)
    assert len({env.seed for env in made}) == 2 and min(env.seed for env in made) >= 128


def test_costly_objects_are_reused_and_closed_with_the_task(tokenizer, made):
    task = corridor(tokenizer, reuse=True)
    for each in (task, task, task.held_out):
        demonstrate(KEY, each, jnp.arange(1))
    assert [len(env.steps) for env in made] == [6, 3] and made[1].seed == 0
    assert not any(env.closed for env in made)
    task.close_environments()
    assert all(env.closed for env in made)


def test_calls_run_at_once(tokenizer):
    meeting = threading.Barrier(8, timeout=20)

    class Meeting(Corridor):
        def describe(self):
            meeting.wait()
            return "All here."

    played = demonstrate(
        KEY, corridor(tokenizer, make=Meeting), jnp.arange(2), group_size=4
    )
    assert (played.returns == 1.5).all()


@pytest.mark.slow
def test_listed_actions_have_the_chances_of_a_plain_masked_pass(tokenizer, policy):
    task = corridor(tokenizer, admissible=True)
    played = play(KEY, policy, task, jnp.arange(2), group_size=4)
    episode = jax.device_get(played[0, 0])
    logits = np.asarray(policy.model(episode.tokens))[0]
    listed = [[*task.encode(move), tokenizer.eos_token_id] for move in MOVES]
    for turn in range(episode.turn_mask.sum()):
        places = np.flatnonzero(episode.action_mask[0] & (episode.turn[0] == turn))
        ids = episode.tokens[0, places].tolist()
        for count, place in enumerate(places):
            open_ = list({x[count] for x in listed if x[:count] == ids[:count]})
            expected = logits[place - 1, ids[count]] - np.logaddexp.reduce(
                logits[place - 1, open_]
            )
            assert episode.log_prob[0, place] == pytest.approx(expected, abs=1e-4)

    given = (
        *split_model(policy.model),
        Batch.of(played, weights=1.0 * played.action_mask),
    )
    packed = PackedLearner(task, imitation_loss).gradients(*given)[0]
    padded = jax.jit(Learner(task, imitation_loss).gradients)(*given)[0]
    np.testing.assert_allclose(
        ravel_pytree(packed)[0], ravel_pytree(padded)[0], atol=2e-3
    )


def test_a_forced_action_runs_no_model(tokenizer, policy):
    class Forced(Corridor):
        def reset(self, seed):
            return super().reset(seed)[0], {"valid_actions": ["go right twice"]}

    task = corridor(tokenizer, make=Forced, admissible=True, max_turns=1)
    probes = Probes(policy, task, jnp.arange(1), group_size=1)
    assert probes.play(KEY).returns == 1 and probes.tokens["play"] == 0


def test_the_global_generator_is_each_episodes_own(tokenizer, policy, made):
    task, before = (
        corridor(tokenizer, make=Draughty, admissible=True),
        random.getstate(),
    )
    probes = Probes(policy, task, jnp.arange(2), group_size=4)
    played = probes.play(KEY)
    assert random.getstate() == before
    for group in jax.device_get(played):
        seed = task.origin(group[0])["seed"]
        first = random.Random(seed).randrange(1000)
        assert all(
            f"Wind {first}." in turn_text(task, x, 0, action=False) for x in group
        )
    charged = dataclasses.replace(played, reward=played.reward - 1)  # As by a KL term.
    forks = probes.fork(KEY, charged, jnp.array([1]))
    assert (forks.reward[:, :, 0, 0] == played.reward[..., 0]).all()


def test_a_replay_that_sees_something_else_is_an_error(tokenizer, policy):
    task = corridor(tokenizer, make=Unseeded, admissible=True)
    probes = Probes(policy, task, jnp.arange(2), group_size=4)
    played = probes.play(KEY)
    with pytest.raises(ValueError, match="did not repeat an episode from its seed"):
        probes.fork(KEY, played, jnp.array([1]))


@pytest.mark.parametrize("copier", ["copy", "clone", "__deepcopy__"])
def test_a_fork_starts_from_the_environments_own_copy(tokenizer, policy, copier):
    calls, copies = [], []

    class Copying(Unseeded):
        def reset(self, seed):
            calls.append("reset")
            return self.describe(), super().reset(seed)[1]

        def step(self, action):
            calls.append("step")
            return super().step(action)

    def copied(self):
        copies.append(twin := copy.copy(self))
        return twin

    deep = copier == "__deepcopy__"
    setattr(Copying, copier, (lambda self, memo: copied(self)) if deep else copied)
    task = corridor(tokenizer, make=Copying, admissible=True)
    probes = Probes(policy, task, jnp.arange(2), group_size=4)
    played = probes.play(KEY)
    assert (calls.count("reset"), calls.count("step")) == (2, played.turn_mask.sum())
    calls.clear()
    forks = probes.fork(jax.random.key(1), played, jnp.array([1]))[:, :, 0]
    assert calls == ["step"] * int(forks.turn_mask[..., 1:].sum())
    shared = played.token_mask & (played.turn < 1)
    assert ((forks.tokens == played.tokens) | ~shared).all()
    assert (forks.returns >= played.reward[..., 0]).all()
    task.close_environments()
    assert all(env.closed for env in copies)


class Modelled(pydantic.BaseModel):
    """It inherits a shallow `copy`, and its `clone` is an action."""

    said: list[str] = []

    def reset(self, seed):
        return "Speak."

    def step(self, action):
        self.said.append(action)
        return "Heard.", float(len(self.said)), False, {}

    def clone(self, url):
        raise AssertionError(url)


@pytest.mark.parametrize(
    "make", [Modelled, type("Git", (Corridor,), {"clone": Modelled.clone})]
)
def test_a_member_that_is_no_deep_copy_is_not_taken_for_one(tokenizer, make):
    task = corridor(tokenizer, make=make, max_turns=2, expert=lambda *_: "go right")
    played = demonstrate(KEY, task, jnp.arange(1), group_size=4)
    assert (played.returns == (3 if make is Modelled else 1)).all()


def test_a_hint_lists_the_guides_actions(tokenizer):
    options = {"action_pattern": "do (.*)", "expert": lambda *_: "Hm, do go right"}
    task = corridor(tokenizer, protocol="lines", max_action_tokens=32, **options)
    guide = jax.device_get(demonstrate(KEY, task.held_out, jnp.array([3]))[0, 0])
    hinted = task.held_out.hint(task.held_out.reset(KEY, 3).state, guide)
    advice = "These actions have solved this task: go right; go right; go right"
    assert task.decode(hinted.tolist()) == f"{advice}\n\nHall 3.\n>"


def test_a_sequence_passes_on_only_its_notes(tokenizer, made):
    replies = [
        "do go right",
        "<think>so</think>Walk right.",
        "do wait",
        "",
        "do go right",
    ]
    options = {"max_turns": 1, "action_pattern": "do (.*)", "protocol": "lines"}
    task = EnvSequence(tokenizer=tokenizer, make=Typed, **options).held_out
    episode = act(task, *(f" {reply}\n" for reply in replies), problem=1)
    assert episode.context.tolist() == [0, 0, 1, 1, 2]
    assert episode.info["rewrites"].tolist() == [0, 1, 0, 1, 0]
    assert episode.reward.tolist() == [0.5, 0, 0, 0, 0.5] and not episode.truncated
    assert episode.info["success"].sum() == pytest.approx(2 / 3)
    assert not episode.info["malformed"].any()
    told = [seen_before(task, episode, turn) for turn in range(1, 5)]
    assert "you succeeded" in told[0] and "you failed" in told[2]
    for prompt in told[1::2]:  # Empty notes leave the old ones.
        assert re.fullmatch(r"Your notes.*:\nWalk right.\n\nHall \d.\n>", prompt)
    assert made[0].steps == ["go right", "wait", "go right"]
    assert made[0].seed % 2 == 1 and 1 < made[0].seed < task.eval_seeds


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("<think>Action: no</think> Action: a\nAction: go right", "go right"),
        (" hm ", "hm"),
    ],
)
def test_the_action_is_taken_out_of_the_reply(tokenizer, made, reply, action):
    options = {"action_pattern": "Action: (.*)", "expert": lambda *_: reply}
    task = corridor(tokenizer, max_turns=1, max_action_tokens=64, **options)
    played = demonstrate(KEY, task, jnp.arange(1))
    assert made[0].steps == [action] and played.info["malformed"] == (action == "hm")


def test_transcripts_are_played_back(tokenizer, tmp_path, made):
    said = [
        ("user", "Dark."),
        ("assistant", "light"),
        ("user", "Lit."),
        ("assistant", "go"),
    ]
    record = {"messages": [{"role": role, "content": text} for role, text in said]}
    files = (write_lines(tmp_path / "shown.jsonl", [record]),)
    task = corridor(tokenizer, protocol="lines", demonstration_files=files)
    episode = demonstrate(KEY, task.for_warm_start, jnp.arange(1))[0, 0]
    assert text_of(task, episode) == "Dark.\n> light\nLit.\n> go\n" and not made


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda *_: ("a", 0), "step must return"),
        (lambda *_: ([1], 0, False, {}), "observation as text"),
        (lambda *_: ("a", float("nan"), False, {}), "finite reward"),
        (lambda *_: 1 / 0, "line .* raised ZeroDivisionError"),
        (lambda *_: time.sleep(3), "took over 0.5 seconds"),
    ],
)
def test_a_faulty_environment_is_named_in_one_line(tokenizer, step, message):
    task = corridor(
        tokenizer, make=type("Faulty", (Corridor,), {"step": step}), timeout=0.5
    )
    with pytest.raises(ValueError, match=message):
        demonstrate(KEY, task, jnp.arange(1))


def test_an_object_stays_on_its_thread_and_is_closed_though_another_fails(
    tokenizer, made
):
    class Bound(Corridor):
        def __init__(self):
            super().__init__()
            self.database = sqlite3.connect(":memory:")

        def describe(self):
            return str(self.database.execute("select 1").fetchone())

        def close(self):
            self.database.close()
            super().close()
            assert self is not made[0]

    with pytest.raises(ValueError, match="raised AssertionError"):
        demonstrate(KEY, corridor(tokenizer, make=Bound), jnp.arange(2), group_size=4)
    deadline = time.monotonic() + 20
    while not all(env.closed for env in made):
        assert time.monotonic() < deadline
    assert [len(env.steps) for env in made] == [3] * 8


def test_a_group_is_alike_though_its_constructor_draws(tokenizer):
    class Drawn(Corridor):
        def __init__(self):
            super().__init__()
            self.describe = str(random.random())[:6].strip

    played = demonstrate(
        KEY, corridor(tokenizer, make=Drawn), jnp.arange(2), group_size=4
    )
    assert (played.tokens == played.tokens[:, :1]).all()


def test_an_action_that_is_cut_off_is_not_taken(tokenizer, made):
    task = corridor(tokenizer, admissible=True)
    task.step(KEY, task.reset(KEY, 0).state, Tokens.of(task.encode("go right")))
    assert not made[0].steps


def test_a_sparse_reward_pays_only_the_turn_that_succeeds(tokenizer):
    for sparse, rewards in {False: [0.5, 0.5, 0.5, 0], True: [0, 0, 1, 0]}.items():
        played = demonstrate(KEY, corridor(tokenizer, sparse=sparse), jnp.arange(1))
        assert played.reward[0, 0].tolist() == rewards


class Unflagged(Corridor):
    def step(self, action):
        *given, info = super().step(action)
        return *given, {"admissible_actions": info["admissible_actions"]}


def test_a_sparse_reward_needs_the_environments_word_for_success(tokenizer):
    short = corridor(tokenizer, make=Unflagged, sparse=True, max_turns=2)
    assert not demonstrate(KEY, short, jnp.arange(1)).reward.any()
    with pytest.raises(ValueError, match="sparse needs one of success"):
        demonstrate(
            KEY, corridor(tokenizer, make=Unflagged, sparse=True), jnp.arange(1)
        )
