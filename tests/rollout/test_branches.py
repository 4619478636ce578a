import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax import Tokens
from credax.rollout import Policy, Probes, play
from credax.tasks import Crew, Hops
from tests.support import Relay, prefixes, small_qa, tiny_model

KEY = jax.random.key(0)
BRIEFED = {"num_slots": 2, "num_digits": 2, "team_options": {"workers": 2}}


@pytest.mark.slow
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
        before = np.arange(task.spec.max_turns) < turns[:, None]
        assert not np.asarray(values != original.info[fact])[:, :, before].any()
    np.testing.assert_array_equal(forks.tokens[:, :, -1], played.tokens)
    assert (forks.tokens[:, :, 1] != forks.tokens[:, :, 2]).any()
    if name == "team":
        assert (forks.info["luck"][:, :, 1, 1] != played.info["luck"][..., 1]).all()

    anew = turns < played.turn_mask.sum(-1, keepdims=True)
    if name == "team":  # 3 tokens are read once for all forks, and the rest by each.
        assert spent["fork"] == 16 * (3 + 6 + 5 + 5 + 2)
    elif name == "hops":
        assert spent["fork"] == forks.token_mask[anew].sum()
    else:
        assert_only_new_tokens_were_read(spent["fork"], played, forks)


def assert_only_new_tokens_were_read(spent, played, branches):
    def read(episodes):
        rows = (
            np.reshape(x, (-1, x.shape[-1]))
            for x in (episodes.tokens, episodes.action_mask)
        )
        return prefixes(
            ids[: np.flatnonzero(acted)[-1]].tolist()
            for ids, acted in zip(*rows, strict=True)
        )

    # The token before a branch is run again, for its output.
    assert 0 <= spent - len(read(branches) - read(played)) <= branches.problem.size


def replayed(task, group_size=8, **masks):
    def run(policy):
        probes = Probes(policy, task, jnp.arange(2), group_size=group_size)
        played = probes.play(jax.random.key(0))
        replays = probes.replay(jax.random.key(1), played, **masks)
        return played, replays, policy.score_actions(replays).log_prob, probes.tokens

    policy = Policy(tiny_model(task.spec.vocab_size, num_layers=1))
    played, replays, log_prob, spent = (jax.jit(run) if task.jittable else run)(policy)
    np.testing.assert_allclose(replays.log_prob, log_prob, atol=1e-4)
    return played, replays, spent["replay"]


@pytest.mark.slow
def test_fresh_luck_starts_with_the_first_action_that_differs():
    played, replays, _ = replayed(
        Relay(chatter=1), 32, redrawn=[[False, True, False]], fresh_luck=True
    )
    actions = [e.actions(1)[0].ids[..., 1, 0] for e in (played, replays[:, :, 0])]
    differs = np.asarray(actions[0] != actions[1])
    new_luck = replays.info["luck"][:, :, 0] != played.info["luck"]
    assert differs.any() and not differs.all()
    np.testing.assert_array_equal(new_luck, differs[..., None] & (np.arange(3) > 0))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hops", "text"])
def test_a_replay_changes_only_the_chosen_turn_and_what_follows(name, tokenizer):
    task = Hops(num_entities=5, max_hops=2, max_searches=2)
    task = task if name == "hops" else small_qa(tokenizer)
    second = [False, True, False]
    played, replays, spent = replayed(
        task,
        4 if task.jittable else 1,
        silenced=[[False] * 3, second, [False] * 3],
        redrawn=[[False] * 3, [False] * 3, second],
    )
    width = task.spec.max_action_tokens
    before, after = played.actions(width)[0], replays.actions(width)[0]
    reached = played.turn_mask[..., 1]

    np.testing.assert_array_equal(replays.tokens[:, :, 0], played.tokens)
    assert (after.ids[..., 0, :] == before.ids[:, :, None, 0]).all()
    assert reached.any() and not after.length[:, :, 1, 1].any()
    assert (after.ids[:, :, 2, 1] != before.ids[:, :, 1])[reached].any()
    if name == "hops":
        assert spent == replays.token_mask[:, :, 1:][reached].sum()
    else:
        assert_only_new_tokens_were_read(spent, played, replays)


