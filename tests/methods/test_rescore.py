import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax import methods
from credax.methods import (
    GRPO,
    IGPO,
    LAPO,
    RLOO,
    GiGPO,
    ShapleyTurns,
)
from credax.rollout import Policy, Probes, demonstrate
from credax.tasks import Hops
from tests.methods.support import (
    POLICY,
    TASK,
    assign,
    close,
    each,
    listed_credit,
    listed_episodes,
    turn_words,
)
from tests.support import Relay, slow_score, small_qa, tiny_model

CASE_KEY = jax.random.key(3)


class Case:
    """Episodes of a task, and a list-by-list version of LAPO's game on them."""

    def __init__(self, task, episodes):
        self.task, self.episodes = task, episodes
        self.model = tiny_model(task.spec.vocab_size)

    def credit(self, method):
        def run(model):
            probes = Probes(Policy(model), self.task, jnp.arange(1), group_size=2)
            return method.credit(CASE_KEY, None, probes, self.episodes), probes.tokens

        return (jax.jit(run) if self.task.jittable else run)(self.model)

    def games(self):
        for index in np.ndindex(self.episodes.truncated.shape):
            episode = jax.device_get(self.episodes[index])
            yield index, episode, np.flatnonzero(episode.info["eligible"]).tolist()

    def sequence(self, episode, removed=(), until=99):
        gold = self.task.gold(self.task.reset(episode.reset_key, episode.problem).state)
        context = episode.tokens[episode.token_mask & (episode.turn == -1)].tolist()
        for turn in range(min(episode.turn_mask.sum(), until)):
            if turn in removed:
                context += gold.blank.tolist()
            elif not episode.info["answered"][turn]:
                context += episode.tokens[episode.turn == turn].tolist()
        return context + gold.lead_in.tolist(), gold.answer.tolist()

    def worth(self, episode, **changes):
        context, answer = self.sequence(episode, **changes)
        return slow_score(self.model, context, answer) / len(answer)


class Clumsy(Hops):
    """Its demonstrator writes some malformed turns, which are not eligible."""

    def demonstrate(self, key, state):
        action = super().demonstrate(key, state)
        slips = jax.random.bernoulli(jax.random.fold_in(key, 9), 0.3)
        return action._replace(ids=jnp.where(slips, 0, action.ids))


@pytest.fixture(scope="module", params=["tokens", "text"])
def case(request, tokenizer):
    if request.param == "text":
        task, problems, shape = small_qa(tokenizer), jnp.arange(2), (1, 2)
    else:
        task, problems, shape = (
            Clumsy(max_searches=3, haste=0.2),
            jnp.arange(12),
            (3, 4),
        )
    episodes = demonstrate(CASE_KEY, task, problems)
    return Case(task, jax.tree.map(lambda x: x.reshape(*shape, *x.shape[2:]), episodes))


@pytest.mark.slow
def test_lapo_blanks_each_eligible_turn(case):
    credit, _ = case.credit(LAPO(weight=0.3))
    gains = np.zeros(case.episodes.turn_mask.shape)
    for index, episode, players in case.games():
        for turn in players:
            gains[index][turn] = case.worth(episode) - case.worth(
                episode, removed=[turn]
            )
    assert np.abs(gains).max() > 0.01
    np.testing.assert_allclose(credit.evidence["gain"], gains, atol=1e-4)
    episodes = case.episodes
    expected = credax.lapo_advantages(
        episodes.returns,
        gains,
        episodes.info["eligible"],
        episodes.turn_mask,
        weight=0.3,
    )
    np.testing.assert_allclose(credit.turn_credit, expected, atol=2e-3)
    np.testing.assert_allclose(
        credit.advantages, episodes.to_tokens(expected), atol=2e-3
    )


def test_forward_gains_compare_successive_prefixes(case):
    gains = case.credit(LAPO(direction="forward"))[0].evidence["gain"]
    for index, episode, players in case.games():
        expected = np.zeros(len(episode.turn_mask))
        for turn in players:
            expected[turn] = case.worth(episode, until=turn + 1) - case.worth(
                episode, until=turn
            )
        np.testing.assert_allclose(gains[index], expected, atol=1e-4)


@pytest.mark.slow
def test_shapley_averages_over_orders_of_the_eligible_turns(case):
    gains = case.credit(ShapleyTurns())[0].evidence["gain"]
    for index, episode, players in case.games():
        expected, orders = (
            np.zeros(len(episode.turn_mask)),
            list(itertools.permutations(players)),
        )
        for order in orders:
            worth = [
                case.worth(episode, removed=order[n:]) for n in range(len(order) + 1)
            ]
            expected[list(order)] += np.diff(worth) / len(orders)
        np.testing.assert_allclose(gains[index], expected, atol=1e-4)


