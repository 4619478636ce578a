import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import Tokens
from credax.rollout import demonstrate
from credax.tasks import Hops

KEY = jax.random.key(0)
LABELS = ("success", "answered", "eligible")
LABELS += ("useful", "redundant", "misleading", "useless")


SURE = {"min_hops": 2, "max_hops": 2, "rumour_rate": 0, "miss_rate": 0}


class Episode:
    """Plays `hops` in words."""

    def __init__(self, **options):
        self.task = Hops(
            **({"min_hops": 3, "rumour_rate": 0, "miss_rate": 0} | options)
        )
        self.last = self.task.reset(KEY, 0)
        self.chain = self.task.decode(self.last.state.chain.tolist()).split()

    def say(self, text):
        ids = jnp.array([self.task.vocabulary.index(word) for word in text.split()])
        self.last = self.task.step(
            KEY, self.last.state, Tokens(jnp.resize(ids, 2), len(ids))
        )
        return self.heard, {name for name in LABELS if self.last.info[name]}

    @property
    def heard(self):
        return self.task.decode(self.last.observation.tolist())


def test_following_the_chain():
    episode = Episode()
    a, b, c, d, *_ = episode.chain
    assert episode.heard == f"ask {a} hop3"
    assert episode.say(f"search {a}") == (f"fact hop1 {b}", {"eligible", "useful"})
    assert episode.say(f"search {a}") == (f"fact hop1 {b}", {"eligible", "redundant"})
    assert episode.say(f"search {b}") == (f"fact hop2 {c}", {"eligible", "useful"})
    assert episode.say(f"search {c}") == (f"fact hop3 {d}", {"eligible", "useful"})
    assert episode.say(f"answer {d}") == ("", {"answered", "success"})
    assert episode.last.reward == 1 and episode.last.done


def test_searches_that_do_not_help():
    episode = Episode()
    heard, facts = episode.say(f"search {episode.chain[2]}")
    assert heard.startswith("fact aside") and heard.split()[2] not in episode.chain[:4]
    assert facts == {"eligible", "useless"}
    assert episode.say("ask ask") == ("nothing nothing nothing", set())
    assert episode.say(f"answer {episode.chain[0]}") == ("", {"answered"})

    episode = Episode(rumour_rate=1)
    heard, facts = episode.say(f"search {episode.chain[0]}")
    assert heard.startswith("rumour hop1") and heard.split()[2] != episode.chain[1]
    assert facts == {"eligible", "misleading"}


def test_a_search_in_the_last_turn_is_not_run():
    episode = Episode(max_searches=3)
    results = [episode.say(f"search {episode.chain[0]}") for _ in range(4)]
    assert "eligible" in results[2][1]
    assert results[3] == ("", set()) and not episode.last.done


def test_a_careful_demonstrator_succeeds_as_often_as_the_odds_say():
    task = Hops(min_hops=3, haste=0, distraction=0, gullibility=0)
    episodes = jax.jit(lambda: demonstrate(KEY, task, jnp.arange(4000)))()
    three_of_five = 0.8**5 + 5 * 0.8**4 * 0.2 + 10 * 0.8**3 * 0.2**2
    assert episodes.returns.mean() == pytest.approx(three_of_five, abs=0.015)


def test_the_default_demonstrator_is_poor_and_the_prompt_gives_nothing_away():
    task = Hops()
    episodes = jax.jit(lambda: demonstrate(KEY, task, jnp.arange(4000)))()[:, 0]
    assert 0.15 < episodes.returns.mean() < 0.4
    assert all(
        episodes.info[name].any() for name in ("redundant", "useless", "misleading")
    )
    answers = jax.vmap(lambda key: task.gold(task.reset(key, 0).state).answer.ids[0])(
        episodes.reset_key
    )
    first = episodes.tokens[:, 0, 1]
    assert len(np.unique(answers[first == first[0]])) == task.num_entities - 1


def test_terse_searches_are_one_token_and_links_can_be_paid():
    episode = Episode(terse=True, link_reward=0.25)
    a, b, *_ = episode.chain
    assert episode.say(f"search {a}") == ("nothing nothing nothing", set())
    assert episode.say(a) == (f"fact hop1 {b}", {"eligible", "useful"})
    assert episode.last.reward == 0.25

    shown = jax.jit(lambda: demonstrate(KEY, episode.task, jnp.arange(64)))()
    lengths = shown.to_turns(shown.action_mask)
    np.testing.assert_array_equal(
        lengths, shown.info["eligible"] + 2 * shown.info["answered"]
    )


class Game:
    """Plays words, in which `c0`, `c1`, ... stand for the chain's entities."""

    def __init__(self, task, problem=0):
        self.task, self.turn = task, 0
        start = task.reset(KEY, jnp.int32(problem))
        self.state, self.legal, self.step = start.state, start.legal, jax.jit(task.step)
        self.words = list(task.vocabulary)
        for place, entity in enumerate(self.state.chain.tolist()):
            self.words[entity] = f"c{place}"

    def read(self, tokens):
        return " ".join(self.words[index] for index in tokens.tolist())

    def play(self, text):
        ids = [self.words.index(word) for word in text.split()]
        action = Tokens.of(ids, self.task.spec.max_action_tokens)
        self.turn += 1
        self.last = self.step(jax.random.key(self.turn), self.state, action)
        self.state, self.info = self.last.state, jax.device_get(self.last.info)
        return self.read(self.last.observation)


