import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import methods
from credax.methods._outcome import _pool_filters
from credax.rollout import Policy, Probes
from credax.tasks import Hops
from tests.methods.support import (
    KEY,
    POLICY,
    TASK,
    assign,
    standardised,
)
from tests.support import slow_score, tiny_model


class PerfectReader(Probes):
    """Stands in for a policy that knows the answer if its context holds it."""

    def rescore(self, contexts, targets, where=True):
        holds = (contexts.ids == targets.ids).any(-1, where=contexts.mask)
        return jnp.where(holds, 0.0, -5.0)


@pytest.mark.parametrize(
    ("method", "weights"),
    [
        (methods.SCRIBE(), (0.7, 0.3, 0)),
        (methods.SCRIBE(rubrics={"work": "3 if good."}), (0.7, 0.3, 0)),
        (methods.S3R1(), (0.5, 0, 0.5)),
        (methods.SearchArt(), (1, 0, 0.2)),
    ],
)
def test_rewards_mix_the_outcome_with_grades_or_recall(episodes, method, weights):
    info, mask = jax.device_get((episodes.info, episodes.turn_mask))
    hops = np.asarray(episodes.tokens[..., 0, 2]) - TASK.vocabulary.index("hop1") + 1
    parts = [episodes.returns, info["grade"].mean(-1, where=mask) / 3]
    rewards = np.tensordot(weights, [*parts, info["useful"].sum(-1) / hops], 1)
    credit, _ = assign(method, episodes)
    np.testing.assert_allclose(
        credit.turn_credit, mask * standardised(rewards), atol=1e-4
    )


def test_searchart_pays_for_an_episode_without_a_malformed_turn(episodes):
    sloppy = jnp.zeros_like(episodes.turn_mask).at[:, 0, 0].set(True)
    changed = dataclasses.replace(
        episodes, reward=0 * episodes.reward, info=episodes.info | {"malformed": sloppy}
    )
    credit, _ = assign(methods.SearchArt(step_weight=0), changed)
    expected = episodes.turn_mask * standardised(1.0 * (np.arange(8) > 0))
    np.testing.assert_allclose(credit.turn_credit, expected, atol=1e-3)


def test_searchart_drops_tied_groups_from_the_loss(episodes):
    tied = episodes[np.arange(6)[:, None], np.arange(8) * (np.arange(6)[:, None] > 0)]
    weights = assign(methods.SearchArt(), tied)[0].weights
    assert not weights[0].any() and weights[1:].any((1, 2, 3)).all()
    assert weights.sum() == pytest.approx(int(tied.action_mask.sum()), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [methods.S3R1, methods.SearchArt])
def test_the_filters_drop_unanswerable_questions_and_searchart_shortcuts(cls):
    flaws = {"shortcut_rate": 0.3, "unanswerable_rate": 0.3, "rumour_rate": 0}
    task = Hops(pool_size=40, haste=0.1, distraction=0, **flaws)
    problems = jnp.arange(40)
    state = jax.vmap(task.reset)(jax.random.split(KEY, 40), problems).state
    policy = Policy(tiny_model(task.spec.vocab_size, num_layers=1))
    kept = jax.jit(
        lambda: cls().select(KEY, PerfectReader(policy, task, problems, group_size=1))
    )()
    # This policy seldom solves even a shortcut, so S³-R1 does not find it too easy.
    dropped = (state.gap >= 0) | ((state.hops == 0) & (cls is methods.SearchArt))
    assert 5 < dropped.sum() < 35 and kept.tolist() == (~dropped).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "knows_all", "wins", "kept"),
    [
        (methods.SearchArt, False, 4, True),
        (methods.SearchArt, False, 5, False),
        (methods.SearchArt, True, 0, False),
        (methods.S3R1, True, 7, True),
        (methods.S3R1, True, 8, False),
    ],
)
def test_the_filters_drop_what_is_too_easy(episodes, cls, knows_all, wins, kept):
    class Scripted(PerfectReader):
        def play(self, key, group_size):
            success = (jnp.arange(8) < wins)[:, None] & episodes.info["answered"]
            return dataclasses.replace(episodes, info={"success": success})

        def rescore(self, *arguments):
            return super().rescore(*arguments) * (not knows_all)

    task = Hops(rumour_rate=0, miss_rate=0, haste=0, distraction=0)
    probes = Scripted(POLICY, task, jnp.arange(6), group_size=1)
    assert cls().select(KEY, probes).tolist() == [kept] * 6


def test_the_reader_sees_the_prompt_the_evidence_and_the_lead_in(episodes):
    probes = Probes(POLICY, TASK, jnp.arange(6), group_size=1)
    chances = jax.jit(lambda e: _pool_filters.chance_given_evidence(probes, e))(
        episodes
    )
    start = TASK.reset(episodes.reset_key[0, 0], 0)
    gold = TASK.gold(start.state)
    parts = start.observation, TASK.evidence(start.state), gold.lead_in
    context = [index for part in parts for index in part.tolist()]
    expected = slow_score(POLICY.model, context, gold.answer.tolist())
    assert np.log(chances[0]) == pytest.approx(expected, abs=1e-4)