@pytest.mark.slow
def test_silencing_an_agent_leaves_the_others_luck_alone():
    played, replays, _ = replayed(
        Relay(chatter=1),
        silenced=[[True, False, False], [False] * 3, [False] * 3],
        silenced_roles=[[False, False], [True, False], [False, True]],
    )
    assert (replays.info["luck"] == played.info["luck"][:, :, None]).all()
    written = replays.action_mask.sum(-1)  # By the sender and by the receiver.
    assert (written == np.array([[1, 1], [0, 1], [2, 0]])).all()

    # A receiver that hears the same message again makes the same guess.
    before, after = played.actions(1)[0].ids, replays.actions(1)[0].ids[:, :, 0]
    same = (before == after)[..., 0]
    assert same[..., 1].mean() > 0.5 and same[..., 2][same[..., 1]].all()


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({}, "at least one of silenced"),
        ({"silenced": [True, False]}, r"silenced must have shape \[M, 2\]"),
        ({"redrawn": np.eye(3)}, r"redrawn must have shape \[M, 2\]"),
        ({"redrawn": np.eye(2), "silenced": np.eye(2)[:1]}, "one M for all"),
    ],
)
def test_masks_of_the_wrong_shape_are_refused(masks, message):
    with pytest.raises(ValueError, match=message):
        replayed(Relay(), **masks)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gagged(Crew):
    """The slow reference: plays from the start, and never hears one worker."""

    def step(self, key, state, action):
        heard = self._of_turn("role", state.turn) != 1
        return super().step(key, state, Tokens(action.ids, action.length * heard))


@pytest.mark.slow
@pytest.mark.parametrize(("searches", "own"), [(0, ()), (1, (0, 2))])
def test_silencing_an_agent_is_playing_without_it(searches, own):
    options = BRIEFED | {"team_options": {"workers": 2, "searches": searches}}
    task, problems = Crew(**options), jnp.arange(4)
    shared, *others = (
        tiny_model(task.spec.vocab_size, seed, num_layers=1) for seed in range(3)
    )
    policy = Policy(shared, own=dict(zip(own, others, strict=False)))

    @jax.jit
    def run():
        probes = Probes(policy, task, problems, group_size=8)
        played = probes.play(KEY)
        masks = credax.shapley_plan(3).masks
        replays = probes.replay(KEY, played, silenced_roles=~masks)
        index = (masks == jnp.array([True, False, True])).all(-1).argmax()
        scores = policy.score_actions(played, roles=task.spec.roles).log_prob
        return played, replays[:, :, index], scores

    played, replayed, scores = run()
    slow = jax.jit(
        lambda: play(KEY, policy, Gagged(**options), problems, group_size=8)
    )()
    for name in ("tokens", "log_prob"):
        new, old = (getattr(x, name)[..., ::2, :] for x in (replayed, slow))
        np.testing.assert_allclose(new, old, atol=1e-4)
    assert not replayed.action_mask[..., 1, :].any()
    assert (replayed.returns == slow.returns).all()
    assert (replayed.returns != played.returns).any()
    np.testing.assert_allclose(scores, played.log_prob, atol=1e-4)


@pytest.mark.slow
def test_only_what_follows_from_a_silence_is_paid_for():
    task = Crew(**BRIEFED)
    policy = Policy(tiny_model(task.spec.vocab_size, num_layers=1))

    @jax.jit
    def run(silenced):
        probes = Probes(policy, task, jnp.arange(4), group_size=4)
        played = probes.play(KEY)
        replays = probes.replay(KEY, played, silenced_roles=silenced)[:, :, 0]
        return played, replays, probes.tokens["replay"]

    played, replays, spent = run(jnp.array([[False, True, False]]))
    changed = (replays.tokens != played.tokens)[..., 0, :].any(-1)
    assert 0 < changed.sum() < changed.size  # A worker who only passes is not missed.
    assert spent == replays.token_mask[..., 0, :].sum(where=changed[..., None])
    assert run(jnp.array([[True, False, False]]))[2] == 0
