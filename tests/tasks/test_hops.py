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
