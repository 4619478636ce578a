import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments import _store
from experiments._pages import DOCS, RESULTS
from experiments.mdps.__main__ import page
from experiments.mdps._agents import Agent
from experiments.mdps._studies import Study
from experiments.mdps._tasks import fork, lock, play, skill_or_luck

KEY = jax.random.key(0)


def episodes_of(mdp, chance_of_one, count):
    mdp = jax.tree.map(jnp.asarray, mdp)
    chances = jnp.broadcast_to(chance_of_one, mdp.best.shape)
    return mdp, chances, play(KEY, mdp, chances, (count,))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mdp", "chance_of_one", "expected"),
    [
        (fork(sigma=0), 0, 0.99**99),
        (fork(sigma=0), 1, 0),
        (skill_or_luck(0), np.arange(197) > 0, 0.999**98),
        (skill_or_luck(0), 1, 0.999**98 / 2),
        (lock(5), 0, 0.99**4),
        (lock(5, varied=True), np.arange(5) % 2, 0.99**4),
        (lock(5, varied=True), 0, 0.99**5 / 2),
        (lock(5), np.arange(5) == 3, 0.99**5 / 2),
    ],
)
def test_returns_are_those_that_the_paper_states(mdp, chance_of_one, expected):
    mdp, _, episodes = episodes_of(mdp, chance_of_one, 4000)
    returns = np.asarray(mdp.discount @ episodes.reward, float)
    assert returns.mean() == pytest.approx(expected, abs=1e-4 + returns.std() / 20)


def test_only_shared_luck_cancels_the_noise_of_the_fork():
    def values(agent):
        mdp, chances, episodes = episodes_of(fork(steps=4), 0.5, 4000)
        episodes = jax.tree.map(jnp.transpose, episodes)
        shares = jax.jit(agent.shapley_values)(KEY, mdp, chances, episodes)
        return np.asarray(shares)[episodes.action[:, 0] == 0]

    shared = values(Agent())
    np.testing.assert_allclose(shared.mean(0), [0.99**3 / 2, 0, 0, 0], atol=0.06)
    assert values(Agent(shared_luck=False)).std() > 10 * shared.std()


@pytest.mark.parametrize(
    ("sure", "expected"), [([1, 1, 1, 0, 1, 1, 1], -1), ([0, 0, 1, 1, 1, 1, 0], 3)]
)
def test_a_run_converges_once_it_has_been_sure_for_long_enough(sure, expected):
    class Scripted(Agent):
        def _update(self, key, mdp, params, moments, buffer):
            done = params[1].sum().astype(int)  # The critic counts the updates.
            logits = jnp.array([[5.0, 0.0]]) * jnp.array(sure)[done]
            return (logits, params[1] + 1), moments, buffer

    mdp = jax.tree.map(jnp.asarray, lock(1))
    assert Scripted(tabular=True).train(KEY, mdp, 7, 4) == expected


@pytest.mark.slow
def test_an_agent_with_replay_opens_a_short_lock():
    agents = {"it": Agent(samples=2, replay=True)}
    assert min(Study("", "", lock(3), 2000, 3, agents).run("it")) > 0


def test_the_page_is_what_the_stored_runs_give():
    written = page(_store.read(RESULTS / "mdps.json")["results"])
    assert (DOCS / "tables/mdps.md").read_text(encoding="utf-8") == written