def demonstrations(task, count):
    run = jax.jit(lambda key: demonstrate(key, task, jnp.arange(count)))
    return jax.device_get(run(KEY)[:, 0])


def test_the_graph_says_which_turn_named_the_entity_and_grades_ignore_luck():
    game, seen = Game(Hops(**SURE, max_searches=6)), []
    aside = game.play("search c9").split()[-1]
    for action in (
        "search c0",
        f"search {aside}",
        "search c0",
        "search c1",
        "answer c2",
    ):
        game.play(action)
        edges = [np.flatnonzero(game.info[n]).tolist() for n in ("uses", "misled_by")]
        facts = ("uses_prompt", "grade", "recall")
        seen.append((*edges, *(game.info[name].item() for name in facts)))
    assert seen == [
        ([], [], True, 3, 0.5),
        ([], [0], False, 0, 0),
        ([], [], True, 2, 0),
        ([1], [], False, 3, 0.5),
        ([4], [], False, 3, 0),
    ]
    evidence = "search c0 fact hop1 c1 search c1 fact hop2 c2"
    assert game.read(game.task.evidence(game.state)) == evidence

    lucky = Game(Hops(**SURE))
    lucky.play("answer c2")
    assert lucky.info["success"] and lucky.info["grade"] == 0


def test_feedback_names_the_missing_link_and_exists_in_training_only():
    task = Hops(**SURE, feedback=True)
    game = Game(task)
    assert game.legal is None
    assert game.play("check c5") == "wrong hop1 nothing" and game.info["feedback"]
    game.play("search c0")
    assert game.play("check c5") == "wrong hop2 nothing"
    assert game.play("check c2") == "right nothing nothing" and not game.last.reward

    held_out = Game(task.held_out)
    banned = [held_out.words[i] for i in np.flatnonzero(~held_out.legal[0])]
    assert banned == ["check"]
    assert held_out.play("check c2") == "nothing nothing nothing"


def test_a_list_of_answers_is_paid_its_f1():
    for answer, f1 in [("c2 c3 c4", 1), ("c3 c3 nothing", 0.5), ("c2 c9 nothing", 0.4)]:
        game = Game(Hops(**SURE, num_answers=3))
        game.play(f"answer {answer}")
        assert game.last.done and game.last.reward == pytest.approx(f1)


def test_answers_have_a_long_tail_and_the_demonstrator_lists_those_it_found():
    task = Hops(**SURE, num_answers=3, haste=0, distraction=0, max_searches=6)
    episodes = demonstrations(task, 4000)
    hits = episodes.info["hits"]
    np.testing.assert_allclose(hits[:, 1].mean(0), np.array([6, 3, 2]) / 11, atol=0.03)
    recall = hits.any(1).mean(-1)
    np.testing.assert_allclose(episodes.returns, 2 * recall / (1 + recall), atol=1e-6)
    np.testing.assert_allclose(
        episodes.info["answer_recall"].sum(-1), recall, atol=1e-6
    )


@pytest.mark.slow
def test_only_the_warm_start_has_hints_and_they_look_like_a_siblings():
    task = Hops(hint_rate=0.5)
    word = task.vocabulary.index("hint")
    assert not (demonstrations(task, 64).tokens == word).any()
    episodes = demonstrations(task.for_warm_start, 400)
    hinted = episodes.tokens[:, 0, 0] == word
    assert 0.4 < hinted.mean() < 0.6 and episodes.returns[hinted].all()

    episode = episodes[(hinted & (episodes.info["recall"].sum(-1) > 0.99)).argmax()]
    state = task.reset(episode.reset_key, episode.problem).state
    prompt = episode.tokens[episode.token_mask & (episode.turn < 0)]
    assert task.hint(state, episode).tolist() == prompt.tolist()


@pytest.mark.slow
def test_a_pool_is_fixed_and_has_its_flaws_but_held_out_questions_have_none():
    careful = {"haste": 0, "distraction": 0, "gullibility": 0, "rumour_rate": 0}
    flaws = {"shortcut_rate": 0.2, "unanswerable_rate": 0.3, "shallow_questions": 100}
    task = Hops(pool_size=1100, miss_rate=0, **careful, **flaws)
    episodes = demonstrations(task, 1100)
    again = task.reset(jax.random.key(5), jnp.int32(7)).observation
    assert again.tolist() == episodes.tokens[7, 0, :3].tolist()

    turns = episodes.turn_mask.sum(-1)
    assert (turns[:100] == 3).all() and episodes.returns[turns == 1].all()
    assert (turns[100:] == 1).mean() == pytest.approx(0.2, abs=0.04)
    assert 1 - episodes.returns[100:].mean() == pytest.approx(0.3, abs=0.04)
    fresh = demonstrations(task.held_out, 200)
    assert fresh.returns.all() and fresh.turn_mask[:, 2].all()
    assert task.held_out.spec.num_problems is None


def test_rates_may_add_up_to_one_though_their_difference_rounds_down():
    assert Hops(rumour_rate=0.9, miss_rate=0.1).miss_rate > 1 - 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shallow_questions": 3}, "shallow_questions must be .* at most 0"),
        ({"shortcut_rate": 0.6, "unanswerable_rate": 0.6}, "unanswerable_rate"),
        ({"num_answers": 13}, "num_entities must be at least 17"),
        ({"num_answers": 2, "hint_rate": 0.5}, "need num_answers=1"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Hops(**options)
