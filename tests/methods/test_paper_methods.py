"""Each paper's method against evidence that is gathered here, list by list."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax
from credax import Tokens, methods
from credax.judges import ExactJudge
from credax.methods._outcome import _solvers
from credax.rollout import Policy, Probes, demonstrate
from credax.tasks import Hops, Spec, Step, Task
from tests.support import slow_score, tiny_model

pytestmark = pytest.mark.slow

KEY = jax.random.key(1)
TASK = Hops(max_searches=4, hint_rate=0.5)
POLICY = Policy(tiny_model(TASK.spec.vocab_size, num_layers=1))


@pytest.fixture(scope="module")
def episodes():
    def run(key):
        played = demonstrate(key, TASK, jnp.arange(6), group_size=8)
        scores = POLICY.score_actions(played)
        return dataclasses.replace(played, log_prob=scores.log_prob)

    return jax.jit(run)(KEY)


def assign(method, episodes, task=TASK, policy=POLICY, probes=Probes, judge=None):
    def run(policy, episodes):
        own = probes(policy, task, episodes.problem[:, 0], group_size=8, judge=judge)
        return method.credit(KEY, method.init(KEY, policy), own, episodes), own.tokens

    return jax.device_get(jax.jit(run)(policy, episodes))


def each(episodes):
    on_host = jax.device_get(episodes)
    return ((index, on_host[index]) for index in np.ndindex(on_host.truncated.shape))


def turn_words(episode):
    for turn in range(episode.turn_mask.sum()):
        yield TASK.decode(episode.tokens[episode.turn == turn]).split()


def standardised(rewards):
    centred = rewards - rewards.mean(-1, keepdims=True)
    return (centred / (rewards.std(-1, keepdims=True) + 1e-6))[..., None]


def test_iapo_reads_the_graph_that_the_transcript_shows(episodes):
    size = TASK.spec.max_turns
    support, harm = np.zeros((2, 6, 8, size, size), bool)
    prompted = np.zeros((6, 8, size))
    for index, episode in each(episodes):
        start, true, false = TASK.vocabulary[episode.tokens[0, 1]], {}, {}
        for turn, (_, entity, *heard) in enumerate(turn_words(episode)):
            prompted[index][turn] = entity == start
            if entity in true:
                support[index][true[entity], turn] = True
            elif entity in false and entity != start:
                harm[index][false[entity], turn] = True
            if heard:
                link = heard[0] == "fact" and heard[1] != "aside"
                (true if link else false).setdefault(heard[2], turn)
    assert support.any() and harm.any()
    expected = credax.iapo_advantages(
        episodes.returns, 2 * episodes.turn_mask, support, harm, user_inputs=prompted
    )
    credit, _ = assign(methods.IAPO(), episodes)
    np.testing.assert_allclose(credit.turn_credit, expected, atol=1e-5)


@dataclasses.dataclass(frozen=True)
class FailsOnFirstTurns(ExactJudge):
    def decide(self, key, task, trajectory, criterion, where):
        verdicts = super().decide(key, task, trajectory, criterion, where)
        failed = where & (jnp.arange(where.shape[-1]) == 0)
        return dataclasses.replace(verdicts, failed=failed)


def test_iapo_falls_back_to_grpo_when_the_judge_fails(episodes):
    credit, _ = assign(methods.IAPO(), episodes, judge=FailsOnFirstTurns())
    expected = episodes.turn_mask * standardised(np.asarray(episodes.returns))
    np.testing.assert_allclose(credit.turn_credit, expected, atol=1e-5)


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


@dataclasses.dataclass(frozen=True)
class Gate(Task):
    """Four binary actions. The first and third must be 1; a coin is paid at the end."""

    coin: float = 0.0

    @property
    def spec(self):
        return Spec(vocab_size=2, max_turns=4, max_action_tokens=1, max_length=6)

    def reset(self, key, problem):
        return Step(state=(jnp.int32(0), jnp.bool(True)), observation=Tokens.of([0]))

    def step(self, key, state, action):
        turn, open_ = state
        open_ &= (turn % 2 == 1) | (action.ids[0] == 1)
        won = (turn == 3) & open_
        return Step(
            state=(turn + 1, open_),
            observation=Tokens.of([]),
            reward=won + self.coin * (turn == 3) * jax.random.bernoulli(key),
            done=turn == 3,
            info={"success": won, "useful": turn == 2},
        )


def uniform_play(task, groups):
    policy = Policy(tiny_model(2, num_layers=1), temperature=1e6)
    play = jax.jit(
        lambda p: Probes(p, task, jnp.arange(groups), group_size=8).play(KEY)
    )
    return policy, play(policy)


@pytest.mark.parametrize("proposer", ["judge", "departure", "random"])
def test_prover_pays_a_segment_what_it_adds_to_the_chance_of_success(proposer):
    policy, played = uniform_play(Gate(), 128)
    method = methods.ProVer(proposer=proposer, continuations=32)
    credit, tokens = assign(method, played, Gate(), policy)
    wins, bonus = np.asarray(played.returns), credit.evidence["bonus"]
    eligible = (wins.sum(-1) >= 1) & (wins.sum(-1) <= 3)
    of_source = bonus[np.arange(128), wins.argmax(-1)][eligible]
    assert bonus.sum() == pytest.approx(of_source.sum()) and not of_source[:, 3].any()
    assert tokens["fork"] <= eligible.sum() * 64 * 5
    centred = wins - wins.mean(-1, keepdims=True)
    np.testing.assert_allclose(
        credit.turn_credit, centred[..., None] + bonus, atol=1e-6
    )

    # The values before the four turns of a success are 1/4, 1/2, 1/2 and 1.
    paid = [tuple(np.flatnonzero(row)) for row in of_source]
    worth = {(0,): 0.25, (2,): 0.5, (0, 1): 0.25, (1, 2): 0.5, (0, 1, 2): 0.75}
    wanted = {"judge": [(2,)], "departure": [(0,)], "random": list(worth)}[proposer]
    for segment in wanted:
        sizes = of_source[[turns == segment for turns in paid]].max(-1)
        assert sizes.mean() == pytest.approx(worth[segment], abs=0.08)
    assert proposer == "random" or {len(turns) for turns in paid} <= {0, 1}


def test_counterfactual_shapley_cancels_luck_only_when_it_is_shared():
    task = Gate(coin=1.0)
    policy, played = uniform_play(task, 1024)
    won = np.asarray(played.info["success"].any(-1))
    lucky = np.asarray(played.returns) - won == 1

    def mean_values(luck):
        method = methods.CounterfactualShapley(luck=luck, gamma=1, samples=2)
        credit, _ = assign(method, played, task, policy)
        assert np.std(credit.turn_credit) == pytest.approx(1, abs=1e-3)
        shares = credit.evidence["shapley"]
        return shares[won & lucky].mean(0), shares[won & ~lucky].mean(0)

    for values in mean_values("shared"):
        np.testing.assert_allclose(values, [0.375, 0, 0.375, 0], atol=0.06)
    # Redrawing all four repeats the episode once in 16, and else loses half a coin.
    # The four share that alike.
    high, low = mean_values("fresh")
    np.testing.assert_allclose(high - low, 15 / 64, atol=0.12)


def test_capf_lowers_the_credit_of_turns_up_to_a_check():
    task = Hops(feedback=True, draft_rate=1.0)
    played = jax.jit(lambda k: demonstrate(k, task, jnp.arange(4), group_size=8))(KEY)
    credit, _ = assign(methods.CAPF(retention=0.5), played, task)
    means, attenuated = played.returns.mean(-1), 0
    for index, episode in each(played):
        verbs = task.decode(episode.tokens[episode.action_mask][::2]).split()
        for turn in range(len(verbs)):
            kept = episode.returns * 0.5 ** verbs[turn:].count("check")
            attenuated += 0 < kept < 1
            assert credit.turn_credit[index][turn] == pytest.approx(
                kept - means[index[0]]
            )
    assert attenuated


def test_spader_pays_for_the_first_sight_of_the_answer(episodes):
    method = methods.SPADER(cost=0.1)
    rewards = assign(method, episodes)[0].evidence["turn reward"]
    first = np.zeros(rewards.shape)
    for index, episode in each(episodes):
        link = ["fact", TASK.vocabulary[episode.tokens[0, 2]]]
        sightings = [words[2:4] == link for words in turn_words(episode)]
        first[index][np.argmax(sightings)] = any(sightings)
    worth = 1 + 4 * np.exp(1 - first.sum((1, 2), keepdims=True))
    expected = first * worth - 0.1 * episodes.info["eligible"] + episodes.reward
    assert first.any()
    np.testing.assert_allclose(rewards, expected, atol=1e-5)


def test_abseeker_scores_finds_and_answers_and_a_noisy_judge_errs(episodes):
    info, mask = jax.device_get((episodes.info, episodes.turn_mask))
    scores = np.where(info["answered"], 2 * info["success"], 1 + 0.8 * info["useful"])
    credit, _ = assign(methods.ABSeeker(), episodes)
    np.testing.assert_allclose(
        credit.turn_credit, credax.abseeker_advantages(scores, mask), atol=1e-5
    )
    noisy = assign(methods.ABSeeker(noise=0.3), episodes)[0].evidence["score"]
    wrong = ~np.isclose(noisy, scores * mask)
    assert wrong[info["eligible"]].mean() == pytest.approx(0.3, abs=0.12)
    assert not wrong[~info["eligible"]].any()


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


@dataclasses.dataclass(frozen=True)
class LikesAnswers(ExactJudge):
    def decide(self, key, task, trajectory, criterion, where):
        verdicts = super().decide(key, task, trajectory, criterion, where)
        if criterion.fact != "grade":
            return verdicts
        grade = 3 if "its answering" in criterion.question else 1
        return dataclasses.replace(verdicts, choice=grade * where)


def test_scribe_grades_each_turn_by_its_own_skills_rubric(episodes):
    credit, _ = assign(methods.SCRIBE(), episodes, judge=LikesAnswers())
    expected = episodes.turn_mask + 2 * episodes.info["answered"]
    np.testing.assert_array_equal(credit.evidence["grade"], expected)


def test_searchart_drops_tied_groups_from_the_loss(episodes):
    tied = episodes[np.arange(6)[:, None], np.arange(8) * (np.arange(6)[:, None] > 0)]
    weights = assign(methods.SearchArt(), tied)[0].weights
    assert not weights[0].any() and weights[1:].any((1, 2, 3)).all()
    assert weights.sum() == pytest.approx(int(tied.action_mask.sum()), rel=1e-4)


class PerfectReader(Probes):
    """Stands in for a policy that knows the answer if its context holds it."""

    def rescore(self, contexts, targets, where=True):
        holds = (contexts.ids == targets.ids).any(-1, where=contexts.mask)
        return jnp.where(holds, 0.0, -5.0)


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


def test_a_label_of_the_wrong_shape_is_refused():
    [criterion] = methods.ABSeeker(label="uses").criteria
    with pytest.raises(ValueError, match="uses must be one number for each turn"):
        ExactJudge().check(TASK, criterion)


def test_the_reader_sees_the_prompt_the_evidence_and_the_lead_in(episodes):
    probes = Probes(POLICY, TASK, jnp.arange(6), group_size=1)
    chances = jax.jit(lambda e: _solvers.chance_given_evidence(probes, e))(episodes)
    start = TASK.reset(episodes.reset_key[0, 0], 0)
    gold = TASK.gold(start.state)
    parts = start.observation, TASK.evidence(start.state), gold.lead_in
    context = [index for part in parts for index in part.tolist()]
    expected = slow_score(POLICY.model, context, gold.answer.tolist())
    assert np.log(chances[0]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (
            methods.TASPO(),
            r"with hint, which Hops lacks \(set task_options.hint_rate\)",
        ),
        (
            methods.CAPF(),
            r"with feedback, which Hops lacks \(set task_options.feedback",
        ),
        (methods.S3R1(filter=True), "filters a pool of problems, but Hops invents"),
    ],
)
def test_a_task_without_what_the_paper_needs_is_refused(method, message):
    with pytest.raises(ValueError, match=message):
        method.check(Hops())