def test_the_probe_counts_only_what_it_reads(case):
    sequences = [
        tuple(itertools.chain(*case.sequence(episode, removed=[turn])))[:-1]
        for _, episode, players in case.games()
        for turn in [None, *players]
    ]
    prefixes = {s[: n + 1] for s in sequences for n in range(len(s))}
    expected = sum(map(len, sequences)) if case.task.jittable else len(prefixes)
    assert case.credit(LAPO())[1] == {"rescore": expected}


@pytest.mark.parametrize(
    ("method", "rule"),
    [(GRPO(), credax.grpo_advantages), (RLOO(), credax.rloo_advantages)],
)
def test_baselines_count_each_episode_once_with_all_its_rewards(case, method, rule):
    mask = case.episodes.turn_mask
    reward = jnp.where(mask, jax.random.normal(CASE_KEY, mask.shape), 99)
    episodes = dataclasses.replace(case.episodes, reward=reward)
    credit = method.credit(CASE_KEY, None, None, episodes)
    by_episode = rule(np.sum(reward, -1, where=mask))[..., None]
    np.testing.assert_allclose(credit.turn_credit, mask * by_episode, atol=1e-5)
    np.testing.assert_allclose(
        credit.advantages, episodes.action_mask * by_episode[..., None], atol=1e-5
    )


def test_a_task_that_does_not_fit_is_refused():
    with pytest.raises(
        ValueError, match="LAPO needs a task with gold, which Relay lacks"
    ):
        LAPO().check(Relay())
    gilded = type("Gilded", (Relay,), {"gold": Hops.gold})
    with pytest.raises(ValueError, match="info to have answered, eligible"):
        LAPO().check(gilded())
    with pytest.raises(
        ValueError, match="at most 10 turns, but the task has 21; use lapo"
    ):
        ShapleyTurns().check(Hops(max_searches=20))


def test_gigpo_groups_the_turns_that_follow_the_same_observation():
    played = jax.device_get(listed_episodes())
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
    close(listed_credit(GiGPO(weight=2))[0].turn_credit, expected)


def test_igpo_is_fed_the_forward_gains():
    forward = listed_credit(LAPO(direction="forward"))[0].evidence["gain"]
    played, result = listed_episodes(), listed_credit(IGPO(kind="log_prob"))[0]
    close(np.where(played.info["eligible"], result.evidence["gain"], 0), forward)
    close(
        result.turn_credit,
        credax.igpo_advantages(played.returns, forward, played.turn_mask),
    )


@pytest.mark.slow
def test_taspo_scores_each_action_after_another_successs_hint(episodes):
    episodes = episodes[:3]
    credit, tokens = assign(methods.TASPO(), episodes)
    shifts, read = np.full(episodes.turn_mask.shape, np.nan), 0
    returns, turns = np.asarray(episodes.returns), episodes.turn_mask.sum(-1).tolist()
    for (group, own), episode in each(episodes):
        others = [i for i in range(8) if i != own and returns[group, i]]
        if not others or returns[group].all():
            continue
        guide = jax.device_get(
            episodes[group, min(others, key=turns[group].__getitem__)]
        )
        kept = guide.info["useful"] | guide.info["answered"]
        words = ["hint"] + [w[1] for w, k in zip(turn_words(guide), kept) if k]  # noqa: B905
        hint, ids = list(map(TASK.vocabulary.index, words)), episode.tokens[0].tolist()
        read += len(hint) + episode.token_mask.sum()
        for turn in range(turns[group][own]):
            before, action = ids[: 3 + 5 * turn], ids[3 + 5 * turn :][:2]
            scores = [slow_score(POLICY.model, x + before, action) for x in (hint, [])]
            shifts[group, own, turn] = (scores[0] - scores[1]) / 2
    assert np.nanmax(np.abs(shifts)) > 0.01 and tokens == {"rescore": read}
    np.testing.assert_allclose(
        credit.evidence["shift"], np.nan_to_num(shifts), atol=1e-4
    )
    expected = credax.taspo_advantages(returns, shifts, episodes.turn_mask)
    np.testing.assert_allclose(credit.turn_credit, expected, atol=1e-3)

    by_token, _ = assign(methods.TASPO(per_token=True), episodes)
    assert np.abs(by_token.advantages - credit.advantages).max() > 0.01
    np.testing.assert_allclose(
        by_token.advantages.sum(-1), credit.advantages.sum(-1), atol=1e-4
    )
