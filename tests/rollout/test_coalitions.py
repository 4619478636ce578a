"""Replays of teams, which skip what a change cannot reach."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax import Tokens
from credax.rollout import Policy, Probes, play
from credax.tasks import Crew
from tests.support import tiny_model

KEY = jax.random.key(0)
BRIEFED = {"num_slots": 2, "num_digits": 2, "team_options": {"workers": 2}}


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
